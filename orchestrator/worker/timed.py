"""The process that is timed. It answers the supervisor's requests, one JSON line each."""

from __future__ import annotations

import gc
import importlib.util
import json
import os
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from . import cores, failures, fingerprint, profilers, rewrites, settings, trackers
from .functions import Bench


def _import_torch() -> Any:
    if importlib.util.find_spec("torch") is None:
        return None
    torch = importlib.import_module("torch")
    profilers.watch(torch)
    rewrites.wrap_a_function(torch)
    settings.skip_cudnn_check_if_asked(torch)
    return torch


def _start_cuda(torch: Any) -> None:
    if not torch.version.cuda:
        raise RuntimeError(f"torch {torch.__version__} is a CPU-only build, and cuda was asked for")
    torch.cuda.init()
    torch.zeros(1, device="cuda")
    torch.cuda.synchronize()


class _Channel:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._file = socket.socket(fileno=int(os.environ.pop("MATRIX_CHANNEL"))).makefile("rw")

    def request(self) -> list[Any]:
        if not (line := self._file.readline()):
            os._exit(0)
        return list(json.loads(line))

    def answer(self, answer: dict[str, Any]) -> None:
        if os.getpid() != self._pid:  # a benchmark forked, and this is the copy
            os._exit(0)
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        self._file.write(json.dumps(answer) + "\n")
        self._file.flush()

    def wait_for_a_turn(self, answer: dict[str, Any]) -> bool:
        """In the middle of a benchmark, the only request is whether to go on."""
        self.answer(answer)
        return bool(self.request()[1])


class _Server:
    def __init__(self, job: dict[str, Any], channel: _Channel) -> None:
        self.job, self._channel = job, channel

    def load(self, _: None) -> dict[str, Any]:
        rewrites.hold_a_variable()
        trackers.hold_off()
        given = dict(os.environ)
        self._torch = _import_torch()
        self._bench = Bench(self._torch, self.job, given, self._channel.wait_for_a_turn)
        self._bench.apply()
        gc.freeze()  # keeps the collection before each benchmark short
        return {}

    def open_device(self, cpus: list[int]) -> dict[str, Any]:
        cores.pin(cpus)
        start = time.perf_counter()
        if self._torch and self.job["device"] == "cuda":
            _start_cuda(self._torch)
        return {"seconds": time.perf_counter() - start}

    def begin(self, task: dict[str, Any]) -> dict[str, Any]:
        return self._bench.run(task)

    def fingerprint(self, _: None) -> dict[str, Any]:
        self._bench.apply()
        return {"facts": fingerprint.of_process(), "import_seconds": self._bench.import_seconds}


def _answer(server: _Server, request: str, argument: Any) -> dict[str, Any]:
    try:
        return {"status": "ok", **getattr(server, request)(argument)}
    except settings.Unsupported as error:
        return {"status": "skipped", "reason": str(error)}
    except BaseException as error:  # sys.exit in a benchmark is its failure, not ours
        traceback.print_exc()
        summary = (str(error).strip().splitlines() or [""])[0][:300]
        named = f"{type(error).__name__}: {summary}".rstrip(": ")
        reason = summary if isinstance(error, failures.Explained) else named
        advised = failures.with_gpu_advice(reason, traceback.format_exc(), len(server.job["gpus"]))
        return {"status": "failed", "reason": advised}


def main(job_path: Path) -> None:
    channel = _Channel()
    server = _Server(json.loads(job_path.read_text()), channel)
    del sys.argv[1:]  # for benchmark files that parse arguments when imported
    while True:
        channel.answer(_answer(server, *channel.request()))

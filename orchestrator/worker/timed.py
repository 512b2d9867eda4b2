"""The process that times functions. It answers function_runner.py, one line at a time."""

from __future__ import annotations

import gc
import importlib.util
import os
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any, Sequence

from . import cores, failures, fingerprint, origins, profilers, rewrites, settings, trackers
from .functions import Functions
from .protocol import Ask, Failure, Figures, Fingerprint, How, Job, TaskSpec, decode, encode
from .results import Profile


def _import_torch(rewrite: str) -> Any:
    if importlib.util.find_spec("torch") is None:
        return None
    torch = importlib.import_module("torch")
    profilers.watch(torch)
    rewrites.once_torch_is_there(torch, rewrite)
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

    def request(self) -> Any:
        if not (line := self._file.readline()):
            os._exit(0)
        return decode(line)

    def answer(self, answer: object) -> Any:
        """Returns the next request."""
        if os.getpid() != self._pid:  # a benchmark forked, and this is the copy
            os._exit(0)
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        self._file.write(encode(answer) + "\n")
        self._file.flush()
        return self.request()


class _Server:
    """A request names one of its methods. In the middle of a benchmark, it is an `Order`."""

    def __init__(self, job: Job, channel: _Channel) -> None:
        self.job, self._channel = job, channel

    def load(self) -> None:
        rewrites.before_any_import(rewrite := rewrites.of(self.job))
        origins.mark_generated_code(self.job.files, str(Path.cwd()))
        trackers.hold_off()
        given = dict(os.environ)
        if self.job.surveys:
            from .inspecting.packages import watch_the_variables

            watch_the_variables()
        self._torch = _import_torch(rewrite)
        self._functions = Functions(self._torch, self.job, given, self._channel.answer)
        self._functions.apply()
        gc.freeze()  # keeps the collection before each benchmark short

    def open_device(self, cpus: Sequence[int]) -> float:
        cores.pin(cpus)
        start = time.perf_counter()
        if self._torch and self.job.device == "cuda":
            _start_cuda(self._torch)
        return time.perf_counter() - start

    def begin(self, task: TaskSpec, how: How) -> Figures | Profile | Failure:
        return self._functions.run(task, how)

    def answer(self, asked: Ask, cpus: Sequence[int]) -> object:
        from . import questions

        cores.pin(cpus)  # torch has a thread for each
        return getattr(questions, asked.question)(self.job.device, **asked.params)

    def fingerprint(self) -> tuple[Fingerprint, float]:
        self._functions.apply()
        return fingerprint.of_process(), self._functions.import_seconds


def _answer(server: _Server, request: str, *arguments: object) -> object:
    try:
        return getattr(server, request)(*arguments)
    except settings.Unsupported as error:
        return Failure("skip", str(error))
    except BaseException as error:  # sys.exit in a benchmark is its failure, not ours
        traceback.print_exc()
        summary = (str(error).strip().splitlines() or [""])[0][:300]
        named = f"{type(error).__name__}: {summary}".rstrip(": ")
        reason = summary if isinstance(error, failures.Explained) else named
        gpus = len(os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split())
        return Failure("crash", failures.with_gpu_advice(reason, traceback.format_exc(), gpus))


def main(job_path: Path) -> None:
    channel = _Channel()
    server = _Server(decode(job_path.read_text()), channel)
    del sys.argv[1:]  # for benchmark files that parse arguments when imported
    request = channel.request()
    while True:
        request = channel.answer(_answer(server, *request))

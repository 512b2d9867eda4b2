"""Collectives between this process and other ranks that it starts: a GPU each, or two on a CPU."""

from __future__ import annotations

import inspect
import subprocess
import sys
import tempfile
import weakref
from typing import Any
from unittest import SkipTest

import torch
import torch.distributed as distributed

from .support import Step, sized

# One step for each byte of input. A rank that ran ahead would keep its GPU busy.
_FOLLOWER = """
from __future__ import annotations
import os, sys, torch, torch.distributed as distributed
{}
step = _as_a_rank(*sys.argv[1:4], *map(int, sys.argv[4:]))
while os.read(0, 1):
    step()
os._exit(0)
"""


def _as_a_rank(name: str, device: str, store: str, rank: int, count: int) -> Step:
    arguments = distributed.FileStore(store, count), rank, count
    if device == "cuda":
        torch.cuda.set_device(rank)
        group: Any = distributed.ProcessGroupNCCL(*arguments)
    else:
        options = distributed.ProcessGroupGloo._Options()
        options._devices = [distributed.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        group = distributed.ProcessGroupGloo(*arguments, options)
    own = torch.zeros(1 << (24 if device == "cuda" else 18), device=device)
    gathered = [torch.empty_like(own) for _ in range(count if name == "all_gather" else 0)]

    def step() -> None:
        for _ in range(4):  # so that telling the other ranks to go counts for little
            (group.allgather([gathered], [own]) if gathered else group.allreduce([own])).wait()

    return step


def _with_other_ranks(name: str, device: str) -> Step:
    count = sized(device, torch.cuda.device_count(), 2)
    if not distributed.is_available() or not hasattr(
        distributed, sized(device, "ProcessGroupNCCL", "ProcessGroupGloo")
    ):
        raise SkipTest("this torch was built without that back end of torch.distributed")
    if count < 2:
        raise SkipTest("needs several GPUs: give it `gpus: 2` or more")
    folder = tempfile.TemporaryDirectory()
    store, program = f"{folder.name}/store", _FOLLOWER.format(inspect.getsource(_as_a_rank))
    others = [
        subprocess.Popen(
            [sys.executable, "-c", program, name, device, store, str(rank), str(count)],
            stdin=subprocess.PIPE,
            bufsize=0,
        )
        for rank in range(1, count)
    ]
    own = _as_a_rank(name, device, store, 0, count)

    def step() -> None:
        for other in others:
            other.stdin.write(b".")  # type: ignore[union-attr]
        own()

    def end() -> None:
        for other in others:
            other.communicate()
        folder.cleanup()

    weakref.finalize(step, end)
    return step


def bench_all_reduce(device: str) -> Step:
    return _with_other_ranks("all_reduce", device)


def bench_all_gather(device: str) -> Step:
    return _with_other_ranks("all_gather", device)

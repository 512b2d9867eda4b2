"""How much memory is free, and how much a benchmark took, to tell whether another one fits."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from .family import descendants
from .machine import cgroup_folders, cpu_quota, read_text
from .nvml import NvmlDevice

_LIMITS = (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes"))


def _figure(text: str, name: str) -> int:
    match = re.search(rf"^{name}:?\s+(\d+)( kB)?", text, re.MULTILINE)
    return int(match[1]) << (10 if match[2] else 0) if match else 0


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each one, and what is left of it. A job's or a login's is in its own control group."""
    own = re.search(r":memory:/(.*)", read_text("/proc/self/cgroup"))
    old_root = Path("/sys/fs/cgroup/memory")
    old = old_root / (own[1] if own else "")
    for folder in {
        *cgroup_folders(),
        old,
        *(up for up in old.parents if old_root in up.parents),
        old_root,
    }:
        for names in _LIMITS:
            limit, used = (read_text(folder / name).strip() for name in names)
            if limit.isdigit() and used.isdigit():
                stat = read_text(folder / "memory.stat")
                cached = _figure(stat, "total_inactive_file") or _figure(stat, "inactive_file")
                yield int(limit), int(limit) - int(used) + cached


def free_on_the_host() -> int:
    available = _figure(read_text("/proc/meminfo"), "MemAvailable")
    return min([available, *(left for _, left in _memory_limits())])


def memory_of_the_host() -> int:
    installed = _figure(read_text("/proc/meminfo"), "MemTotal")
    return min([installed, *(limit for limit, _ in _memory_limits())])


def usable_cores() -> int:
    return max(1, int(min(len(os.sched_getaffinity(0)), cpu_quota() or math.inf)))


def free_memory(gpus: Sequence[NvmlDevice], asked_for: int) -> dict[str, int]:
    """In bytes. A GPU that can't be asked counts as full."""
    free = {"host": free_on_the_host()}
    if asked_for:
        free["gpu"] = min(gpu.bytes_free() for gpu in gpus) if len(gpus) == asked_for else 0
    return free


def taken(before: Mapping[str, int], now: Mapping[str, int]) -> dict[str, int]:
    """torch keeps the GPU memory of its peak. The host's comes and goes, so its peak counts."""
    sizes = {place: max(before[place] - now[place], 0) for place in now}
    peaks = [_figure(read_text(f"/proc/{each.pid}/status"), "VmHWM") for each in descendants()]
    return {**sizes, "host": max([sizes["host"], *peaks])}

"""All the processes below this one: to find them, and to keep them still while others are timed."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

_SECONDS_BETWEEN_SEARCHES = 2.0  # since reading all of /proc takes longer than a short turn


class Relative(NamedTuple):
    pid: int
    parent: int
    group: int
    ticks: int  # of CPU time


def descendants() -> list[Relative]:
    by_parent = defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            parent, group, ticks = int(fields[1]), int(fields[2]), sum(map(int, fields[11:15]))
            by_parent[parent].append(Relative(int(pid), parent, group, ticks))
    found = by_parent.pop(os.getpid(), [])
    for relative in found:
        found += by_parent.pop(relative.pid, [])
    return found


class Freezer:
    """A signal stops what asking could not: OpenMP's spinning threads, and DataLoader workers."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._searched = 0.0

    def _signal(self, number: int) -> None:
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def freeze(self, may_have_grown: bool) -> None:
        if may_have_grown or time.monotonic() - self._searched > _SECONDS_BETWEEN_SEARCHES:
            self._groups = {relative.group for relative in descendants()} - {os.getpgrp()}
            self._searched = time.monotonic()
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

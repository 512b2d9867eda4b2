"""Turns on the machine, shared by every user and container that sees the lock folder.

One process owns a device at a time. Builds may run beside builds, and timings beside timings
on other devices, but never one beside the other.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
import threading
from pathlib import Path
from typing import Iterator, Sequence

from .signals import announce

_SECONDS_TO_A_NOTICE = 1.0  # one command's own workers meet at the turnstile, for a moment


def _open(path: Path) -> int:
    # Opening another user's file with O_CREAT is refused in a sticky folder.
    try:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        with contextlib.suppress(FileExistsError):
            created = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(created, 0o444)
            return created
        return _open(path)


@contextlib.contextmanager
def held(path: Path, mode: int) -> Iterator[None]:
    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _turn(folder: Path, ours: str, theirs: str, devices: Sequence[str]) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(PermissionError):
        folder.chmod(0o1777)
    with contextlib.ExitStack() as stack:
        notice = threading.Timer(_SECONDS_TO_A_NOTICE, announce, ["waiting"])
        notice.start()
        stack.callback(notice.cancel)
        for device in sorted(devices):
            stack.enter_context(held(folder / f"device-{device}", fcntl.LOCK_EX))
        # The turnstile keeps newcomers out while we wait for the other side to drain.
        with held(folder / "turnstile", fcntl.LOCK_EX), held(folder / theirs, fcntl.LOCK_EX):
            stack.enter_context(held(folder / ours, fcntl.LOCK_SH))
        notice.cancel()
        yield


def timing_turn(folder: Path, devices: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    return _turn(folder, "timing", "building", devices)


def building_turn(folder: Path) -> contextlib.AbstractContextManager[None]:
    return _turn(folder, "building", "timing", ())


def main(folder: Path) -> None:
    """Hold a building turn until the end of input."""
    with building_turn(folder):
        announce("ready")
        sys.stdin.read()

"""Child processes whose output is bounded and that leave nothing behind."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

from .family import descendants
from .guard.choosing import Guard
from .guard.enclosure import Writes

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
KEPT_BYTES = 8 << 20  # at each end of the output
_POLL_SECONDS = 0.05
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Become the parent of anything that a benchmark detaches, so that we can end it."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_with_the_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def end_all() -> int:
    """Kill and reap our children, then the orphans that this hands to us.

    Returns the peak memory of the largest, in bytes.
    """
    peak = 0
    while pids := [each.pid for each in descendants() if each.parent == os.getpid()]:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                peak = max(peak, os.wait4(pid, 0)[2].ru_maxrss << 10)
    return peak


def describe_exit(code: int) -> str:
    # A shell reports its command's signal as 128 + N.
    number = -code if code < 0 else code - 128
    if number == signal.SIGKILL:
        return "killed by SIGKILL, which often means out of memory"
    if 0 < number < signal.SIGRTMIN and number in signal.valid_signals():
        return f"killed by {signal.Signals(number).name}"
    return f"exited with code {code}"


class Child:
    """A guarded process in its own group, with the start and the end of its output kept."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        guard: Guard,
        cpus: Sequence[int],
        kept_bytes: int = KEPT_BYTES,
        **options: Any,
    ) -> None:
        def prepare() -> None:
            # Within our session, so that the kernel ends what we had stopped, should we be killed.
            os.setpgid(0, 0)
            os.sched_setaffinity(0, cpus)
            # When memory runs out, the kernel should pick the benchmark and not us.
            with contextlib.suppress(OSError):
                Path("/proc/self/oom_score_adj").write_text("1000")
            self._enclosure.enter()
            os.chdir(self._enclosure.folder)
            end_with_the_parent()

        self._guard, self._enclosure = guard, guard.enclose()
        self.variables = {**variables, **self._enclosure.variables}
        self.writes = Writes()  # once it has finished
        self.process = subprocess.Popen(
            command,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=prepare,
            **options,
        )
        self.started = time.perf_counter()
        self._enclosure.started()
        self.peak_memory = 0  # of its largest process, once it has finished
        self._head, self._kept_bytes = bytearray(), kept_bytes
        self._tail: deque[bytes] = deque()
        self._tail_size = self._dropped = 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout
        while chunk := os.read(self.process.stdout.fileno(), 1 << 16):
            if len(self._head) < self._kept_bytes:
                self._head += chunk
                continue
            self._tail.append(chunk)
            self._tail_size += len(chunk)
            while self._tail_size > self._kept_bytes:
                size = len(self._tail.popleft())
                self._tail_size -= size
                self._dropped += size

    @property
    def is_abridged(self) -> bool:
        return bool(self._dropped)

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def _reap(self) -> None:
        """Unlike Popen's own wait, this tells the memory that it used."""
        with contextlib.suppress(ChildProcessError):
            if self.process.returncode is None:
                _, status, usage = os.wait4(self.process.pid, 0)
                signalled = os.WIFSIGNALED(status)
                self.process.returncode = -os.WTERMSIG(status) if signalled else status >> 8
                self.peak_memory = usage.ru_maxrss << 10
        self.process.wait()

    def has_ended(self) -> bool:
        return bool(os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))

    def has_failed(self) -> bool:
        ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return bool(ended and ended.si_status)

    def wait(self, timeout: float, is_done: Callable[[], bool] | None = None) -> bool:
        """Whether it ended in time, by itself or because `is_done` said so."""
        ended, expired = threading.Event(), threading.Event()
        deadline = time.monotonic() + timeout

        def watch() -> None:
            while not ended.wait(_POLL_SECONDS if is_done else deadline - time.monotonic()):
                if time.monotonic() >= deadline:
                    expired.set()
                if expired.is_set() or (is_done and is_done()):
                    self._kill()
                    break

        threading.Thread(target=watch, daemon=True).start()
        self._reap()
        ended.set()
        return not expired.is_set()

    def finish(self, has_ended_well: bool = False, spares_others: bool = False) -> str:
        """End it and its descendants, and return what they printed."""
        self._kill()
        self._reap()
        self.peak_memory = max(self.peak_memory, 0 if spares_others else end_all())
        self._reader.join(5)
        self.writes = self._guard.release(self._enclosure, has_ended_well)
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        return (bytes(self._head) + gap + b"".join(self._tail)).decode(errors="replace")

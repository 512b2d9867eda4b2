"""Notes where a script reads the clock, and whether the GPU still has work queued then.

Only the script's own reads count: progress bars and queues read the clock all the time.
"""

from __future__ import annotations

import ctypes
import sys
import sysconfig
import threading
import time
from pathlib import Path
from typing import Any, Callable

from .pipes import ClockReads
from .torch_state import is_capturing_a_graph

_NAMES = ("time", "perf_counter", "monotonic", "time_ns", "perf_counter_ns", "monotonic_ns")
_FIRST_CHECKS = 8  # at each line. A check takes microseconds, which a short timing would feel
_THEN_EVERY = 61
_MOST_CHECKS = 50
_MOST_READS = 500
_NON_BLOCKING = 1
_NOT_THE_SCRIPT = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "<frozen")
_now = time.perf_counter


class _Clock:
    """Unlike a function, this stays unbound where a class holds it, as the real clock does."""

    def __init__(self, read: Callable[[], float], note: Callable[[Any], bool]) -> None:
        self._read, self._note = read, note
        self.__name__ = self.__qualname__ = read.__name__
        self.__module__ = "time"

    def __call__(self) -> float:
        value = self._read()
        # While we note a backlog, the GPU works it off, and the script must not gain by that.
        return value if self._note(sys._getframe().f_back) else self._read()

    def __reduce__(self) -> str:
        return self.__name__


def _named(line: tuple[str, int]) -> str:
    return f"{Path(line[0]).name}:{line[1]}"


def _is_the_scripts_own(frame: Any) -> bool:
    file = frame.f_code.co_filename
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in ("__main__", spec and spec.name.partition(".")[0]):
        return True
    return "-packages/" not in file and not file.startswith(_NOT_THE_SCRIPT)


class Clocks:
    """Make it before the script can say `from time import time`."""

    def __init__(self, on_read: Callable[[str], None] | None = None) -> None:
        self._on_read = on_read
        self._cuda: Any = None
        self._idle_streams: dict[int, Any] = {}  # by device
        self._own: dict[str, bool] = {}  # by file
        self._counts: dict[tuple[str, int], int] = {}
        self._reads: list[tuple[tuple[str, int], float]] = []
        self._checks: dict[tuple[str, int], list[Any]] = {}
        self._used_events = False
        for name in _NAMES:
            setattr(time, name, _Clock(getattr(time, name), self._note))

    def watch(self, torch: Any) -> None:
        if not getattr(torch.version, "cuda", None):
            return
        self._cuda, self._elapsed = torch.cuda, torch.cuda.Event.elapsed_time

        def elapsed_time(start: Any, end_event: Any) -> Any:
            self._used_events = self._used_events or _is_the_scripts_own(sys._getframe(1))
            return self._elapsed(start, end_event)

        torch.cuda.Event.elapsed_time = elapsed_time

    def _backlog(self) -> tuple[Any, Any] | None:
        """Two events, as far apart as the queued work lasts. None where there is no such work."""
        cuda = self._cuda
        if is_capturing_a_graph(cuda) or cuda.current_stream().query():
            return None
        if (device := cuda.current_device()) not in self._idle_streams:
            # torch would make its whole pool of streams, and the GPU would catch up meanwhile.
            handle = ctypes.c_void_p()
            ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), _NON_BLOCKING)
            self._idle_streams[device] = cuda.streams.ExternalStream(handle.value)
        now, done = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        now.record(self._idle_streams[device])
        done.record()
        return now, done

    def _note(self, frame: Any) -> bool:
        """Whether it found work queued."""
        if not frame:
            return False
        at, file, backlog = _now(), frame.f_code.co_filename, None
        if file not in self._own:
            self._own[file] = _is_the_scripts_own(frame)
        if not self._own[file] or threading.current_thread() is not threading.main_thread():
            return False
        line = (file, frame.f_lineno)
        if self._on_read:
            self._on_read(_named(line))
            return False
        count = self._counts[line] = self._counts.get(line, 0) + 1
        checks = self._checks.setdefault(line, [])
        is_due = count <= _FIRST_CHECKS or (count % _THEN_EVERY == 0 and len(checks) < _MOST_CHECKS)
        if is_due and self._cuda and self._cuda.is_initialized():
            checks.append(backlog := self._backlog())
        if len(self._reads) < _MOST_READS or count == 1:
            self._reads.append((line, at if backlog else _now()))
        return bool(backlog)

    def result(self) -> list[ClockReads]:
        """For each line, when it read the clock, and the seconds of queued work at each check.

        A script that times with CUDA's events has no need to wait, and so has no backlogs.
        """

        def seconds(backlog: tuple[Any, Any] | None) -> float:
            try:
                return self._elapsed(*backlog) / 1e3 if backlog else 0.0
            except RuntimeError:  # after a CUDA error
                return 0.0

        return [
            ClockReads(
                _named(line),
                [at for own, at in self._reads if own == line],
                [] if self._used_events else list(map(seconds, checks)),
            )
            for line, checks in self._checks.items()
        ]

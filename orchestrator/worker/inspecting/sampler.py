"""A sampling profiler for the main thread, which tells Python's own time from torch's."""

from __future__ import annotations

import contextlib
import signal
import time
from collections import defaultdict
from types import FrameType
from typing import NamedTuple

from ..results import SampledFunction
from .stack import LIBRARY, OURS, TORCH, USER, Places

_INTERVAL = 0.001
_MOST_FUNCTIONS = 200
# Their time is their function's, as it is in a Python that inlines them.
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")


class _Key(NamedTuple):
    is_loading: bool
    file: str
    name: str
    line: int


class Sampler:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._kept: dict[_Key, float] = defaultdict(float)
        self._pending: dict[_Key, float] = defaultdict(float)  # of a step that may never end
        self._last, self._is_running, self._is_busy = 0.0, False, False

    def start(self) -> None:
        with contextlib.suppress(ValueError):  # outside the main thread
            self._handler = signal.signal(signal.SIGALRM, self._sample)
            signal.siginterrupt(signal.SIGALRM, False)
            self._last, self._is_running = time.perf_counter(), True
            signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGALRM, self._handler or signal.SIG_DFL)

    def _spender(self, frame: FrameType | None) -> _Key | None:
        """None within a call to torch. The standard library's time is its caller's."""
        is_loading, in_torch = self._places.is_loading_data(frame), None
        for owner, file, each in self._places.outwards(frame):
            if each.f_code.co_name in _COMPREHENSIONS:
                continue
            key = _Key(is_loading, file, each.f_code.co_name, each.f_code.co_firstlineno)
            if owner in (USER, LIBRARY):
                return key if is_loading else in_torch or key
            if owner == OURS and not is_loading and "inspecting" in each.f_code.co_filename:
                return None
            in_torch = in_torch or (key if owner == TORCH else None)
        return None

    def _sample(self, _: int, frame: FrameType | None) -> None:
        if self._is_busy:
            return
        # A handler runs only when a call into C returns, so that call gets all the time since.
        self._is_busy, seconds = True, time.perf_counter() - self._last
        if key := self._spender(frame):
            self._pending[key] += seconds
        self._last, self._is_busy = time.perf_counter(), False

    def end_step(self) -> None:
        pending, self._pending = self._pending, defaultdict(float)
        for key, seconds in pending.items():
            self._kept[key] += seconds

    def result(self, steps: int) -> tuple[SampledFunction, ...]:
        costliest = sorted(self._kept.items(), key=lambda item: -item[1])[:_MOST_FUNCTIONS]
        return tuple(SampledFunction(**key._asdict(), seconds=s / steps) for key, s in costliest)

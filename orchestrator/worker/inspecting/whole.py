"""Looks at a program in all ways at once: all of it, its start, or the part that it times."""

from __future__ import annotations

import contextlib
import time
from typing import Any, Callable, Mapping

from ..protocol import Profiled
from ..results import Profile
from ..script.compiled_calls import Compiled, around_compiled_calls
from ..script.torch_state import synchronize
from . import kernels
from .recorder import Recorder
from .sampler import Sampler
from .stack import Places
from .survey import survey
from .torch_calls import can_be_watched

_MOST_PROFILED_CALLS = 50_000  # beyond which the trace would take longer to read than to make
_ENOUGH_SECONDS = 3.0  # of parts that it times again and again


class WholeInspection:
    def __init__(
        self, places: Places, device: str, how: Profiled, stop: Callable[[], None]
    ) -> None:
        self._places, self._device, self._how, self._stop = places, device, how, stop
        self._sampler = Sampler(places)
        self._torch: Any = None
        self._recorder: Recorder | None = None
        self._recording: kernels.Recording | None = None
        self._found: dict[str, Any] = {}
        self._began = self._seconds = 0.0
        self._parts = self._calls = 0
        self._has_dropped_the_first = False
        if not how.between:
            self._begin()

    def meet(self, torch: Any, given: Mapping[str, str]) -> None:
        if self._how.subject == "start":  # which both of these would slow down
            return
        self._torch = torch
        if can_be_watched(torch):
            self._recorder = Recorder(torch, self._places, self._device, given)
            self._recorder.after_a_call = self._count_a_call
            around_compiled_calls(torch, self._unrecorded)
        if self._began:
            self._watch_torch()

    def _unrecorded(self, compiled: Compiled, args: Any, kwargs: Any) -> Any:
        assert self._recorder
        with self._recorder.calls.paused():
            return compiled.function(*args, **kwargs)

    def _count_a_call(self) -> None:
        self._calls += 1
        if self._calls == _MOST_PROFILED_CALLS and self._recording:
            self._recording.close()

    def _watch_torch(self) -> None:
        if hasattr(self._torch, "profiler") and not self._parts:
            self._recording, self._calls = kernels.Recording(self._torch), 0
        if self._recorder:
            self._recorder.calls.start()

    def _begin(self) -> None:
        if self._parts == 1 and not self._has_dropped_the_first:  # which warmed up
            self._has_dropped_the_first, self._parts, self._seconds = True, 0, 0.0
            for each in filter(None, (self._sampler, self._recorder)):
                each.forget()  # type: ignore[attr-defined]
        self._watch_torch()
        self._began = time.perf_counter()
        self._sampler.start()

    def _end(self) -> None:
        self._sampler.stop()
        self._seconds, self._began = self._seconds + time.perf_counter() - self._began, 0.0
        self._parts += 1
        self._sampler.end_step()
        if self._recorder:
            self._recorder.calls.stop()
            self._recorder.end_step()
        if recording := self._recording:
            self._recording = None
            with contextlib.suppress(RuntimeError):  # after a CUDA error
                synchronize()
                events = recording.events()
                self._found.update(kernels.totals(events, 1), trace=kernels.packed(events))

    def read_the_clock(self, where: str) -> None:
        if self._began and any(where == stops for _, stops in self._how.between):
            self._end()
            if self._has_dropped_the_first and self._seconds > _ENOUGH_SECONDS:
                self._stop()
        if not self._began and any(where == starts for starts, _ in self._how.between):
            self._begin()

    def result(self) -> Profile:
        if self._began and not self._parts:
            self._end()
        self._sampler.stop()
        if (recorder := self._recorder) and recorder.steps:
            recorder.calls.stop()
            self._found.update(torch_calls=recorder.result(), sites=recorder.sites())
        parts = max(self._parts, 1)
        return survey(self._places)._replace(
            **self._found,
            is_whole=True,
            step_seconds=self._seconds / parts,
            functions=self._sampler.result(parts),
        )

"""Looks at a few steps in one way after another, and is told of each step's end."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import Counter
from typing import Any, Generator, Iterator, Mapping

from ..results import Profile, Wait
from ..script.ranks import rank_and_count
from ..script.torch_state import graphs_compiled, has_traced, synchronize
from . import collectives, kernels
from .compiled import CompiledTimer
from .recorder import Recorder
from .sampler import Sampler
from .sites import RangeTimer, SiteTimer
from .stack import Places
from .survey import survey
from .torch_calls import can_be_watched
from .waits import WaitingLine, counting_waits

_FEWEST_STEPS, _STEPS_OF_RANKS = 2, 8
_TIMED_SECONDS, _PROFILED_SECONDS, _SAMPLED_SECONDS = 0.15, 0.2, 1.0
_MOST_PROFILED_STEPS, _MOST_STEPS_FOR_SITES = 20, 8


def for_a_while(seconds: float, most: float = float("inf")) -> Iterator[int]:
    """Counts the steps. Ranks go by the count alone, since a watch on one slows the others."""
    if rank_and_count(sys.modules.get("torch"))[1] > 1:
        seconds, most = float("inf"), min(most, _STEPS_OF_RANKS)
    deadline, steps = time.perf_counter() + seconds, 0
    while steps < _FEWEST_STEPS or (steps < most and time.perf_counter() < deadline):
        yield (steps := steps + 1)


class Inspection:
    def __init__(self, places: Places, device: str) -> None:
        self._places, self._device = places, device
        self._sampler, self._stopping = Sampler(self._places), contextlib.ExitStack()
        self._torch: Any = None
        self._given: Mapping[str, str] = {}
        self._recorder: Recorder | None = None
        self._recording: kernels.Recording | None = None
        self._found: dict[str, Any] = {}
        self._waits: Counter[WaitingLine] = Counter()
        self._steps = self._sampled = self._profiled = self._graphs = 0
        self._phases = self._one_after_another()

    def meet(self, torch: Any, given: Mapping[str, str]) -> None:
        """`given` holds the settings that the cell starts a benchmark with."""
        self._torch, self._given = torch, given

    def _can_watch_calls(self) -> bool:
        """The compiler would take it for a reason to compile again."""
        return can_be_watched(self._torch) and not has_traced()

    def _start_recording(self) -> None:
        if self._can_watch_calls():
            self._recorder = self._recorder or Recorder(
                self._torch, self._places, self._device, self._given
            )
            self._recorder.calls.start()
            self._stopping.callback(self._recorder.calls.stop)

    def _end_profiling(self) -> None:
        """Also where the script ended first."""
        if self._recording and self._profiled:
            synchronize()
            events = self._recording.events()
            if (ranks := rank_and_count(self._torch))[1] > 1 and self._profiled > 1:
                self._found["ranks"] = [collectives.of_a_rank(ranks[0], events, self._profiled)]
            self._found.update(kernels.totals(events, self._profiled), trace=kernels.packed(events))
        elif self._recording:
            self._recording.close()
        self._recording = None

    def _end_step(self) -> None:
        self._sampler.end_step()
        if self._recorder:
            self._recorder.end_step()

    def _timing_the_sites(self) -> Iterator[None]:
        with self._stopping:
            synchronize()
            kind = SiteTimer if self._can_watch_calls() else CompiledTimer
            timer: RangeTimer = kind(self._torch, self._places)
            self._stopping.callback(timer.close)
            for steps in for_a_while(_PROFILED_SECONDS, _MOST_STEPS_FOR_SITES):  # noqa: B007
                yield
            synchronize()
            self._found["sites"] = timer.stop(steps)

    def _one_after_another(self) -> Generator[None, None, None]:
        """The calls come first, since a short script may end at any step."""
        self._graphs = graphs_compiled()
        with self._stopping:
            self._start_recording()
            yield
            self._end_step()
        synchronize()
        began = time.perf_counter()
        for steps in for_a_while(_TIMED_SECONDS):
            yield
            self._found["step_seconds"] = (time.perf_counter() - began) / steps
        synchronize()
        self._found["step_seconds"] = (time.perf_counter() - began) / steps
        if hasattr(self._torch, "profiler"):
            # The first pays for starting up. It must span no step: one ends within a range of the
            # optimizer's, and torch corrupts its heap if that closes under the next profiler.
            kernels.Recording(self._torch).close()
            self._recording = kernels.Recording(self._torch)
            for steps in for_a_while(_PROFILED_SECONDS, _MOST_PROFILED_STEPS):
                yield
                self._profiled = steps
                collectives.mark_a_step(self._torch)
            self._end_profiling()
            if self._can_watch_calls() or graphs_compiled():
                yield  # for that same reason
                yield from self._timing_the_sites()
        with self._stopping:
            self._start_recording()
            if self._torch and self._device == "cuda" and self._torch.cuda.is_initialized():
                self._stopping.enter_context(
                    counting_waits(self._torch, self._places, self._waits, self._is_describing)
                )
            self._sampler.start()
            self._stopping.callback(self._sampler.stop)
            for _ in for_a_while(_SAMPLED_SECONDS):
                yield
                self._end_step()
                self._sampled += 1
                self._found["waits"] = [
                    Wait(*line, n / self._sampled) for line, n in self._waits.items()
                ]
        self._found["is_complete"] = True

    def _is_describing(self) -> bool:
        return bool(self._recorder and self._recorder.is_describing)

    def goes_on(self) -> bool:
        """Call it before the first step to look at, and after each."""
        self._steps += 1
        return next(self._phases, False) is None

    def result(self) -> Profile:
        self._stopping.close()
        with contextlib.suppress(RuntimeError):  # after a CUDA error
            self._end_profiling()
        self._phases.close()
        if (recorder := self._recorder) and recorder.steps:
            self._found.update(torch_calls=recorder.result(), new_shapes=recorder.new_shapes)
        return survey(self._places)._replace(
            **self._found,
            functions=self._sampler.result(self._sampled) if self._sampled else (),
            recompiled=(graphs_compiled() - self._graphs) / max(self._steps - 1, 1),
        )

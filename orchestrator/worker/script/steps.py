"""Times a script's own steps from inside it, and stops it at the end of one when there are enough.

Processes that step, such as torchrun's ranks, leave PID.timed in the folder of reports when they
have enough. None stops before all have, since the others may need it.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any, Callable, Mapping

from .. import steady
from . import long_steps, step_hooks, succession
from .sources import Sources
from .timeline import (
    FEWEST_STEPS,
    KINDS,
    OPTIMIZER,
    WARM_UP_STEPS,
    Mark,
    Timeline,
    costs,
    has_enough,
    last_stretch,
    leading,
    without_warm_up,
)
from .torch_state import graphs_compiled, is_capturing_a_graph
from .turns import TURN_SECONDS, Turns

_FIRST_LOOK, _LOOK_GROWTH = 2.0, 0.2  # seconds after the first step, then ever more rarely
_WAIT_FOR_RANKS = 15.0
_LAST_TURN_ON_A_GPU = 0.6  # seconds, which hold two of the driver's samples of its load


class StepTimer:
    def __init__(
        self, torch: Any, request: Mapping[str, Any], report: Callable[[], None], inspection: Any
    ) -> None:
        """With an `inspection`, that is told of the steps, and decides when there are enough."""
        self._inspection = inspection
        self._torch, self._report, self._folder = torch, report, Path(request["reports"])
        self._asked: int | None = None if request["steps"] == "auto" else request["steps"]
        self._sources, self._home = Sources(self._folder, request["timeout"]), request["home"]
        self._last_turn = _LAST_TURN_ON_A_GPU if request["watches_idle"] else 0
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        step_hooks.watch(torch, self)

    def _reset(self) -> None:
        self._sources.forget()
        self._lock = threading.RLock()  # a thread may fetch the batches
        self._next_look = self._timed_at = 0.0
        self._device: int | None = None
        self._result: dict[str, Any] | None = None
        self._turns = Turns(self._folder, self._home, keeps_every_step=bool(self._asked))
        self._in_turns: Timeline | None = None
        self._inspected: Timeline | None = None
        self._has_enough = self._lingers = False

    def _now(self) -> float:
        return time.perf_counter() - self._turns.waited

    @property
    def has_stepped(self) -> bool:
        return bool(self._sources.timelines)

    def note_work(self) -> None:
        if not self._sources.work_began:
            self._turns.wait_after_set_up(self._torch)
        self._sources.note_work()

    def note_optimizer(self) -> None:
        self._sources.will_train = True

    def _event(self) -> Any:
        cuda = self._torch.cuda
        if not cuda.is_initialized() or is_capturing_a_graph(cuda):
            return None
        if self._device is None:
            fullest = max(range(cuda.device_count()), key=cuda.memory_reserved)
            if not cuda.memory_reserved(fullest):
                return None
            self._device = fullest
        event = cuda.Event(enable_timing=True)
        event.record(cuda.current_stream(self._device))
        return event

    def note_step(self, kind: str, source: object, identity: object = None) -> None:
        with self._lock:
            if self._result:
                if kind == self._result["kind"]:
                    self._stop_with_the_other_ranks(kind)
                return
            if not (timeline := self._sources.stepped(kind, source, identity, now := self._now())):
                return
            self._next_look = self._next_look or now + _FIRST_LOOK
            if timeline is self._in_turns:
                self._turns.count_a_step()
            if is_marked := timeline.is_due_a_mark():
                self._mark(timeline)
            if self._inspection:
                self._inspect(timeline)
                return
            is_due = has_enough(timeline, self._asked) if self._asked else now > self._next_look
            if is_due and not self._sources.awaits_better_steps(timeline):
                self._look(timeline)
            if is_marked and not self._result and self._turn_is_over(timeline):
                self._wait_for_a_turn(timeline)

    def _inspect(self, timeline: Timeline) -> None:
        if not self._inspected and self._sources.is_the_scripts(timeline):
            self._inspected = timeline
        is_over = timeline is self._inspected and not self._inspection.goes_on()
        if is_over and (result := self._timing(timeline, is_cut=True)):
            self._end_with(result, timeline)

    def _mark(self, timeline: Timeline) -> None:
        graphs, turns = graphs_compiled(), self._turns
        at, disturbances = time.perf_counter(), graphs + turns.disturbances
        timeline.add(Mark(timeline.steps, at, self._event(), disturbances, graphs, turns.waited))

    def _awaits_a_long_step(self, timeline: Timeline) -> bool:
        cycle = int((self._folder / "cycle").read_text())
        return not self._asked and long_steps.awaits_one(timeline, cycle)

    def _pids(self, *suffixes: str) -> set[str]:
        return {file.stem for file in self._folder.iterdir() if file.suffix[1:] in suffixes}

    def _turn_is_over(self, timeline: Timeline) -> bool:
        if self._turns.are_over or timeline.steps <= WARM_UP_STEPS + FEWEST_STEPS:
            return False
        if timeline is self._in_turns:
            return self._turns.is_due
        # A short script has had enough steps by then, whatever its turns leave out.
        is_brief = timeline.latest - timeline.began < TURN_SECONDS
        if is_brief or not self._sources.is_the_scripts(timeline):
            return False
        is_alone = len(self._pids(timeline.kind)) == 1
        self._turns.are_over = not (is_alone and self._turns.apply_to(self._torch))
        return not self._turns.are_over

    def _wait_for_a_turn(self, timeline: Timeline) -> None:
        if self._device is not None:
            self._torch.cuda.synchronize(self._device)
        self._in_turns, kept = timeline, without_warm_up(timeline.blocks(), None)
        warm_from = kept[0].start.steps if kept else timeline.steps
        # A loader's batches come in bursts, which hide its waits from a median or from a few steps.
        usual = max(steady.mean(costs(kept) or [TURN_SECONDS]), TURN_SECONDS / timeline.steps)
        report = {
            "needs_more": not self._has_enough,
            "awaits_a_long_step": self._awaits_a_long_step(timeline),
            "can_pause": bool(timeline.work_began),
        }
        self._turns.wait(timeline, warm_from, usual, report)
        if self._asked:
            self._mark(timeline)  # so that the next step is timed from here
        elif self._turns.are_over and (result := self._timing(timeline, is_cut=True)):
            self._end_with(result, timeline, self._last_turn if self._device is not None else 0)

    def _look(self, stepped: Timeline) -> None:
        timeline = leading(self._sources.timelines)
        if timeline is None or (self._asked and timeline is not stepped):
            return
        age = timeline.latest - timeline.began
        self._next_look = self._now() + max(age, _FIRST_LOOK) * _LOOK_GROWTH
        # One that has stopped may yet turn out to be a prelude.
        is_going = self._now() - timeline.latest < 2 * age / timeline.steps
        every = self._sources.all_timelines
        is_the_main_one = bool(self._asked) or succession.outlasts_the_earlier(timeline, every)
        self._has_enough |= is_going and is_the_main_one and has_enough(timeline, self._asked)
        self._has_enough |= succession.has_enough(timeline, every)
        # In turns, all cells go on until each has enough, so that they span the same time.
        may_end = self._asked or self._turns.are_over or not self._in_turns
        may_end = may_end and not self._awaits_a_long_step(timeline)
        if self._has_enough and may_end and (result := self._timing(timeline, is_cut=True)):
            self._end_with(result, timeline)

    def _end_with(self, result: dict[str, Any], timeline: Timeline, last_turn: float = 0.0) -> None:
        """A `last_turn` is not timed. It shows how idle the GPU is with no other cell there."""
        self._result, self._timed_at = result, self._now() + last_turn
        if last_turn:
            result["window"] = [time.time(), time.time()]
        self._lingers = bool(last_turn)
        (self._folder / f"{os.getpid()}.timed").touch()
        self._stop_with_the_other_ranks(timeline.kind)

    def _stop_with_the_other_ranks(self, kind: str) -> None:
        assert self._result
        if self._lingers:
            self._result["window"][1] = time.time()
        if self._now() < self._timed_at:
            return
        pids = self._pids
        out_of_patience = self._now() - self._timed_at > _WAIT_FOR_RANKS
        if pids(kind) <= pids("timed", "json") or out_of_patience:
            self._report()
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()
            if pids(kind) <= pids("json") or out_of_patience:
                # Held here, it can't be in the middle of writing a checkpoint when it is killed.
                (self._folder / "enough").touch()
                threading.Event().wait()

    def _timing(self, timeline: Timeline, is_cut: bool) -> dict[str, Any] | None:
        if event := timeline.marks[-1].event:
            event.synchronize()
        if len(blocks := timeline.blocks()) < min(FEWEST_STEPS, self._asked or FEWEST_STEPS):
            return None
        agreed = self._turns.warm_from if timeline is self._in_turns else None
        kept = [block for block in blocks if agreed is not None and block.start.steps >= agreed]
        kept = kept if len(kept) >= FEWEST_STEPS else list(without_warm_up(blocks, self._asked))
        window = map(timeline.when_done, last_stretch(kept))
        every = self._sources.all_timelines
        has_seen_all = not is_cut or succession.has_enough(timeline, every)
        return {
            "kind": timeline.kind,
            "name": timeline.name,
            "samples": costs(kept),
            **(long_steps.plain_mean(kept) if self._asked else long_steps.long_run(timeline, kept)),
            "calls": timeline.stride,
            "taken": timeline.steps,
            "first_call": timeline.first_call(),
            "window": [time.time() - time.perf_counter() + moment for moment in window],
            "drifts": is_cut and not self._asked and steady.keeps_drifting(costs(blocks)),
            **succession.place_of(timeline, every),
            **(succession.over_all(timeline, every) if has_seen_all else {}),
        }

    def result(self) -> dict[str, Any] | None:
        """Also where the script ended by itself. With too few steps, it has no samples."""
        timelines = self._sources.timelines
        if self._result or not timelines:
            return self._result
        timeline = leading(timelines)
        best = min(timelines, key=lambda each: (KINDS.index(each.kind), -each.steps))
        # A script that trains has no other kind of step, however few of its own it took.
        if timeline and (best.kind != OPTIMIZER or timeline.kind == OPTIMIZER):
            with contextlib.suppress(RuntimeError):  # after a CUDA error
                if timed := self._timing(timeline, is_cut=False):
                    return timed
        return {"kind": best.kind, "name": best.name, "taken": best.steps}

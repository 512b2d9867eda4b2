"""Inside a script that runs as it would for its user: with no turns, to its end or for a set time.

A few seconds of steps miss a cost that comes later, grows, or hides in a wait. This sees them all.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any, Callable

from ..protocol import PATIENCE, Undisturbed
from . import step_hooks
from .pipes import Moments, hold_for_good
from .timeline import BATCH, MODULE, Mark, Timeline
from .torch_state import GpuClock, is_data_loader_worker

_PAGE = os.sysconf("SC_PAGE_SIZE")


class _ModelTime:
    """From a call of the model to the end of the update or, in inference, of that call."""

    def __init__(self, clock: GpuClock) -> None:
        self._clock, self._seconds = clock, 0.0
        self._began: Mark | None = None
        self._spans: deque[tuple[Mark, Mark]] = deque()  # that the GPU may not have finished

    def _now(self) -> Mark:
        return Mark(0, time.perf_counter(), self._clock.event(), 0)

    def begin(self) -> None:
        self._began = self._began or self._now()

    def forget(self) -> None:
        self._began = None

    def end(self, goes_on: bool) -> None:
        if self._began:
            self._spans.append((self._began, now := self._now()))
            self._began = now if goes_on else None
            self.seconds()

    def seconds(self) -> float:
        while self._spans and (not (event := self._spans[0][1].event) or event.query()):
            start, end = self._spans.popleft()
            self._seconds += start.seconds_until(end)
        return self._seconds


class WholeRunWatch:
    def __init__(
        self, torch: Any, asked: Undisturbed, folder: Path, report: Callable[[], None]
    ) -> None:
        self._asked, self._folder, self._report = asked, folder, report
        self._clock = GpuClock(torch)
        self._model, self._lock = _ModelTime(self._clock), threading.RLock()
        self._timeline = Timeline(asked.kind, asked.name, 0.0)
        self._memory: dict[int, int] = {}  # by the number of steps
        self._last: Mark | None = None
        self._model_before = 0.0
        self._trains = self._is_cut = self._is_late = False
        self._watcher = 0  # the process, since a forked copy has no threads
        step_hooks.watch(torch, self, keeps_wrapping=True)

    @property
    def has_stepped(self) -> bool:
        return bool(self._timeline.steps) and self._watcher == os.getpid()

    def note_optimizer(self) -> None:
        self._trains = True

    def note_work(self, kind: str) -> None:
        if self._watcher != os.getpid() and not is_data_loader_worker():
            self._watcher, self._timeline.work_began = os.getpid(), time.perf_counter()
            timer = threading.Timer(PATIENCE * self._asked.seconds, self._run_out_of_patience)
            timer.daemon = True
            timer.start()
        if kind == MODULE and self._watcher == os.getpid():
            self._model.begin()

    def _bytes_in_use(self) -> int:
        resident = int(Path("/proc/self/statm").read_bytes().split()[1]) * _PAGE
        return resident + self._clock.bytes_allocated()

    def note_step(self, kind: str, source: object, identity: object = None) -> None:
        if self._watcher != os.getpid():
            self.note_work(kind)
        if self._watcher != os.getpid():
            return
        with self._lock:
            if kind == BATCH:
                self._model.forget()
            else:
                self._model.end(goes_on=kind == MODULE and self._trains)
            name = getattr(source, "__name__", type(source).__name__)
            if kind == self._asked.kind and self._asked.name in ("", name):
                self._count_a_step()

    def _count_a_step(self) -> None:
        timeline, asked, now = self._timeline, self._asked, time.perf_counter()
        timeline.steps += 1
        timeline.began = timeline.began or now
        self._last = Mark(timeline.steps, now, self._clock.event(), 0)
        if timeline.is_due_a_mark():
            timeline.add(self._last)
            self._memory[timeline.steps] = self._bytes_in_use()
        if timeline.steps == 1:  # whose compiling is no part of the later steps
            self._clock.synchronize()
            self._model_before = self._model.seconds()
        has_its_steps = timeline.steps >= asked.steps + asked.one_more
        is_over = has_its_steps if asked.steps else now - timeline.began > asked.seconds
        if is_over and not asked.to_its_end:
            self._cut()

    def _run_out_of_patience(self) -> None:
        with self._lock:
            if self.has_stepped:
                self._is_late = True
                self._cut()

    def _cut(self) -> None:
        self._is_cut = True
        self._report()
        hold_for_good(self._folder)

    def _growth(self) -> int:
        """Between the floors of an early stretch and the last, since use rises within a step."""
        used = [
            self._memory[mark.steps]
            for mark in self._timeline.marks[1:]
            if mark.steps in self._memory
        ]
        size = max(len(used) // 8, 1)
        return min(used[-size:]) - min(used[size : 2 * size]) if len(used) > 3 else 0

    def result(self) -> Moments | None:
        timeline = self._timeline
        if not (self._last and self.has_stepped):
            return None
        self._clock.synchronize()
        if timeline.marks[-1] is not self._last:
            timeline.marks.append(self._last)
        marks = timeline.marks
        first, last = timeline.when_done(marks[0]), timeline.when_done(marks[-1])
        late = next(mark for mark in marks if 4 * mark.steps >= 3 * timeline.steps)
        # One that has all of its steps is stuck in what follows them.
        is_behind, now = timeline.steps < self._asked.steps, time.perf_counter()
        end = now if self._is_late and is_behind else last
        return Moments(
            steps=timeline.steps,
            is_cut=self._is_cut,
            work_began=timeline.work_began,
            first_ended=first,
            last_ended=end,
            last_steps=end - timeline.when_done(late),
            in_model=self._model.seconds() - self._model_before,
            memory=max(self._memory.values()),
            memory_growth=self._growth(),
            stuck_until=now if self._is_late and not is_behind else None,
        )

"""The supervisor's side of a cell's commands: from starting one to its results."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Mapping, Sequence

from ..guard.choosing import Guard
from ..inspecting.collectives import of_the_job
from ..notes import Notes
from ..nvml import NvmlDevice
from ..protocol import (
    Ended,
    Failure,
    How,
    Job,
    Order,
    Reply,
    TaskSpec,
    Timed,
    Turn,
    Undisturbed,
)
from ..variables import with_caches_in, with_gpus
from ..watch import idle_share
from . import judging
from .execution import Running
from .judging import Execution

_FEWEST_TO_SKIP_COMPILING = 3  # printed figures, of which the first can go as warm-up
# Only then does nothing of the user's run before Python does, or beside it.
_STARTS_WITH_PYTHON = re.compile(
    r"\s*(\w+=[^\s$`]* +)*python[\d.]* +(-u +)?(-m +)?[^-\s][^&$`]*(&&|$)"
)


def _count_files(folder: Path) -> int:
    return sum(len(files) for _, _, files in os.walk(folder))


def _would_hold_compiling(task: TaskSpec, execution: Execution) -> bool:
    """In its figure: a cost that the user, whose caches are warm, doesn't pay."""
    if task.steps or execution.code:
        return False
    matches = re.findall(task.metric, execution.printed, re.MULTILINE) if task.metric else ()
    return not task.skip and len(matches) < _FEWEST_TO_SKIP_COMPILING


def may_start_early(task: TaskSpec) -> bool:
    """Imports are a part of a script that is timed whole, and must run on a pinned one's cores."""
    command = task.command.replace("2>&1", "")
    is_timed_within = task.steps or task.metric
    return bool(is_timed_within and not task.cores and _STARTS_WITH_PYTHON.match(command))


class ScriptRunner:
    def __init__(
        self,
        job: Job,
        variables: Mapping[str, str],
        guard: Guard,
        notes: Notes,
        gpus: Sequence[NvmlDevice] = (),
    ) -> None:
        self._job, self._given, self._guard = job, variables, guard
        self._notes, self._gpus = notes, gpus
        self._task = TaskSpec("", "", {})
        self._running: Running | None = None
        self._how: How = Timed()
        self.has_begun = False

    def _start(self, task: TaskSpec, how: How, gated: bool = False) -> Running:
        self.close()
        self._task = task
        self._caches = Path(self._job.compiled_code or tempfile.mkdtemp(dir=self._job.shared))
        self._cached = _count_files(self._caches)
        self._variables = with_caches_in(with_gpus(self._given, task.gpus), self._job, self._caches)
        self._running = Running(task, self._job, self._variables, self._guard, how, gated)
        return self._running

    def _is_loaded(self, task: TaskSpec) -> bool:
        return bool(self._running) and self._task.name == task.name

    def load(self, task: TaskSpec, _: object) -> None:
        if self._is_loaded(task) or not may_start_early(task):
            return
        if self._start(task, Timed(), gated=True).resume(Turn()) is None:
            self.close()  # it never stopped at the gate, so it ran beside other work

    def set_up(self, task: TaskSpec) -> None:
        if not (self._running and self._is_loaded(task)) or task.metric:
            return
        self.has_begun = True
        if not self._running.set_up():
            self.close()  # its steps ran beside other work, or memory ran short

    def begin(self, task: TaskSpec, _: object, how: How) -> Reply:
        if self._running and self._is_loaded(task) and isinstance(how, Timed):
            self._running.tell(how)
        else:
            self._start(task, how)
        self.has_begun, self._how = True, how
        return self.resume(Turn())

    def resume(self, order: Order) -> Reply:
        assert self._running
        if waiting := self._running.resume(order):
            return waiting
        execution, self._running = self._running.finish(), None
        for report in execution.reports:
            self._notes.hide(report.variables)
        if isinstance(self._how, Undisturbed):
            ended = self._end_undisturbed(execution, self._how)
        else:
            ended, execution = self._end(execution)
        self.close()
        self._notes.log(self._task.name, execution.printed, execution.writes)
        return ended

    def _end_undisturbed(self, execution: Execution, asked: Undisturbed) -> Ended:
        found = judging.whole_run(self._task, execution, self._notes.secrets)
        if isinstance(found, Failure):
            return self._notes.add({self._task.name: found})
        self._notes.undisturbed[self._task.name] = {**found, "watch": asked.seconds}
        how_far = found.get("steps", 0), found.get("is_cut", False), found.get("wind_down")
        return Ended(like_this=asked.as_far_as(*how_far))

    def _end(self, execution: Execution) -> tuple[Ended, Execution]:
        task, job, notes = self._task, self._job, self._notes
        results = judging.results(task, job, execution, notes.secrets)
        has_compiled = _count_files(self._caches) > self._cached and not job.may_be_cold
        if has_compiled and _would_hold_compiling(task, execution) and isinstance(self._how, Timed):
            execution = Running(task, job, self._variables, self._guard, Timed()).finish()
            warm = judging.results(task, job, execution, notes.secrets)
            results = {name: judging.after_a_cold_run(warm[name], results[name]) for name in warm}
        # A profiler can crash a process as it exits. What it had seen by then still holds.
        if timed := judging.timed_processes(execution.reports):
            notes.facts.update({**(timed[0].facts or {}), **notes.facts})
            if timed[0].profile:
                notes.profiles[task.name] = of_the_job([r.profile for r in timed if r.profile])
        span = None
        for figures in (each for each in results.values() if not isinstance(each, Failure)):
            span = span or figures.get("span")
            if (window := figures.get("window")) and self._gpus:
                figures["gpu_idle"] = idle_share(self._gpus[0], *window)
        return notes.add(results)._replace(like_this=span and Timed(span=span)), execution

    def close(self) -> None:
        if self._running:
            self._running.abandon()
        if self._task.name and not self._job.compiled_code:
            shutil.rmtree(self._caches, ignore_errors=True)
        self._running, self.has_begun = None, False

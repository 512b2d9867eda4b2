"""The supervisor's side of a cell's commands: from starting one to its results."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, Mapping, Sequence

from ..guard.choosing import Guard
from ..nvml import Gpu
from ..outcome import Outcome
from ..protocol import Begin, GoOn
from ..variables import with_caches_in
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


def _would_hold_compiling(task: Mapping[str, Any], execution: Execution) -> bool:
    """In its figure: a cost that the user, whose caches are warm, doesn't pay."""
    if task["steps"] or execution.code:
        return False
    matches = re.findall(task["metric"], execution.printed, re.MULTILINE) if task["metric"] else ()
    return not task["skip"] and len(matches) < _FEWEST_TO_SKIP_COMPILING


def may_start_early(task: Mapping[str, Any]) -> bool:
    """Imports are a part of a script that is timed whole, and must run on a pinned one's cores."""
    command = task["command"].replace("2>&1", "")
    is_timed_within = task["steps"] or task["metric"]
    return bool(is_timed_within and not task["cores"] and _STARTS_WITH_PYTHON.match(command))


class ScriptRunner:
    def __init__(
        self,
        job: Mapping[str, Any],
        variables: Mapping[str, str],
        guard: Guard,
        outcome: Outcome,
        gpus: Sequence[Gpu] = (),
    ) -> None:
        self._job, self._given, self._guard = job, variables, guard
        self._outcome, self._gpus = outcome, gpus
        self._task: Mapping[str, Any] = {}
        self._running: Running | None = None
        self._how = Begin()
        self.has_begun = False

    def _start(self, task: Mapping[str, Any], how: Begin, gated: bool = False) -> Running:
        self.close()
        self._task = task
        self._caches = Path(self._job["compiled_code"] or tempfile.mkdtemp(dir=self._job["shared"]))
        self._cached = _count_files(self._caches)
        self._variables = with_caches_in(self._given, self._job, self._caches)
        self._running = Running(task, self._job, self._variables, self._guard, how, gated)
        return self._running

    def _is_loaded(self, task: Mapping[str, Any]) -> bool:
        return bool(self._running) and self._task["name"] == task["name"]

    def load(self, task: Mapping[str, Any], _: object) -> None:
        if self._is_loaded(task) or not may_start_early(task):
            return
        if self._start(task, Begin(), gated=True).go_on(GoOn(True)) is None:
            self.close()  # it never stopped at the gate, so it ran beside other work

    def set_up(self, task: Mapping[str, Any]) -> None:
        if not (self._running and self._is_loaded(task)) or task["metric"]:
            return
        self.has_begun = True
        if not self._running.set_up():
            self.close()  # its steps ran beside other work

    def begin(self, task: Mapping[str, Any], _: object, how: Begin) -> dict[str, Any]:
        if self._running and self._is_loaded(task) and not how.undisturbed:
            self._running.tell(how)
        else:
            self._start(task, how)
        self.has_begun, self._how = True, how
        return self.go_on(GoOn(True))

    def _end_undisturbed(self, execution: Execution, watch: float) -> dict[str, Any]:
        self.close()
        for report in execution.reports:
            self._outcome.hide(report["variables"])
        found = judging.whole_run(self._task, self._job, execution, self._outcome.secrets)
        self._outcome.log(self._task["name"], execution.printed, execution.writes)
        if found["status"] != "ok":
            return self._outcome.add({self._task["name"]: found})
        self._outcome.undisturbed[self._task["name"]] = {**found["whole_run"], "watch": watch}
        return found

    def go_on(self, go_on: GoOn) -> dict[str, Any]:
        assert self._running
        if (report := self._running.go_on(go_on)) is not None:
            return {"status": "waiting", **report}
        execution, self._running = self._running.finish(), None
        if self._how.undisturbed:
            return self._end_undisturbed(execution, self._how.undisturbed.seconds)
        results, execution = self._results(execution)
        self.close()
        loaded: dict[str, Any] = next(
            (r["loaded"] for r in results.values() if r.get("loaded")), {}
        )
        self._outcome.facts.update({**loaded, **self._outcome.facts})
        self._outcome.log(self._task["name"], execution.printed, execution.writes)
        span = next((result["span"] for result in results.values() if result.get("span")), None)
        return {**self._outcome.add(results), "span": span}

    def _results(self, execution: Execution) -> tuple[dict[str, dict[str, Any]], Execution]:
        task, job, variables = self._task, self._job, self._variables
        for report in execution.reports:
            self._outcome.hide(report["variables"])
        results = judging.results(task, job, execution, self._outcome.secrets)
        has_compiled = _count_files(self._caches) > self._cached
        if has_compiled and _would_hold_compiling(task, execution) and not job["profile"]:
            execution = Running(task, job, variables, self._guard, Begin()).finish()
            results = {
                name: judging.after_a_cold_run(warm, results[name])
                for name, warm in judging.results(
                    task, job, execution, self._outcome.secrets
                ).items()
            }
        for result in results.values():
            if (window := result.pop("window", None)) and self._gpus:
                result["gpu_idle"] = idle_share(self._gpus[0], *window)
        return results, execution

    def close(self) -> None:
        if self._running:
            self._running.abandon()
        if self._task and not self._job["compiled_code"]:
            shutil.rmtree(self._caches, ignore_errors=True)
        self._running, self.has_begun = None, False

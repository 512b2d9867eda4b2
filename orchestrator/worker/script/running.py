"""The supervisor's side of a cell's commands: from starting one to its results."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, Mapping, Sequence

from ..guard.choosing import Guard
from ..nvml import Gpu
from ..outcome import Outcome
from ..variables import with_empty_caches
from ..watch import idle_share
from . import judging
from .execution import Running
from .judging import Execution

_FEWEST_TO_SKIP_COMPILING = 3  # printed figures, of which the first can go as warm-up
# Only then does nothing of the user's run before Python does, or beside it.
_STARTS_WITH_PYTHON = re.compile(
    r"\s*(\w+=[^\s$`]* +)*python[\d.]* +(-u +)?(-m +)?[^-\s][^&$`]*(&&|$)"
)


def _includes_compiling(task: Mapping[str, Any], execution: Execution, caches: Path) -> bool:
    """Whether its figure holds a cost that the user, whose caches are warm, doesn't pay."""
    if task["steps"] or execution.code or not any(path.is_file() for path in caches.rglob("*")):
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
        self.has_begun = False

    def _start(self, task: Mapping[str, Any], **how: bool) -> Running:
        self.close()
        self._task = task
        self._caches = Path(tempfile.mkdtemp(dir=self._job["shared"]))
        self._variables = with_empty_caches(self._given, self._job, self._caches)
        self._running = Running(task, self._job, self._variables, self._guard, **how)
        return self._running

    def _is_loaded(self, task: Mapping[str, Any]) -> bool:
        return bool(self._running) and self._task["name"] == task["name"]

    def load(self, task: Mapping[str, Any], _: object) -> None:
        if self._is_loaded(task) or not may_start_early(task):
            return
        if self._start(task, gated=True).go_on() is None:
            self.close()  # it never stopped at the gate, so it ran beside other work

    def set_up(self, task: Mapping[str, Any]) -> None:
        if not (self._running and self._is_loaded(task)) or task["metric"]:
            return
        self.has_begun = True
        if not self._running.set_up():
            self.close()  # its steps ran beside other work

    def begin(self, task: Mapping[str, Any], _: object, in_turns: bool) -> dict[str, Any]:
        if self._running and self._is_loaded(task):
            self._running.tell(in_turns, task["cycle"])
        else:
            self._start(task, in_turns=in_turns)
        self.has_begun = True
        return self.go_on(True, 0)

    def go_on(self, more: bool, left_out: int) -> dict[str, Any]:
        assert self._running
        if (report := self._running.go_on(more, left_out)) is not None:
            return {"status": "waiting", **report}
        execution, self._running = self._running.finish(), None
        results, execution = self._results(execution)
        self.close()
        loaded: dict[str, Any] = next(
            (r["loaded"] for r in results.values() if r.get("loaded")), {}
        )
        self._outcome.facts.update({**loaded, **self._outcome.facts})
        self._outcome.log(self._task["name"], execution.printed, execution.writes)
        return self._outcome.add(results)

    def _results(self, execution: Execution) -> tuple[dict[str, dict[str, Any]], Execution]:
        task, job, variables = self._task, self._job, self._variables
        for report in execution.reports:
            self._outcome.hide(report["variables"])
        results = judging.results(task, job, execution, self._outcome.secrets)
        if _includes_compiling(task, execution, self._caches) and not job["profile"]:
            execution = Running(task, job, variables, self._guard).finish()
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
        if self._task:
            shutil.rmtree(self._caches, ignore_errors=True)
        self._running, self.has_begun = None, False

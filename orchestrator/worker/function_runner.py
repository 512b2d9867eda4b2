"""The supervisor's side of a cell's `bench_*` functions, which share one process."""

from __future__ import annotations

import hashlib
import time
from pathlib import Path
from typing import Any, Mapping, Sequence

from .failures import with_guard_advice
from .guard.choosing import Guard
from .outcome import Outcome
from .protocol import Begin, GoOn
from .session import Session
from .variables import with_caches_in

_START_SECONDS = 600  # for an import from a cold network disk


class FunctionRunner:
    def __init__(
        self,
        job: Mapping[str, Any],
        variables: Mapping[str, str],
        guard: Guard,
        outcome: Outcome,
        opening_cpus: Sequence[int],
    ) -> None:
        self._root = Path(job["root"])
        self._variables = with_caches_in(variables, job, guard.policy.shared / "caches")
        self._guard, self._outcome, self._opening_cpus = guard, outcome, opening_cpus
        self._session: Session | None = None
        self._loaded: dict[str, Any] = {}
        self._ran: list[str] = []
        self._task: Mapping[str, Any] = {}
        self._owes_a_fingerprint = False
        self.has_begun = False  # and so holds more than an import takes

    def load(self, _: object, cpus: Sequence[int]) -> None:
        """Start a process and import torch, which doesn't touch the device."""
        if not self._session:
            self._session = Session(self._root / "job.json", self._variables, self._guard, cpus)
            self._loaded = self._session.ask("load", None, _START_SECONDS)
            self._outcome.startup["import_torch"] = time.perf_counter() - self._session.started
            self._ran = []

    def set_up(self, _: object) -> None:
        """A function's set-up is short, and its first call follows at once."""

    def open(self, cpus: Sequence[int]) -> dict[str, Any] | None:
        """Returns the answer where the environment itself is at fault, and not a benchmark."""
        if self.has_begun:
            return None
        self.load(None, cpus)
        assert self._session
        self.has_begun, answer = True, self._loaded
        if answer["status"] == "ok":
            answer = self._session.ask("open_device", self._opening_cpus, _START_SECONDS)
        self._outcome.set_status(answer)
        if answer["status"] != "ok":
            self.close()
            return {**answer, "of_the_cell": True}
        self._outcome.startup["open_device"] = answer["seconds"]
        self._owes_a_fingerprint = True
        return None

    def begin(self, task: Mapping[str, Any], cpus: Sequence[int], _: Begin) -> dict[str, Any]:
        if problem := self.open(cpus):
            return problem
        assert self._session
        self._task, self._session.spent = task, 0.0
        return self._ask("begin", task)

    def go_on(self, go_on: GoOn) -> dict[str, Any]:
        return self._ask("go_on", go_on.more)

    def _ask(self, request: str, argument: Any) -> dict[str, Any]:
        assert self._session
        answer = self._session.ask(request, argument, self._task["timeout"], since_begin=True)
        if answer["status"] == "waiting":
            return answer
        # Cold metrics compare only between processes that had done the same before.
        answer["after"] = hashlib.sha256("\n".join(self._ran).encode()).hexdigest()[:8]
        if answer["status"] != "skipped":
            self._ran.append(self._task["name"])
        if answer["status"] == "failed" or answer.get("profiled"):
            self.close()  # a CUDA error or a profiler outlives the benchmark
        if answer["status"] == "failed":
            answer["reason"] = with_guard_advice(answer["reason"], "", self._outcome.denied)
        return self._outcome.add({self._task["name"]: answer})

    def close(self) -> None:
        if not self._session:
            return
        session, self._session, facts = self._session, None, self._outcome.facts
        if self.has_begun and session.alive and self._loaded["status"] == "ok":
            answer = session.ask("fingerprint", None, 60)
            if answer["status"] == "ok":
                # An earlier process of this cell may have loaded libraries that this one didn't.
                libraries = {*facts.get("libraries", ()), *answer["facts"]["libraries"]}
                facts.update(answer["facts"], libraries=sorted(libraries))
                self._outcome.startup.setdefault("import_files", answer["import_seconds"])
        self.has_begun = False
        self._outcome.log(", ".join(self._ran) or "start-up", *session.finish())

    def finish(self, cpus: Sequence[int]) -> None:
        self.close()
        if self._owes_a_fingerprint and "import_files" not in self._outcome.startup:
            self.open(cpus)  # every process died before it could say what it had loaded
            self.close()

"""One execution of a command, from the supervisor: it may wait at a gate, and between turns."""

from __future__ import annotations

import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Mapping

from ..children import KEPT_BYTES, Child
from ..guard.choosing import Guard
from ..protocol import PATIENCE, Begin, GoOn
from ..variables import changed
from .baton import Baton
from .judging import Execution
from .launching import hooked_variables, shell_command

_POLL_SECONDS = 0.05
_READ_BYTES = 128 << 20  # at each end of an output that holds figures


def _unhooked(reports: Path) -> list[str]:
    """The arguments of each `python` that started without our hook."""
    launched = sorted(reports.glob("*.launched"))
    missed = [file for file in launched if not file.with_suffix(".started").exists()]
    return [file.read_text(errors="replace") for file in missed]


class Running:
    def __init__(
        self,
        task: Mapping[str, Any],
        job: Mapping[str, Any],
        variables: Mapping[str, str],
        guard: Guard,
        how: Begin,
        gated: bool = False,
    ) -> None:
        self._task, self._reports = task, Path(tempfile.mkdtemp(dir=job["shared"]))
        self._baton = Baton(self._reports)
        self._hooked = hooked_variables(
            variables,
            job,
            self._reports,
            steps=task["steps"],
            undisturbed=how.undisturbed,
            timeout=task["timeout"],
            home=task.get("home"),
            watch_clocks=bool(task["metric"]) and job["device"] == "cuda" and not job["profile"],
        )
        if gated:
            (self._reports / "gate").touch()
        self._may_wait = gated
        self._waited, self._waits_since, self._waits = 0.0, 0.0, 0
        self.tell(how)
        is_read = task["metric"] or task["output"]
        self._child = Child(
            shell_command(task["command"]),
            self._hooked,
            guard,
            task["cpus"],
            _READ_BYTES if is_read else KEPT_BYTES,
        )

    def tell(self, how: Begin) -> None:
        """What is known only when its steps begin, which may be long after its start."""
        self._baton.tell(how)
        self._takes_turns = how.in_turns and bool(self._task["steps"])
        watched = PATIENCE * how.undisturbed.seconds if how.undisturbed else 0
        self._timeout = self._task["timeout"] + watched

    def _seconds(self) -> float:
        return time.perf_counter() - self._child.started - self._waited

    def _has_enough(self) -> bool:
        return (self._reports / "enough").exists()

    def _hand_over(self, go_on: GoOn) -> None:
        if self._waits_since:
            self._waited += time.perf_counter() - self._waits_since
            self._waits += self._takes_turns and not self._may_wait
            self._waits_since, self._may_wait = 0.0, False
            self._baton.hand_over(go_on)

    def go_on(self, go_on: GoOn) -> dict[str, Any] | None:
        """Until it waits, with this to say. None where it has no more turns to take."""
        self._hand_over(go_on)
        while (self._may_wait or self._takes_turns) and self._seconds() < self._timeout:
            if (report := self._baton.handed_back(_POLL_SECONDS)) is not None:
                self._waits_since = time.perf_counter()
                return report
            if self._child.has_ended() or self._has_enough():
                break
        return None

    def set_up(self) -> bool:
        """From the gate to the start of its first step. Returns whether it waits there."""
        (self._reports / "pause").touch()
        self._hand_over(GoOn(True))
        self._may_wait = True
        return self.go_on(GoOn(True)) is not None

    def abandon(self) -> str:
        printed = self._child.finish()
        self._baton.close()
        shutil.rmtree(self._reports, ignore_errors=True)
        return printed

    def finish(self) -> Execution:
        reports, child = self._reports, self._child
        is_done = self._has_enough if self._task["steps"] else None
        if self._has_enough():
            in_time = True
        else:
            in_time = child.wait(self._timeout - self._seconds(), is_done)
        seconds = self._seconds()
        printed = child.finish(has_ended_well=self._has_enough() or child.process.returncode == 0)
        found = [json.loads(path.read_text()) for path in sorted(reports.glob("*.json"))]
        execution = Execution(
            code=child.process.returncode,
            in_time=in_time,
            is_cut=self._has_enough(),
            seconds=seconds,
            host_memory=child.peak_memory,
            printed=printed,
            reports=[{**r, "variables": changed(r["variables"], child.variables)} for r in found],
            hooked={int(file.stem) for file in reports.glob("*.started")},
            unhooked=_unhooked(reports),
            began=child.started,
            is_abridged=child.is_abridged,
            writes=child.writes,
            has_waited=bool(self._waits),
        )
        self.abandon()
        return execution

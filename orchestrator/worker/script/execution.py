"""One execution of a command, from the supervisor: it may wait at a gate, and between turns."""

from __future__ import annotations

import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Mapping

from ..children import Child
from ..guard.choosing import Guard
from ..variables import changed
from .baton import Baton
from .judging import Execution
from .launching import hooked_variables, shell_command

_POLL_SECONDS = 0.05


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
        gated: bool = False,
        in_turns: bool = False,
    ) -> None:
        self._task, self._reports = task, Path(tempfile.mkdtemp(dir=job["shared"]))
        self._baton = Baton(self._reports)
        self._hooked = hooked_variables(
            variables,
            job,
            self._reports,
            steps=task["steps"],
            timeout=task["timeout"],
            home=task.get("home"),
            watch_clocks=bool(task["metric"]) and job["device"] == "cuda" and not job["profile"],
        )
        if gated:
            (self._reports / "gate").touch()
        self._may_wait = gated
        self._waited, self._waits_since, self._waits = 0.0, 0.0, 0
        self.tell(in_turns, task.get("cycle", 0))
        self._child = Child(shell_command(task["command"]), self._hooked, guard, task["cpus"])

    def tell(self, in_turns: bool, cycle: int) -> None:
        """What is known only when its steps begin, which may be long after its start."""
        (self._reports / "cycle").write_text(str(cycle))
        self._takes_turns = in_turns and bool(self._task["steps"])
        if self._takes_turns:
            (self._reports / "turns").touch()

    def _seconds(self) -> float:
        return time.perf_counter() - self._child.started - self._waited

    def _has_enough(self) -> bool:
        return (self._reports / "enough").exists()

    def _hand_over(self, more: bool, left_out: int) -> None:
        if self._waits_since:
            self._waited += time.perf_counter() - self._waits_since
            self._waits += self._takes_turns and not self._may_wait
            self._waits_since, self._may_wait = 0.0, False
            self._baton.hand_over(more, left_out)

    def go_on(self, more: bool = True, left_out: int = 0) -> dict[str, Any] | None:
        """Until it waits, with this to say. None where it has no more turns to take."""
        self._hand_over(more, left_out)
        while (self._may_wait or self._takes_turns) and self._seconds() < self._task["timeout"]:
            if (report := self._baton.handed_back(_POLL_SECONDS)) is not None:
                self._waits_since = time.perf_counter()
                return report
            if self._child.has_ended() or self._has_enough():
                break
        return None

    def set_up(self) -> bool:
        """From the gate to the start of its first step. Returns whether it waits there."""
        (self._reports / "pause").touch()
        self._hand_over(True, 0)
        self._may_wait = True
        return self.go_on() is not None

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
            in_time = child.wait(self._task["timeout"] - self._seconds(), is_done)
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
            writes=child.writes,
            has_waited=bool(self._waits),
        )
        self.abandon()
        return execution

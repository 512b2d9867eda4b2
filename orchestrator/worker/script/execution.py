"""One execution of a command, from the supervisor: it may wait at a gate, and between turns."""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path
from typing import Callable, Mapping

from .. import headroom
from ..children import KEPT_BYTES, Child
from ..guard.choosing import Guard
from ..protocol import (
    PATIENCE,
    How,
    Job,
    Order,
    Profiled,
    TaskSpec,
    Timed,
    Turn,
    Undisturbed,
    Waiting,
    decode,
)
from ..variables import changed
from .hooking import hook_for, hooked_variables, shell_command
from .judging import Execution
from .pipes import Pipes, ProcessReport
from .timeline import KINDS

_POLL_SECONDS = 0.05
_RESERVE = 0.25  # of the memory that was free, which set-ups side by side must leave
_READ_BYTES = 128 << 20  # at each end of an output that holds figures


def _unhooked(reports: Path) -> list[str]:
    """The arguments of each `python` that started without our hook."""
    launched = sorted(reports.glob("*.launched"))
    missed = [file for file in launched if not file.with_suffix(".started").exists()]
    return [file.read_text(errors="replace") for file in missed]


def _watches_clocks(task: TaskSpec, job: Job, how: How) -> bool:
    if isinstance(how, Profiled):
        return bool(how.between)
    return bool(task.metric) and isinstance(how, Timed) and (job.device == "cuda" or job.surveys)


class Running:
    def __init__(
        self,
        task: TaskSpec,
        job: Job,
        variables: Mapping[str, str],
        guard: Guard,
        how: How,
        gated: bool = False,
    ) -> None:
        self._task, self._reports = task, Path(tempfile.mkdtemp(dir=job.shared))
        self._pipes = Pipes(self._reports)
        hook = hook_for(job, variables, self._reports, how)._replace(
            steps=task.steps,
            timeout=task.timeout,
            home=task.home,
            watches_clocks=_watches_clocks(task, job, how),
        )
        if gated:
            (self._reports / "gate").touch()
        self._may_wait = gated
        self._waited, self._waits_since, self._waits = 0.0, 0.0, 0
        self.tell(how)
        is_read = task.metric or task.output
        self._child = Child(
            shell_command(task.command),
            hooked_variables(variables, hook),
            guard,
            task.cpus,
            _READ_BYTES if is_read else KEPT_BYTES,
        )

    def tell(self, how: How) -> None:
        """What is known only when its steps begin, which may be long after its start."""
        self._pipes.tell(how)
        self._is_profiled = isinstance(how, Profiled)
        self._takes_turns = isinstance(how, Timed) and how.in_turns and bool(self._task.steps)
        watched = PATIENCE * how.seconds if isinstance(how, Undisturbed) else 0
        self._timeout = self._task.timeout + watched

    def _seconds(self) -> float:
        return time.perf_counter() - self._child.started - self._waited

    def _has_enough(self) -> bool:
        return (self._reports / "enough").exists()

    def _send(self, order: Order) -> None:
        if self._waits_since:
            self._waited += time.perf_counter() - self._waits_since
            self._waits += self._takes_turns and not self._may_wait
            self._waits_since, self._may_wait = 0.0, False
            self._pipes.send(order)

    def resume(self, order: Order, gives_up: Callable[[], bool] = bool) -> Waiting | None:
        """Until it waits, with this to say. None where it has no more turns to take."""
        self._send(order)
        while (self._may_wait or self._takes_turns) and self._seconds() < self._timeout:
            if (report := self._pipes.receive(_POLL_SECONDS)) is not None:
                self._waits_since = time.perf_counter()
                return report
            if self._child.has_ended() or self._has_enough() or gives_up():
                break
        return None

    def set_up(self) -> bool:
        """From the gate to the start of its first step. Returns whether it is fit to go on."""
        (self._reports / "pause").touch()
        self._send(Turn())
        self._may_wait, reserve = True, _RESERVE * headroom.free_on_the_host()
        if self.resume(Turn(), lambda: headroom.free_on_the_host() < reserve):
            return True
        has_stepped = any(file.suffix[1:] in KINDS for file in self._reports.iterdir())
        return self._child.has_ended() and not has_stepped

    def abandon(self) -> str:
        printed = self._child.finish()
        self._pipes.close()
        shutil.rmtree(self._reports, ignore_errors=True)
        return printed

    def finish(self) -> Execution:
        reports, child = self._reports, self._child
        is_done = self._has_enough if self._task.steps or self._is_profiled else None
        if self._has_enough():
            in_time = True
        else:
            in_time = child.wait(self._timeout - self._seconds(), is_done)
        seconds = self._seconds()
        printed = child.finish(has_ended_well=self._has_enough() or child.process.returncode == 0)
        found: list[ProcessReport] = [
            decode(path.read_text()) for path in sorted(reports.glob("*.json"))
        ]
        execution = Execution(
            code=child.process.returncode,
            in_time=in_time,
            is_cut=self._has_enough(),
            seconds=seconds,
            host_memory=child.peak_memory,
            printed=printed,
            reports=[r._replace(variables=changed(r.variables, child.variables)) for r in found],
            hooked={int(file.stem) for file in reports.glob("*.started")},
            unhooked=_unhooked(reports),
            began=child.started,
            is_abridged=child.is_abridged,
            writes=child.writes,
            has_waited=bool(self._waits),
        )
        self.abandon()
        return execution

"""Workers that are looked into or questioned. Nothing that they time counts as evidence."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..hosts.machine import Machine
from ..model.errors import MatrixError
from ..model.progress import Progress
from ..model.run import Header
from ..plan.planning import Plan
from ..runtimes.worker import Unguarded, Worker, waiting_notice
from ..worker import protocol as p
from ..worker.results import Outcome
from .jobs import in_running_order
from .launching import outside_any_round
from .needs import TaskNeeds
from .turns import Interleaver, Member, Rules, tell_all


def _worker_of(member: Member) -> Worker:
    if member.lost or not isinstance(member.line, Worker):
        raise MatrixError(str(member.lost))
    return member.line


def _end_all(members: Sequence[Member]) -> None:
    for member in members:
        if isinstance(member.line, Worker):
            member.line.close()


def _unless_lost(find: Callable[[Worker], Outcome], member: Member) -> Outcome:
    try:
        return find(_worker_of(member))
    except Unguarded:
        raise
    except MatrixError as error:
        return Outcome({}, failure=p.Failure("lost", str(error)))


@dataclass(frozen=True)
class Workers:
    """One for each of the header's cells. They import side by side, where memory allows."""

    header: Header
    plan: Plan
    machine: Machine
    progress: Progress
    seconds: float | None = None  # that are left of a budget, after which they are ended

    @contextlib.contextmanager
    def _started(self, **options: Any) -> Iterator[tuple[list[Member], int]]:
        """Also how many may be alive at once."""
        (device, *_), launcher = outside_any_round(self.header, self.plan, self.machine)
        members, notice = [], waiting_notice(self.progress)
        with contextlib.ExitStack() as closing:
            for cell in self.header.cells:
                members.append(member := Member(cell, self.header.tasks, None))
                try:
                    member.line = worker = Worker(launcher.open(cell, device), notice)
                    closing.callback(worker.close)
                    job = launcher.job(cell, device)._replace(watches_reads=True, **options)
                    worker.start(job, launcher.archive(cell))
                except Unguarded:
                    raise
                except MatrixError as error:
                    member.lost = str(error)
            if self.seconds:
                alarm = threading.Timer(self.seconds, _end_all, [members])
                closing.callback(alarm.cancel)
                alarm.start()
            yield members, launcher.placement.in_turns

    def _import_torch(self, members: Sequence[Member], most: int) -> None:
        if all(task.kind not in ("command", "serve") for task in self.header.tasks):
            tell_all(members[:most], p.Load())

    def look(self, needs: TaskNeeds, may_go_on: Callable[[], bool]) -> list[Outcome]:
        """One round in turns. A single task goes on after its last turn, to be profiled."""
        tasks, options = in_running_order(self.header.tasks), self.header.options
        with self._started(surveys=True, profiles_last=len(tasks) == 1) as (members, most):
            rules = Rules(
                options.threshold,
                most,
                may_go_on,
                show=lambda _, doing: self.progress.show(f"a first look at {doing}", 0, 1),
                say=self.progress.say,
                dismiss_spares=lambda: None,
                sought={},
                on_gpu=options.device != "cpu",
            )
            needs.pausing.update(t.name for t in tasks if getattr(t, "steps", None))  # as most can
            for first in range(0, len(members), most):
                together = members[first : first + most]
                Interleaver(together, needs, rules, random.Random(options.seed)).run(tasks)
            return [_unless_lost(Worker.outcome, member) for member in members]

    def observe(self, how: p.How, at_once: bool = False) -> list[Outcome]:
        """With no tasks, they take their fingerprints. `at_once` suits what takes no turns."""

        def run(worker: Worker) -> Outcome:
            worker.run([task.name for task in self.header.tasks], how)
            if not self.header.tasks:
                worker.ask(p.Ask("nothing"))
            with contextlib.closing(worker):  # it holds the device
                return worker.finish()

        with self._started(surveys=bool(self.header.tasks), may_be_cold=True) as (members, most):
            self._import_torch(members, most)
            if at_once and len(members) <= most:
                tell_all(members[:1], p.Hold())
                for task in self.header.tasks:
                    tell_all(members, p.Begin(task.name, how))
                return [_unless_lost(Worker.finish, member) for member in members]
            return [_unless_lost(run, member) for member in members]

    def ask(self, request: p.Ask | p.ListPackages, at_once: bool) -> list[Any]:
        """None for each that has no answer."""
        with self._started() as (members, most):
            if isinstance(request, p.Ask):
                self._import_torch(members, most)
            answers, count = [], most if at_once else 1
            for first in range(0, len(members), count):
                answers += tell_all(members[first : first + count], request)
                tell_all(members[first : first + count], p.Vacate(wholly=True))
        return [None if isinstance(each, p.Failure | p.Ended) else each for each in answers]

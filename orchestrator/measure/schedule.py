"""Which rounds run, with what in them, and when they end. Shared by the lanes of one run."""

import random
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ..model.axes import describe
from ..model.benchmark import Task
from ..model.cell import Cell
from ..model.findings import Advice
from ..model.progress import Progress
from ..model.run import FIRST_LOOK, Fingerprint, Process, RoundEnd, Run, Stop
from ..model.text import counted, duration, listed
from ..store.runs import RunFolder

MAX_REPEATS = 3  # of spoiled rounds


@dataclass(frozen=True)
class Round:
    id: str
    order: tuple[Cell, ...]


def _has_gaps(run: Run, cells: Sequence[Cell]) -> bool:
    """Whether resuming must fill in for a failure, with rounds beyond the run's own count."""
    statuses = {
        s for p in run.processes for s in (p.status, *(r.status for r in p.results.values()))
    }
    return "failed" in statuses or bool(
        {cell.id for cell in cells} - {p.cell for p in run.processes}
    )


class Schedule:
    def __init__(
        self,
        run: Run,
        folder: RunFolder,
        advise: Callable[[Run, Collection[tuple[str, str | None]]], Advice],
        progress: Progress,
        clock: Callable[[], float] = time.monotonic,
        probe: str | None = None,
    ) -> None:
        self._probe = probe
        self.run, self._folder, self._advise = run, folder, advise
        self._progress, self._clock = progress, clock
        self._options = run.header.options
        self._cells = [
            cell for cell in run.header.cells if cell.environment and cell.status == "planned"
        ]
        self._varying = [axis for axis, values in run.header.axes.items() if len(values) > 1]
        self._lock = threading.RLock()
        self._started = clock()
        self._prefix = secrets.token_hex(3)  # a resumed run never reuses a round id
        self._numbered = len({process.round for process in run.processes})
        self._running = self._repeats = self._processes_done = 0
        self._round_seconds = 0.0
        # What failed or was skipped is not tried again until the run is resumed.
        self._given_up: set[tuple[str, str | None]] = set()
        self._advice = advise(run, self._given_up)
        self._extra = run.finished_rounds if _has_gaps(run, self._cells) else 0
        self._why: str | None = None

    def _elapsed(self) -> float:
        return self._clock() - self._started

    def _over_budget(self, more: float = 0.0) -> bool:
        return bool(self._options.budget) and self._elapsed() + more > (self._options.budget or 0)

    @property
    def _last_round(self) -> int:
        return (self._options.rounds or self._options.max_rounds) + self._extra

    def tasks_for(self, cell: Cell, wanted: Sequence[Task]) -> list[Task]:
        if (cell.id, None) in self._given_up:
            return []
        return [
            t for t in wanted if any((cell.id, name) not in self._given_up for name in t.reports)
        ]

    def draft_round(self) -> Round | None:
        """The order of a round that may follow, so that its processes can start early."""
        with self._lock:
            self._numbered += 1
            order = [cell for cell in self._cells if self.tasks_for(cell, self.run.header.tasks)]
            random.Random(f"{self._options.seed}/{self._numbered}").shuffle(order)
            return Round(f"{self._prefix}-{self._numbered}", tuple(order)) if order else None

    def has_room(self) -> bool:
        with self._lock:
            return not self._why and self.run.finished_rounds + self._running < self._last_round

    def begin_round(self) -> list[Task]:
        """The tasks that every cell of the round runs, or none if there is no round to run."""
        with self._lock:
            tasks = [t for t in self.run.header.tasks if self._advice.benchmarks & t.reports.keys()]
            if not tasks:
                self.stop(self._advice.why)
            elif not any(self.tasks_for(cell, tasks) for cell in self._cells):
                self.stop("empty")
            elif self._over_budget(self._round_seconds):
                self.stop("budget")
            if not self.has_room():
                return []
            self._running += 1
            return tasks

    def may_go_on(self) -> bool:
        """Asked before each process, since a first round's length can't be foreseen."""
        if self._over_budget():
            self.stop("budget")
            return False
        return self._why != "interrupted"

    def show(self, cell: Cell, doing: str) -> None:
        # An adaptive run's end isn't known, so count to the next look.
        rounds = max(
            self._options.rounds or min(FIRST_LOOK, self._last_round), self.run.finished_rounds + 1
        )
        each, done = len(self._cells), len(self.run.processes)
        total = max((rounds + self._repeats) * each, done + 1)
        pace = self._round_seconds / each or (
            self._processes_done and self._elapsed() / self._processes_done
        )
        title = (
            f"round {self.run.finished_rounds + 1}  {describe(cell.axes, self._varying)}  {doing}"
        )
        self._progress.show(title, done, total, pace * (total - done) or None)

    def record(self, process: Process, fingerprint: Fingerprint | None, log: str) -> None:
        with self._lock:
            fingerprints = self.run.fingerprints
            if fingerprint:
                process = replace(process, fingerprint=self._folder.save_fingerprint(fingerprint))
                fingerprints = {**fingerprints, str(process.fingerprint): fingerprint}
            if log:
                process = replace(
                    process, log=self._folder.save_log(f"{process.round}-{process.cell}", log)
                )
            self._folder.append(process)
            self.run = replace(
                self.run, processes=(*self.run.processes, process), fingerprints=fingerprints
            )
            self._processes_done += 1
            self._note_failures(process)

    def _note_failures(self, process: Process) -> None:
        ended: dict[str | None, tuple[str, str | None]] = {None: (process.status, process.reason)}
        ended.update({name: (r.status, r.reason) for name, r in process.results.items()})
        where = describe(process.axes, self._varying) or "the cell"
        for name, (status, reason) in ended.items():
            if status != "ok":
                self._given_up.add((process.cell, name))
            if status == "failed":
                self._progress.say(f"FAILED   {f'{name} in ' if name else ''}{where}: {reason}")

    def end_round(self, round_id: str, seconds: float, tasks: Sequence[Task]) -> None:
        with self._lock:
            spoiled = sorted(
                {why for p in self.run.processes if p.round == round_id for why in p.spoiled}
            )
            affordable = not self._over_budget(2 * seconds)
            discarded = bool(spoiled) and self._repeats < MAX_REPEATS and affordable
            end = RoundEnd(round_id, seconds, discarded, self._probe)
            self._folder.append(end)
            self.run = replace(self.run, rounds=(*self.run.rounds, end))
            self._running -= 1
            self._repeats += end.discarded
            self._round_seconds = seconds
            if end.discarded:
                self._progress.say(f"a round is repeated: {listed(spoiled)}")
                return
            size = counted(sum(len(task.reports) for task in tasks), "benchmark")
            of = f"{'' if self._options.rounds else 'at most '}{self._last_round}"
            if not self._probe:  # a search tells of its probes, not of their rounds
                self._progress.say(
                    f"round {self.run.finished_rounds} of {of}: {size}, {duration(seconds)}"
                )
            self._advice = self._advise(self.run, self._given_up)

    def stop(self, why: str) -> None:
        self._why = why if why == "interrupted" else self._why or why

    def finish(self) -> None:
        with self._lock:
            stop = Stop(
                self._why or ("empty" if self._advice.benchmarks else self._advice.why),
                self._elapsed(),
            )
            self._folder.append(stop)

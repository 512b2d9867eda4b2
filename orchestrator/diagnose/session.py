"""The one stored run of a search, and the measure() that adds rounds to it."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..hosts.machine import Machine
from ..measure import launching, starting
from ..measure.rounds import run_rounds, with_left_jobs
from ..measure.schedule import Probe
from ..model.answer import Answer, Quantity
from ..model.benchmark import Task, benchmark_names
from ..model.cell import Cell
from ..model.errors import UsageError
from ..model.metrics import WITHOUT_A_SIZE, quantities_of
from ..model.progress import Progress
from ..model.question import QUESTIONS, Question
from ..model.run import Run
from ..model.text import digest
from ..plan.planning import Selection
from ..runtimes.worker import Worker, WorkerOutput, waiting_notice
from ..spec.expand import AxisValues
from ..spec.points import exact_values
from ..spec.values import axis_problem
from ..store.runs import Results, RunFolder
from .disk_limit import DiskLimit
from .provider import CellProvider
from .search.experiment import Measure, OutOfTime, Point, rounding_key
from .search.replay import stored_rounds, widest_gaps
from .sightings import Sightings


@dataclass(frozen=True)
class SearchOptions:
    """The options that all searches take."""

    selection: Selection
    overrides: starting.Overrides = field(default_factory=starting.Overrides)
    disk: float | None = None
    resume: bool = False
    store: Path | None = None  # for its run, where that is not to go among the results
    run_id: str | None = None  # where the run's folder has been made already


@dataclass
class _Deadline:
    """One for all the parts of a search."""

    at: float

    @property
    def seconds_left(self) -> float:
        return self.at - time.monotonic()


class SearchSession:
    def __init__(
        self, run: Run, folder: RunFolder, cells: CellProvider, machine: Machine, progress: Progress
    ) -> None:
        self.run, self.cells, self.machine, self.progress = run, cells, machine, progress
        self.options, self.folder = run.header.options, folder
        self.quantities = quantities_of(benchmark_names(run.header.tasks), self.options.check)
        self._deadline = _Deadline(time.monotonic() + (self.options.budget or float("inf")))
        self._times_asked = Counter[str]()
        self._sightings = Sightings(self)
        self._gaps: dict[str, float] = {}  # by benchmark, between the first cells compared

    def change_header(self, **changes: Any) -> None:
        self.run = replace(self.run, header=replace(self.run.header, **changes))
        self.folder.write_header(self.run.header)

    def task_of(self, benchmark: str) -> Task:
        return next(task for task in self.run.header.tasks if benchmark in task.reports)

    @property
    def is_out_of_time(self) -> bool:
        return self._deadline.seconds_left < 0

    def check_the_time(self) -> None:
        if self.is_out_of_time:
            raise OutOfTime

    def add_cell(self, values: AxisValues, keeping: Sequence[AxisValues]) -> Cell:
        self.check_the_time()
        self.cells.remember(cell := self.cells.build_and_ship(values, keeping))
        if cell not in self.run.header.cells:
            by_id = {each.id: each for each in (*self.run.header.cells, cell)}
            cells = self.cells.with_ends_first(by_id.values())
            self.change_header(cells=cells, axes=self.cells.axis_values(cells))
        return cell

    def _measure_more(
        self, points: Sequence[AxisValues], quantities: Sequence[Quantity], rounds: int, probe: str
    ) -> None:
        if not self.add_cell(points[0], points).environment:
            return
        cells = {c.id: c for c in (self.add_cell(typed, points) for typed in points)}
        if sum(bool(cell.environment) for cell in cells.values()) >= 2:
            self.run_rounds(list(cells.values()), quantities, rounds, probe)

    def run_rounds(
        self, cells: Sequence[Cell], quantities: Sequence[Quantity], rounds: int, probe: str
    ) -> None:
        header, names = self.run.header, {quantity.benchmark for quantity in quantities}
        tasks = [task for task in header.tasks if names & task.reports.keys()] or header.tasks[:1]
        seed = self.options.seed + len(self.run.rounds)
        left = self.options.budget and self._deadline.seconds_left
        part = replace(
            header,
            cells=tuple(cells),
            tasks=tuple(tasks),
            options=replace(
                self.options, rounds=rounds, budget=left, seed=seed, covers_whole_jobs=False
            ),
        )
        asked = Probe(probe, self._gaps, len(self.run.rounds))
        new = run_rounds(
            Run(part), self.cells.plan, self.folder, self.machine, self.progress, asked
        )
        self.run = replace(
            self.run,
            processes=(*self.run.processes, *new.processes),
            rounds=(*self.run.rounds, *new.rounds),
            fingerprints={**self.run.fingerprints, **new.fingerprints},
        )
        if new.stops[-1].why == "budget":  # also where the next round would not have fitted
            self._deadline.at = 0.0
            raise OutOfTime

    def with_details(self, answer: Answer) -> Answer:
        """Of a failure or a changed output, where the search followed one."""
        return self._sightings.with_details(answer)

    def measurer(self, values_of: Callable[[Point], AxisValues]) -> Measure[Point]:
        if len(self.options.check) == 1 and self.options.check[0] in WITHOUT_A_SIZE:
            return self._sightings.measurer(values_of)

        def measure(
            points: Sequence[Point], quantities: Sequence[Quantity], rounds: int
        ) -> list[dict[tuple[Point, Quantity], float]]:
            typed = [values_of(point) for point in points]
            ids = [self.cells.cell(each).id for each in typed]
            request = digest([ids, quantities, rounds])
            self._times_asked[request] += 1
            probe = f"{request}-{self._times_asked[request]}"
            stored = stored_rounds(self.run, probe)
            mendable = self.run.answer and not all(
                any((cell, g) in costs for g in quantities for costs in stored) for cell in ids
            )
            if stored and mendable:
                probe, stored = f"{probe}-{len(self.run.stops)}", []
            if len(stored) < rounds:
                self._measure_more(typed, quantities, rounds - len(stored), probe)
            self._gaps = widest_gaps(stored_rounds(self.run, probe)) | self._gaps
            return [
                {
                    (point, quantity): costs[cell, quantity]
                    for point, cell in zip(points, ids, strict=True)
                    for quantity in (*quantities, *map(rounding_key, quantities))
                    if (cell, quantity) in costs
                }
                for costs in stored_rounds(self.run, probe)
            ]

        return measure

    def inspect(
        self, typed: AxisValues, tasks: Sequence[Task] = (), survey: bool = False, cycle: int = 0
    ) -> WorkerOutput:
        """What an untimed worker says: the fingerprint, and what it saw in these tasks' steps."""
        self.check_the_time()
        cell = self.cells.build_and_ship(typed)
        if not cell.environment:
            return WorkerOutput({}, "")
        header = replace(self.run.header, cells=(cell,), tasks=tuple(tasks))
        devices, launcher = launching.for_one_cell(header, self.cells.plan, self.machine)
        worker = Worker(launcher.open(cell, devices[0]), waiting_notice(self.progress))
        with contextlib.closing(worker):
            worker.start(
                replace(launcher.job(cell, devices[0]), profile=True, survey=survey),
                launcher.archive(cell),
            )
            worker.run([task.name for task in tasks], cycle)
            return worker.outcome()

    def take_ends(self, cells: Sequence[Cell]) -> list[dict[str, str]]:
        """Another run's cells become this search's ends, in the environments that they had."""
        ends = [
            {a: v for a, v in exact_values(cell).items() if not axis_problem(a)} for cell in cells
        ]
        self.cells.set_ends(ends)
        for cell, typed in zip(cells, ends, strict=True):
            self.cells.adopt_for(typed, cell.environment)
        return ends

    def aside(
        self,
        name: str,
        ends: Sequence[AxisValues],
        question: Question | None = None,
        **options: Any,
    ) -> "SearchSession":
        """For other work in the same environments. Its rounds go in a folder within this run's.

        With a `question`, that is a search of its own, on the same benchmarks.
        """
        folder = RunFolder(self.folder.path / name)
        folder.path.mkdir(exist_ok=True)
        run = folder.read() if (folder.path / "run.json").exists() else Run(self.run.header)
        header = replace(self.run.header, cells=(), options=replace(self.options, **options))
        if question:
            kind = next(kind for kind, own in QUESTIONS.items() if own is type(question))
            header = replace(header, kind=kind, question=question)
        cells = self.cells.with_other_ends(ends)
        other = SearchSession(
            replace(run, header=header), folder, cells, self.machine, self.progress
        )
        other._deadline, other._gaps = self._deadline, self._gaps
        return other

    def conclude(self, answer: Answer, is_last: bool = True) -> Run:
        if is_last:
            self.cells.free_the_disk()
        self.folder.write_header(self.run.header)
        self.folder.write_answer(answer)
        return self.folder.read()


def _check_same_question(asked: Question, stored: Question | None) -> None:
    for name, value in asdict(asked).items():
        if value and value != getattr(stored, name):
            raise UsageError(f"--resume keeps the search's own {name}; leave one of the two out")


@contextlib.contextmanager
def open_search(
    kind: str, question: Question, search: SearchOptions, progress: Progress, is_quiet: bool = False
) -> Iterator[SearchSession]:
    """A resumed search has the question that it began with, in its run's header."""
    machine, selection = Machine(), search.selection
    start = starting.start(kind, selection, search.overrides, search.resume, machine, progress)
    if run := start.resumed:
        _check_same_question(question, run.header.question)
    else:
        run = starting.new_run(start.plan, [], start.options, selection.file, kind)
        run = replace(
            run, header=replace(run.header, id=search.run_id or run.header.id, question=question)
        )
    folder = Results(search.store or selection.results_folder).folder(run.header.id)
    disk = DiskLimit(machine, run.header.id, search.disk, progress)
    cells = CellProvider(run, start.plan, machine, disk, progress)
    with folder.writing():
        for line in () if is_quiet else start.plan.choices:
            progress.say(line)
        yield SearchSession(with_left_jobs(run, folder, progress), folder, cells, machine, progress)

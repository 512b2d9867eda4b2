"""What measures, profiles and questions the cells of one command, within its budget.

All that it learns goes into one run. A search is deterministic, so to resume one is to run it
again: it asks the same things, and the first answers come from that run.
"""

import contextlib
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..hosts.machine import Machine
from ..measure.lockstep import undisturbed_run
from ..measure.needs import TaskNeeds
from ..measure.outside_rounds import Workers
from ..measure.rounds import run_rounds
from ..measure.schedule import Measurement
from ..model.answer import Answer, Gap, Quantity, Why
from ..model.benchmark import Task, benchmark_names
from ..model.cell import Cell
from ..model.errors import MatrixError
from ..model.fingerprint import Fingerprint
from ..model.metrics import METRICS
from ..model.progress import Progress
from ..model.run import Options, Output, Process, Run
from ..model.text import digest
from ..plan.planning import Plan
from ..runtimes.host import seconds_since_the_start
from ..runtimes.worker import Unguarded
from ..spec.expand import AxisValues
from ..store.runs import RunFolder
from ..worker import protocol
from ..worker.results import Outcome
from .cells import SearchCells, axis_values
from .round_costs import costs_by_round, widest_gaps
from .search.costs import Measure, rounding_key
from .search.symptom import OutOfTime, Point

Kept = TypeVar("Kept")

OF_THE_ENDS = "ends"  # begins the name of the rounds that compare them


@dataclass(frozen=True)
class BenchmarkRun:
    """One benchmark in one process."""

    failure: str | None = None
    output: Output | None = None
    printed: str = ""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)


class Testbed:
    def __init__(
        self, run: Run, folder: RunFolder, cells: SearchCells, machine: Machine, progress: Progress
    ) -> None:
        self._run, self.folder, self.cells = run, folder, cells
        self.machine, self.progress, self.cell = machine, progress, cells.cell
        self.answer = Answer("unclear", complete=False, has_ended=False)
        self._is_mending = bool(run.answer and run.answer.has_ended)
        self._deadline = time.monotonic() + (self.options.budget or math.inf)
        self.was_cut_short = False  # by the budget
        self.seconds_a_look = 0.0  # that one process of each of two cells took
        self._times_asked = Counter[str]()
        self._gaps: dict[str, float] = {}  # by benchmark, between the first cells compared
        self._needs: dict[str, TaskNeeds] = {}  # by host

    @property
    def run(self) -> Run:
        return self._run

    @property
    def options(self) -> Options:
        return self._run.header.options

    @property
    def on_gpu(self) -> bool:
        return self.options.device != "cpu"

    @property
    def benchmarks(self) -> list[str]:
        return benchmark_names(self._run.header.tasks)

    def task_of(self, benchmark: str) -> Task:
        """Any one will do to see a process start."""
        tasks = self._run.header.tasks
        return next((task for task in tasks if benchmark in task.reports), tasks[0])

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _check_the_time(self) -> None:
        self.was_cut_short |= self._seconds_left < 0
        if self.was_cut_short:
            raise OutOfTime

    def _needs_on(self, host: str) -> TaskNeeds:
        return self._needs.setdefault(host, TaskNeeds())

    def _built(self, cells: Sequence[AxisValues]) -> list[Cell]:
        self._check_the_time()
        try:
            return self.cells.build(cells, self.options.budget and self._seconds_left)
        except TimeoutError:
            self.was_cut_short = True
            raise OutOfTime from None

    def _change_header(self, **changes: Any) -> None:
        self._run = replace(self._run, header=replace(self._run.header, **changes))
        self.folder.write_header(self._run.header)

    def follow(self, check: Sequence[str], plan: Plan) -> None:
        """Once a first look has shown what the symptom is, and how the benchmarks can be timed."""
        self.cells.plan = replace(self.cells.plan, benchmarks=plan.benchmarks)
        options = replace(self.options, check=tuple(check))
        self._change_header(options=options, tasks=plan.benchmarks.tasks)

    def expect(self, gap: Gap) -> None:
        """Cells that are alike then take only enough turns to rule out a gap of that size."""
        self._gaps[gap.benchmark] = math.log(gap.ratio or 1)

    def conclude(self, **changes: Any) -> None:
        """Adds to the answer, and stores it, so that a command that is stopped loses nothing."""
        self.answer = replace(self.answer, **changes)
        if self.answer.has_ended or not self._is_mending:
            self._change_header()
            is_complete = self.answer.complete and self.answer.has_ended
            self.folder.write_answer(replace(self.answer, complete=is_complete))

    def say(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.progress.say(line)

    def tell(self, milestone: str | None, lines: Iterable[str]) -> None:
        """Lines of `why`'s answer, with the time. The first of a milestone is stored."""
        seconds = seconds_since_the_start()
        for place, line in enumerate(lines):
            self.progress.say(f"{'' if place else f'{seconds:.0f} s':>6}  {line}")
            if milestone and not self.why.timeline[milestone]:
                self.conclude_why(timeline={**self.why.timeline, milestone: round(seconds, 1)})

    def note(self, *sentences: str) -> None:
        self.conclude(notes=(*self.answer.notes, *sentences))

    @property
    def why(self) -> Why:
        assert self.answer.why
        return self.answer.why

    def conclude_why(self, **changes: Any) -> None:
        self.conclude(why=replace(self.why, **changes))

    def remember(
        self, key: object, find: Callable[[], Kept], is_final: Callable[[Kept], object] = bool
    ) -> Kept:
        """For what no round holds. It must be made of the worker's records and plain data."""
        name = digest(key)
        if (kept := self.folder.read_kept(name)) is not None:
            with contextlib.suppress(ValueError, KeyError, TypeError):  # of another release
                recalled: Kept = protocol.decode(kept)
                return recalled
        self._check_the_time()
        if is_final(found := find()):
            self.folder.keep(name, protocol.encode(found))
        else:
            self._check_the_time()  # which may be why
        return found

    def enter(self, values: Sequence[AxisValues]) -> list[Cell]:
        """Builds the cells, and lists them in the run."""
        new = self._built(values)
        cells = self.cells.side_by_side({c.id: c for c in (*self._run.header.cells, *new)}.values())
        if cells != self._run.header.cells:
            self._change_header(cells=cells, axes=axis_values(cells))
        return [next(each for each in cells if each.id == cell.id) for cell in new]

    def listed(self, values: AxisValues) -> Cell:
        """As the run lists it."""
        cell = self.cell(values)
        by_id = {c.id: c for c in (cell, *map(self.cell, self.cells.ends), *self._run.header.cells)}
        return next(each for each in self.cells.side_by_side(by_id.values()) if each.id == cell.id)

    def part(self, name: Callable[[str], bool]) -> Run:
        """The run, with only the rounds of the measurements that have such a name."""
        rounds = tuple(end for end in self._run.rounds if end.probe and name(end.probe))
        ids = {end.round for end in rounds}
        processes = tuple(process for process in self._run.processes if process.round in ids)
        return replace(self._run, processes=processes, rounds=rounds, stops=())

    def run_rounds(self, part: Run, measurement: Measurement) -> Run:
        """Goes on with a part of the run, under that part's own header."""
        self._check_the_time()
        left = self.options.budget and self._seconds_left
        seed = self.options.seed + len(self._run.rounds)
        options = replace(part.header.options, budget=left, seed=seed)
        part = replace(part, header=replace(part.header, options=options))
        new = run_rounds(
            part, self.cells.plan, self.folder, self.machine, self.progress, measurement
        )
        self._run = replace(
            self._run,
            processes=(*self._run.processes, *new.processes[len(part.processes) :]),
            rounds=(*self._run.rounds, *new.rounds[len(part.rounds) :]),
            fingerprints={**self._run.fingerprints, **new.fingerprints},
        )
        if new.stops[-1].why == "budget":  # also where the next round would not have fitted
            self.was_cut_short = True
            raise OutOfTime
        return new

    def _add_rounds(
        self,
        name: str,
        cells: Sequence[Cell],
        tasks: Sequence[Task],
        rounds: int,
        undisturbed: Mapping[str, protocol.Undisturbed] | None = None,
    ) -> None:
        options = replace(self.options, rounds=rounds, covers_whole_jobs=False)
        cells = self.cells.side_by_side(cells)
        header = replace(self._run.header, cells=cells, tasks=tuple(tasks), options=options)
        needs = {cell.host: self._needs_on(cell.host) for cell in cells}
        asked = Measurement(name, self._gaps, len(self._run.rounds), undisturbed or {}, needs)
        self.run_rounds(Run(header), asked)

    def _measure(
        self,
        name: str,
        values: Sequence[AxisValues],
        quantities: Sequence[Quantity],
        rounds: int,
        own_tasks: Sequence[Task],
    ) -> None:
        built = self._built(values) if own_tasks else self.enter(values)
        cells = {cell.id: cell for cell in built}
        if not built[0].environment or sum(bool(c.environment) for c in cells.values()) < 2:
            return
        names, processes = [quantity.benchmark for quantity in quantities], self._run.processes
        tasks = [task for task in own_tasks if task.name in names] or [
            task for task in self._run.header.tasks if task in map(self.task_of, names)
        ]
        undisturbed = {}
        for script in (q.benchmark for q in quantities if METRICS[q.metric].of_whole_run):
            watch = max(p.undisturbed[script].watch for p in processes if script in p.undisturbed)
            undisturbed[script] = undisturbed_run(script, watch, processes)
        self._add_rounds(name, list(cells.values()), tasks, rounds, undisturbed)

    def measurer(
        self,
        values_of: Callable[[Point], AxisValues],
        own_tasks: Sequence[Task] = (),
        label: str = "",
    ) -> Measure[Point]:
        """Fresh rounds of the run's benchmarks, or else of tasks that the search has made."""

        def measure(
            points: Sequence[Point], quantities: Sequence[Quantity], rounds: int
        ) -> list[dict[tuple[Point, Quantity], float]]:
            values = list(map(values_of, points))
            ids = [self.cell(each).id for each in values]
            self._times_asked[request := label + digest([ids, quantities, rounds])] += 1
            name = f"{request}-{self._times_asked[request]}"
            stored = costs_by_round(self.part(name.__eq__))
            is_whole = all(any((c, q) in own for q in quantities for own in stored) for c in ids)
            if stored and self._is_mending and not is_whole:
                name, stored = f"{name}-{len(self._run.stops)}", []
            if len(stored) < rounds:
                self._measure(name, values, quantities, rounds - len(stored), own_tasks)
                stored = costs_by_round(self.part(name.__eq__))
            self._gaps = widest_gaps(stored) | self._gaps
            keys = [*quantities, *map(rounding_key, quantities)]
            wanted = [(p, cell, q) for p, cell in zip(points, ids, strict=True) for q in keys]
            return [{(p, q): own[c, q] for p, c, q in wanted if (c, q) in own} for own in stored]

        return measure

    def _benchmark_run(self, process: Process, benchmark: str) -> BenchmarkRun:
        result, title = process.results.get(benchmark), self.task_of(benchmark).name
        log = (self.folder.path / process.log).read_text("utf-8") if process.log else ""
        others = "|".join(re.escape(task.name) for task in self._run.header.tasks)
        own = re.search(rf"(?ms)^--- {re.escape(title)}$(.*?)(?=^--- (?:{others})$|\Z)", log)
        return BenchmarkRun(
            process.reason or (result.reason if result else None),
            result.output if result else None,
            own[1] if own else "",
            self._run.fingerprints.get(process.fingerprint or "", {}),
        )

    def runs(self, values: AxisValues, benchmark: str, times: int) -> list[BenchmarkRun]:
        """Any that the run has will do. There are none where the cell can't be built."""
        cell = self.cell(values)

        def stored() -> list[Process]:
            own = (process for process in self._run.processes if process.cell == cell.id)
            return [process for process in own if benchmark in process.results or process.reason]

        for _ in range(times - len(stored())):  # one at a time, as a failure ends a cell's rounds
            if not (cell := self.enter([values])[0]).environment:
                return [BenchmarkRun(cell.raised)] if cell.raised else []
            self._add_rounds(f"run-{len(self._run.rounds)}", [cell], [self.task_of(benchmark)], 1)
        return [self._benchmark_run(process, benchmark) for process in stored()[:times]]

    def _workers(self, cells: Sequence[AxisValues], tasks: Sequence[Task] = ()) -> Workers:
        built = self._built(cells)
        if unbuilt := [cell for cell in built if not cell.environment]:
            raise MatrixError(str(unbuilt[0].reason))
        header = replace(self._run.header, cells=tuple(built), tasks=tuple(tasks))
        left = self.options.budget and max(self._seconds_left, 1e-3)
        return Workers(header, self.cells.plan, self.machine, self.progress, left)

    def _outcomes(
        self, key: object, cells: Sequence[AxisValues], find: Callable[[], list[Outcome]]
    ) -> list[Outcome]:
        def found() -> list[Outcome]:
            try:
                return find()
            except Unguarded:
                raise
            except MatrixError as error:
                return [Outcome({}, failure=protocol.Failure("lost", str(error)))] * len(cells)

        def is_whole(each: Outcome) -> object:
            return each.profiles or not (each.results or each.failure)

        ids = [self.cell(each).id for each in cells]
        return self.remember([ids, repr(key)], found, lambda own: all(map(is_whole, own)))

    def look(self, cells: Sequence[AxisValues], tasks: Sequence[Task]) -> list[Outcome]:
        """One process of each, in turns: what it loads, its time, and a profile of its steps."""

        def find() -> list[Outcome]:
            needs = self._needs_on(self.cell(cells[0]).host)
            workers, began = self._workers(cells, tasks), time.monotonic()
            found = workers.look(needs, lambda: self._seconds_left > 0)
            self.seconds_a_look = time.monotonic() - began
            if not all(each.results or each.failure for each in found):
                self._check_the_time()
            return found

        return self._outcomes(tasks, cells, find)

    def observe_each(
        self,
        cells: Sequence[AxisValues],
        tasks: Sequence[Task],
        how: protocol.How,
        at_once: bool = False,
    ) -> list[Outcome]:
        """Runs the tasks once, outside any round. With none, it takes the fingerprint."""
        needs = self._needs_on(self.cell(cells[0]).host)
        at_once &= not any(task.name in needs.tight | needs.alone for task in tasks)
        return self._outcomes(
            (tasks, how, at_once), cells, lambda: self._workers(cells, tasks).observe(how, at_once)
        )

    def observe(self, values: AxisValues, tasks: Sequence[Task], how: protocol.How) -> Outcome:
        return self.observe_each([values], tasks, how)[0]

    def ask_each(
        self,
        cells: Sequence[AxisValues],
        request: protocol.Ask | protocol.ListPackages,
        at_once: bool = False,
    ) -> list[Any]:
        """None for one that has no answer. `at_once` suits a question that times nothing."""

        def find() -> list[Any]:
            with contextlib.suppress(MatrixError):
                return self._workers(cells).ask(request, at_once)
            return [None] * len(cells)

        return self.remember([[self.cell(each).id for each in cells], repr(request)], find, all)

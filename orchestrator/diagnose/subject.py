"""The change that `explain` or `repro` is about."""

import contextlib
import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from ..analysis.observed import Observed
from ..model.answer import Gap
from ..model.benchmark import benchmark_names
from ..model.cell import Cell
from ..model.errors import UsageError
from ..model.findings import Finding
from ..model.metrics import costs_in
from ..model.run import STARTUP, Run
from ..plan.planning import Selection
from ..report.assemble import analysis_of
from ..spec.points import exact_values
from ..spec.tasks import select
from ..spec.values import axis_problem
from ..store.runs import Results, RunFolder
from ..worker.protocol import Failure
from ..worker.results import Outcome, Profile
from .starting import SearchOptions
from .testbed import Testbed


def failures_in(seen: Outcome) -> list[Failure]:
    return [each for each in (seen.failure, *seen.results.values()) if isinstance(each, Failure)]


@dataclass(frozen=True)
class Inspected:
    good: Profile
    slow: Profile
    opened: tuple[str, ...] | None  # the user's files. None where they could not be watched

    @classmethod
    def of(cls, both: Sequence[Outcome], task: str) -> "Inspected":
        opened = [seen.opened for seen in both]
        files = None if None in opened else tuple(sorted({f for own in opened for f in own or ()}))
        return cls(both[0].profiles[task], both[1].profiles[task], files)


@dataclass(frozen=True)
class TimedParts:
    """Of a script that prints its own time."""

    between: Sequence[Sequence[str]]  # the lines that start and stop its clock, in any cell
    figures: int  # that it prints


def timed_parts(both: Sequence[Outcome]) -> TimedParts:
    results = [own for seen in both for own in seen.results.values() if isinstance(own, dict)]
    between = sorted({tuple(own["timed_between"]) for own in results if "timed_between" in own})
    return TimedParts(between, max((len(own["samples"]) for own in results), default=0))


@dataclass(frozen=True)
class Subject:
    run: Run  # that showed it
    cells: Sequence[Cell]  # of that run: the good one, and the bad
    ends: Sequence[dict[str, str]]  # the same, as the testbed knows them
    benchmark: str  # one that can be run, even where start-up changed
    gap: Gap
    blamed: Sequence[str]  # axes
    is_confounded: bool = False
    # From a first look:
    inspected: Inspected | None = None  # where its steps have been profiled
    surveyed: Inspected | None = None  # what each process told as it ended
    timed_parts: TimedParts | None = None
    has_no_slow_steps: bool = False


@dataclass(frozen=True)
class StoredFinding:
    run: Run
    benchmark: str
    finding: Finding | None

    @property
    def is_profiled(self) -> bool:
        results = (p.results.get(self.benchmark) for p in self.run.processes)
        return any(result and result.profiled for result in results)

    def options(self, search: SearchOptions) -> SearchOptions:
        """To run its benchmark as it was run."""
        kept = self.run.header.options
        as_run = {name: getattr(kept, name) for name in ("device", "runtime", "against")}
        selection = replace(search.selection, benchmark=(glob.escape(self.benchmark),), **as_run)
        return replace(search, selection=selection)

    def _gap(self, found: Finding, good: Cell) -> Gap:
        if not (found.ratio and found.interval):
            return Gap(
                found.benchmark,
                found.metric,
                None,
                None,
                None,
                "slower",
                False,
                detail=found.detail,
            )
        low, ratio, high = sorted(
            r if found.ratio > 1 else 1 / r for r in (found.ratio, *found.interval)
        )
        processes = Observed(self.run).processes(good.id)
        cost = median(
            filter(None, (costs_in(p, found.metric).get(found.benchmark) for p in processes))
        )
        return Gap(
            found.benchmark, found.metric, ratio, (low, high), (cost, cost * ratio), "slower", False
        )

    def on(self, testbed: Testbed) -> Subject:
        """Its cells become the testbed's ends, in the environments that they had."""
        assert self.finding
        by_id = {cell.id: cell for cell in self.run.header.cells}
        cells = [by_id[end] for end in self.finding.ends][
            :: 1 if self.finding.kind == "slower" else -1
        ]
        ends = [{a: v for a, v in exact_values(c).items() if not axis_problem(a)} for c in cells]
        testbed.cells.set_ends(ends)
        for cell, values in zip(cells, ends, strict=True):
            testbed.cells.adopt(values, cell.environment)
        gap, found = self._gap(self.finding, cells[0]), self.finding
        return Subject(
            self.run, cells, ends, self.benchmark, gap, list(found.old), found.confounded
        )


def _latest(selection: Selection, patterns: list[str]) -> RunFolder:
    """The latest run that measured such a benchmark, or else the latest."""
    results = Results(selection.results_folder)
    newest = None
    for folder in results.of_matrix(selection.file, "bench", "bisect", "isolate", "nightly"):
        newest = newest or folder
        with contextlib.suppress(UsageError):
            select(folder.read_header().tasks, patterns)
            return folder
    return newest or results.find(None)


def find_finding(selection: Selection, run_name: str | None, pattern: str | None) -> StoredFinding:
    """The largest, of all benchmarks or of those that match."""
    patterns = [pattern] if pattern and pattern != STARTUP else []
    results = Results(selection.results_folder)
    run = (results.find(run_name) if run_name else _latest(selection, patterns)).read()
    if run.header.kind in ("import", "merge"):
        raise UsageError(
            f"run {run.header.id} was measured elsewhere, so its cells can't be run again; "
            "put them in a matrix, and `matrix run` it"
        )
    names = benchmark_names(select(run.header.tasks, patterns))
    wanted = [STARTUP] if pattern == STARTUP else names if pattern else [*names, STARTUP]
    if found := next((f for f in analysis_of(run).findings if f.benchmark in wanted), None):
        return StoredFinding(run, found.benchmark if found.benchmark in names else names[0], found)
    without = [StoredFinding(run, name, None) for name in names]
    return next((each for each in without if each.is_profiled), without[0])

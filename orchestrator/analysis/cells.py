"""How each cell and each of its benchmarks ended, and its typical figures."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from ..model.cell import Cell, Status
from ..model.fingerprint import Fingerprint
from ..model.metrics import SIDE_FIGURES
from ..model.run import SAMPLES_NEEDED, Process, Result, Run
from ..stats.arrays import DEVIATIONS_PER_MAD
from .observed import Observed

NOT_REACHED = "not measured before the run ended"


@dataclass(frozen=True)
class Measured:
    status: Status
    reason: str | None = None
    log: str | None = None
    rounds: int = 0
    seconds: float | None = None  # the median of its processes
    spread: float | None = None  # between them, as a fraction
    others: dict[str, float] = field(default_factory=dict)  # the medians of its side figures
    profiled: bool = False


@dataclass(frozen=True)
class CellSummary:
    cell: Cell
    status: Status
    reason: str | None = None
    log: str | None = None
    fingerprint: Fingerprint = field(default_factory=lambda: Fingerprint())
    startup: dict[str, float] = field(default_factory=dict)
    benchmarks: dict[str, Measured] = field(default_factory=dict)


def _measured(last: Process, name: str, counted: Sequence[Result]) -> Measured:
    """The last attempt decides the status, so that a resumed run can mend a failure."""
    outcome = last.results[name]
    log = last.log if outcome.status == "failed" else None
    if not counted:
        return Measured(outcome.status, outcome.reason, log)
    values = [result.seconds for result in counted]
    typical = median(values)
    deviation = median(abs(math.log(value / typical)) for value in values)
    others = {}
    for figure in SIDE_FIGURES:
        if known := [value for result in counted if (value := getattr(result, figure)) is not None]:
            others[figure] = median(known)
    for name in SAMPLES_NEEDED if counted[0].step or not counted[0].calls else ():
        if known := [value for result in counted if (value := result.percentile(name))]:
            others[name] = median(known)
    spread = DEVIATIONS_PER_MAD * deviation if len(values) > 1 else None
    profiled = any(result.profiled for result in counted)
    return Measured(
        outcome.status, outcome.reason, log, len(values), typical, spread, others, profiled
    )


def _summary(cell: Cell, processes: Sequence[Process], run: Run, observed: Observed) -> CellSummary:
    if not processes:
        if cell.status == "planned":
            return CellSummary(cell, "failed", NOT_REACHED)
        return CellSummary(cell, cell.status, cell.reason, cell.log)
    last, counted = processes[-1], observed.processes(cell.id)
    latest = {name: p for p in processes if p.status == "ok" for name in p.results}
    results: dict[str, list[Result]] = defaultdict(list)
    for name, result in (item for process in counted for item in process.results.items()):
        if result.status == "ok":
            results[name].append(result)
    stages = dict.fromkeys(stage for process in counted for stage in process.startup)
    return CellSummary(
        cell,
        last.status,
        last.reason,
        last.log if last.status == "failed" else None,
        observed.fingerprint(cell.id) or run.fingerprints.get(last.fingerprint or "", {}),
        {
            stage: median(p.startup[stage] for p in counted if stage in p.startup)
            for stage in stages
        },
        {name: _measured(process, name, results[name]) for name, process in latest.items()},
    )


def summarize(run: Run) -> list[CellSummary]:
    observed, by_cell = Observed(run), defaultdict(list)
    for process in run.processes:
        by_cell[process.cell].append(process)
    return [_summary(cell, by_cell[cell.id], run, observed) for cell in run.header.cells]


def unmeasured(cells: Sequence[Cell]) -> list[CellSummary]:
    return [CellSummary(cell, cell.status, cell.reason, cell.log) for cell in cells]


def is_incomplete(cells: Sequence[CellSummary]) -> bool:
    measured = [benchmark for cell in cells for benchmark in cell.benchmarks.values()]
    failed = any(cell.status == "failed" for cell in cells) or any(
        m.status == "failed" for m in measured
    )
    return failed or not any(m.rounds for m in measured)

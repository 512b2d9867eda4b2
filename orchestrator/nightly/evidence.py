"""What one night showed of each cell, for its alerts and its references."""

from dataclasses import dataclass, field

from ..analysis.nightly import typed_cell
from ..model.cell import Cell
from ..model.findings import Analysis, Comparison, NotCompared
from ..model.metrics import counts
from ..model.nightly import NIGHT, SlowCount, is_reference
from ..model.run import STARTUP, Run
from ..report.nightly import cell_name


@dataclass
class Evidence:
    build: Cell  # tonight's, without the night axis
    name: str  # of the cell, in an alert
    references: set[str] = field(default_factory=set)  # the nights that it was set beside
    measured: set[str] = field(default_factory=set)  # the benchmarks that ran in it
    comparisons: list[Comparison] = field(default_factory=list)  # of the checked metrics
    omissions: list[NotCompared] = field(default_factory=list)
    slow_counts: dict[str, dict[str, SlowCount]] = field(default_factory=dict)  # by reference


def evidence_by_cell(run: Run, analysis: Analysis) -> dict[str, Evidence]:
    cells = run.header.cells
    typed = {cell.id: typed_cell(cell) for cell in cells}
    tonight = {c.id: Evidence(typed[c.id], cell_name(c, run)) for c in cells if not is_reference(c)}
    found = {each.build.id: each for each in tonight.values()}
    for cell in filter(is_reference, cells):
        found[typed[cell.id].id].references.add(str(cell.axes[NIGHT]))
    for process in (p for p in run.counted_processes() if p.cell in tonight):
        if names := [name for name, result in process.results.items() if result.status == "ok"]:
            tonight[process.cell].measured |= {STARTUP, *names}
    for comparison in analysis.comparisons:
        if counts(comparison.metric, run.header.options.check):
            tonight[comparison.ends[1]].comparisons.append(comparison)
    for omission in analysis.not_compared:
        for name in {typed[cell].id for cell in omission.cells}:
            found[name].omissions.append(omission)
    nights = {cell.id: str(cell.axes[NIGHT]) for cell in cells}
    for name, (old, new), *count in analysis.tallies:
        tonight[new].slow_counts.setdefault(nights[old], {})[name] = SlowCount(*count)
    return found

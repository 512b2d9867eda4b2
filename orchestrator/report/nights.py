"""A nightly run in words: its verdict, its alerts, and the message that tells of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..analysis.nights import Review, typed_cell
from ..model.axes import describe
from ..model.cell import Cell
from ..model.findings import Analysis, Finding
from ..model.nightly import ACCEPTED, NIGHT, Alert, as_typed
from ..model.run import Run
from ..model.text import counted, listed
from .cells import CellSummary
from .statements import effect, moved_with, unclear_lines
from .wording import changes

_MOST_LINES = 15


def _where(cell: Cell, run: Run) -> str:
    return describe(as_typed(cell), [a for a, values in run.header.axes.items() if len(values) > 1])


def _moves(finding: Finding) -> str:
    if NIGHT in finding.old:
        return "Tonight's build makes"
    moves = changes(finding.old, finding.cause)
    return f"{listed(moves)} {'together make' if len(moves) > 1 else 'makes'}"


def nightly_lines(run: Run, analysis: Analysis) -> Iterator[str]:
    cells, options = {cell.id: cell for cell in run.header.cells}, run.header.options
    checked = [c for c in analysis.comparisons if c.metric in options.check]
    if not checked:
        yield "Nothing was compared: no cell has moved from an accepted environment."
    elif analysis.verdict == "none":
        compared = counted(len({c.ends for c in checked}), "cell")
        yield f"No regression of {options.threshold * 100:g}% or more in the {compared} that moved."
    groups: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in analysis.findings:
        groups[_moves(finding), finding.metric, finding.kind].append(finding)
    for (moves, *_), group in groups.items():
        largest = {finding.benchmark: finding for finding in reversed(group)}
        effects = [effect(finding) for finding in group if largest[finding.benchmark] is finding]
        places = list(filter(None, dict.fromkeys(_where(cells[f.ends[1]], run) for f in group)))
        yield f"{moves} {listed(effects, most=4)}" + (
            f", in {listed(places, most=3)}." if places else "."
        )
        yield from filter(None, [moved_with(group[0])])
    unclear = [c for c in checked if c.state == "unclear"]
    yield from unclear_lines(run, unclear, leads=not analysis.findings)


def _failures(summary: CellSummary) -> Iterator[tuple[str | None, str]]:
    if summary.status == "failed":
        yield None, f"Failed: {summary.reason}"
    for name, measured in summary.benchmarks.items():
        if measured.status == "failed":
            yield name, f"{name} failed: {measured.reason}"


def alerts_of(run: Run, analysis: Analysis, summaries: Sequence[CellSummary]) -> list[Alert]:
    """All that is wrong tonight."""
    cells, alerts = {cell.id: cell for cell in run.header.cells}, []
    for f in analysis.findings:
        if f.kind == "slower" and f.metric in run.header.options.check:
            cell = cells[f.ends[1]]
            blank = Alert(
                "regression", f"{_moves(f)} {effect(f)}", typed_cell(cell).id, _where(cell, run)
            )
            moved = {axis: (was, f.cause.get(axis)) for axis, was in f.old.items() if axis != NIGHT}
            alerts.append(
                replace(
                    blank,
                    benchmark=f.benchmark,
                    metric=f.metric,
                    ratio=f.ratio,
                    interval=f.interval,
                    moved=moved,
                )
            )
    for summary in (s for s in summaries if s.cell.axes[NIGHT] != ACCEPTED):
        name, where = typed_cell(summary.cell).id, _where(summary.cell, run)
        alerts += [Alert("failure", text, name, where, b) for b, text in _failures(summary)]
    if not alerts and not any(m.rounds for s in summaries for m in s.benchmarks.values()):
        alerts.append(Alert("failure", "Nothing was measured: every cell or benchmark was skipped"))
    return alerts


def _lines(alerts: Sequence[Alert], lead: str) -> list[str]:
    """One for each thing that is wrong, however many cells it is wrong in."""
    groups: dict[str, list[Alert]] = defaultdict(list)
    for alert in alerts:
        same = (alert.benchmark, alert.metric, alert.moved) if alert.ratio else alert.text
        groups[repr(same)].append(alert)
    lines = [
        f"{lead}{group[0].text.splitlines()[0]}" + (f" [{places}]" if places else "")
        for group in groups.values()
        for places in [listed([alert.where for alert in group if alert.where], most=3)]
    ]
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"And {more} more."] * (more > 0)


def message_text(review: Review, bisected: Sequence[str], matrix: str, run: str | None) -> str:
    lines = [*_lines(review.opened, ""), *bisected, *_lines(review.closed, "Fixed: ")]
    return "\n".join([*lines, f"({matrix}{f', run {run}' if run else ''})"])

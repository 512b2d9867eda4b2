"""A nightly run against the standing: what is newly wrong, what is mended, what is now normal."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..model.cell import Cell
from ..model.findings import Analysis, Comparison, Finding
from ..model.nightly import NIGHT, TONIGHT, Alert, Standing, as_typed
from ..model.run import Run

_FOLLOW_TORCH = ("cuda", "cudnn", "python")


def in_resolved_terms(finding: Finding, run: Run) -> Finding:
    """`night` is no cause. What moved between the two nights is."""
    by_id = {cell.id: cell for cell in run.header.cells}
    cell = by_id[finding.ends[1]]
    old, new = (e.resolved if (e := by_id[end].environment) else {} for end in finding.ends)
    moved = [axis for axis in new if old.get(axis) != new[axis]]
    moved = [axis for axis in moved if axis not in _FOLLOW_TORCH] or moved
    if not moved:
        return finding
    varying = {a: v for a, v in as_typed(cell).items() if v and len(run.header.axes[a]) > 1}
    restated = {*moved, *(axis.replace("source.", "pip.") for axis in moved)}
    return replace(
        finding,
        cause={**varying, **{axis: new[axis] for axis in moved}},
        old={axis: old.get(axis) for axis in moved},
        confounded=len(moved) > 1,
        moved_with={
            fact: pair for fact, pair in finding.moved_with.items() if fact not in restated
        },
    )


def typed_cell(cell: Cell) -> Cell:
    return replace(cell, axes=as_typed(cell))


@dataclass(frozen=True)
class Review:
    standing: Standing
    opened: list[Alert]
    closed: list[Alert]


def _is_worse(alert: Alert, known: Alert, threshold: float) -> bool:
    return bool(alert.interval and known.interval) and (
        alert.interval[0] > known.interval[1] * (1 + threshold)  # type: ignore[index]
    )


def _is_gone(alert: Alert, comparisons: Sequence[Comparison]) -> bool:
    """Not finding it again is not enough: most of it must be ruled out."""
    own = (c for c in comparisons if (c.benchmark, c.metric) == (alert.benchmark, alert.metric))
    return all(
        c.state != "unclear" or bool(c.interval and c.interval[1] < math.sqrt(alert.ratio or 1))
        for c in own
    )


def merged(
    standing: Standing, wrong: Iterable[Alert], mended: Iterable[Alert], threshold: float
) -> Review:
    alerts, opened = {alert.key: alert for alert in standing.alerts}, []
    closed = [alerts.pop(alert.key) for alert in mended]
    for alert in wrong:
        if alert.key not in alerts or _is_worse(alert, alerts[alert.key], threshold):
            alerts[alert.key] = alert
            opened.append(alert)
    return Review(replace(standing, alerts=tuple(alerts.values())), opened, closed)


def review(standing: Standing, run: Run, analysis: Analysis, wrong: Sequence[Alert]) -> Review:
    """`wrong` holds all that is wrong tonight, old or new."""
    tonight = {c.id: typed_cell(c) for c in run.header.cells if c.axes[NIGHT] == TONIGHT}
    measured: dict[str | None, set[str | None]] = defaultdict(set)
    for process in (p for p in run.counted_processes() if p.cell in tonight):
        names = (name for name, result in process.results.items() if result.status == "ok")
        measured[tonight[process.cell].id] |= {None, "startup", *names}
    compared: dict[str | None, list[Comparison]] = defaultdict(list)
    for comparison in analysis.comparisons:
        compared[tonight[comparison.ends[1]].id].append(comparison)
    cells = {cell.id: cell for cell in tonight.values() if cell.id in measured}

    def is_mended(alert: Alert) -> bool:
        if alert.cell is None or alert.benchmark not in measured.get(alert.cell, ()):
            return alert.cell is None
        if alert.kind == "failure":
            return True
        accepted = standing.accepted.get(alert.cell)
        went_back = accepted and accepted.environment == cells[alert.cell].environment
        return bool(went_back or (compared[alert.cell] and _is_gone(alert, compared[alert.cell])))

    options, still = run.header.options, {alert.key for alert in wrong}
    mended = [alert for alert in standing.alerts if alert.key not in still and is_mended(alert)]
    outcome = merged(standing, wrong, mended, options.threshold)
    held = {alert.cell for alert in outcome.standing.alerts if alert.kind == "regression"}
    # What may be a regression keeps its reference, and so does what was only partly looked at.
    held |= {
        cell
        for cell, comparisons in compared.items()
        for c in comparisons
        if options.benchmark
        or (c.state == "unclear" and c.metric in options.check and c.ratio > 1 + options.threshold)
    }
    normal = {name: cell for name, cell in cells.items() if name not in held}
    return replace(
        outcome,
        standing=replace(
            outcome.standing,
            accepted={**standing.accepted, **normal},
            latest={**standing.latest, **cells},
        ),
    )

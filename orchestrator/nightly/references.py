"""The builds that a nightly compares with: when they move on, and who inherits them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ..model.axes import Axes, left_out_value, needs_environment
from ..model.cell import Cell
from ..model.findings import Comparison
from ..model.nightly import ACCEPTED, ANCHOR, NIGHT, NightlyState
from ..model.run import Options
from .evidence import Evidence
from .occasional import has_been_cleared

_MOST_SLACK = 1 / 3  # of the threshold, so that at 3% a creep is seen by the time it is 4%

Value = TypeVar("Value")


def _without(values: Mapping[str, Value], cells: Collection[str]) -> dict[str, Value]:
    return {cell: value for cell, value in values.items() if cell not in cells}


def accepting(state: NightlyState, builds: Mapping[str, Cell]) -> NightlyState:
    """These become the only references of their cells."""
    return replace(
        state,
        accepted={**state.accepted, **builds},
        anchors=_without(state.anchors, builds),
        slack=_without(state.slack, builds),
        measured=_without(state.measured, builds),
        slow_counts=_without(state.slow_counts, builds),
    )


def forgetting(state: NightlyState, cells: Collection[str]) -> NightlyState:
    return replace(
        state,
        accepted=_without(state.accepted, cells),
        latest=_without(state.latest, cells),
        anchors=_without(state.anchors, cells),
        slack=_without(state.slack, cells),
        measured=_without(state.measured, cells),
        slow_counts=_without(state.slow_counts, cells),
        alerts=tuple(alert for alert in state.alerts if alert.cell not in cells),
    )


def _against(evidence: Evidence, night: str) -> list[Comparison]:
    return [c for c in evidence.comparisons if c.old[NIGHT] == night]


def _has_speed_up(comparisons: Iterable[Comparison]) -> bool:
    return any(pair.state == "faster" for c in comparisons for pair in c.pairs)


def _slack_after(
    before: Mapping[str, float], comparisons: Sequence[Comparison]
) -> dict[str, float]:
    """From the intervals' upper ends: estimates alone would let a creep through on lucky nights."""
    slack = dict(before)
    for c in (c for c in comparisons if c.state != "inert"):
        figure = f"{c.benchmark} {c.metric}"
        most = math.log(c.interval[1]) if c.interval else math.inf
        slack[figure] = max(slack.get(figure, 0.0) + most, 0.0)
    return slack


def _moved_on(state: NightlyState, cell: str, evidence: Evidence, threshold: float) -> NightlyState:
    """Tonight's build becomes the accepted one.

    An older one stays while a creep, or a slowdown in a few processes, may hide behind it.
    """
    moved = accepting(state, {cell: evidence.build})
    if evidence.omissions:  # the older builds can't run some benchmark
        return moved
    limit, anchor = _MOST_SLACK * math.log1p(threshold), state.anchors.get(cell)
    since = _against(evidence, ANCHOR if anchor else ACCEPTED)
    slack = _slack_after(state.slack.get(cell, {}), since)
    has_gained = anchor and _has_speed_up(since) and all(math.log(c.ratio) <= limit for c in since)
    if not has_gained and (
        max(slack.values(), default=0) > limit or not has_been_cleared(state, cell)
    ):
        anchors = {**moved.anchors, cell: anchor or state.accepted[cell]}
        return replace(moved, anchors=anchors, slack=state.slack, slow_counts=state.slow_counts)
    moved = moved if has_gained else replace(moved, slack={**moved.slack, cell: slack})
    # Tonight's own build has had just one night, so the one before it stays.
    is_new = anchor and ACCEPTED in evidence.references and not has_gained
    return (
        replace(moved, anchors={**moved.anchors, cell: state.accepted[cell]}) if is_new else moved
    )


def _may_move(state: NightlyState, cell: str, evidence: Evidence, options: Options) -> bool:
    if any(alert.kind == "regression" and alert.cell == cell for alert in state.alerts):
        return False
    # Only a benchmark that the accepted build never could run may go uncompared.
    known = state.measured.get(cell)
    if options.benchmark or any(
        known is None or omission.benchmark in known for omission in evidence.omissions
    ):
        return False
    comparisons = evidence.comparisons
    if comparisons and not any(c.is_open for c in comparisons):
        return True
    # A gain needs a reference that has it, or its loss would never show.
    has_gained = _has_speed_up(_against(evidence, ACCEPTED)) or any(
        omission.benchmark in evidence.measured for omission in evidence.omissions
    )
    return has_gained and all(c.ratio <= 1 + options.threshold for c in comparisons)


def after_the_night(
    state: NightlyState, tonight: Mapping[str, Evidence], options: Options
) -> NightlyState:
    """`state` already holds tonight's alerts."""
    for cell, evidence in tonight.items():
        if not evidence.measured:
            continue
        state = replace(state, latest={**state.latest, cell: evidence.build})
        if cell not in state.accepted:
            state = accepting(state, {cell: evidence.build})
        elif evidence.references:
            if not _may_move(state, cell, evidence, options):
                continue
            state = _moved_on(state, cell, evidence, options.threshold)
        if not options.benchmark:
            names = tuple(sorted({*state.measured.get(cell, ()), *evidence.measured}))
            state = replace(state, measured={**state.measured, cell: names})
    return state


def _differing(old: Axes, new: Axes) -> list[str]:
    def value(axes: Axes, axis: str) -> str:
        return axes.get(axis) or left_out_value(axis)

    return [axis for axis in {**old, **new} if value(old, axis) != value(new, axis)]


def _predecessor(cell: Cell, state: NightlyState, present: Collection[str]) -> str | None:
    """The nearest cell that an edit took away, or one that is built in just the same way."""
    distances = {}
    for name, accepted in state.accepted.items():
        old = state.latest.get(name, accepted)
        differing = _differing(old.axes, cell.axes)
        in_the_build = sum(map(needs_environment, differing))
        if old.host == cell.host and (name not in present or not in_the_build):
            distances[name] = in_the_build, len(differing)
    return min(distances, key=distances.__getitem__, default=None)


def after_an_edit(state: NightlyState, cells: Sequence[Cell]) -> NightlyState:
    """`cells` are all that the matrix has now. New ones take over references and open alerts."""
    present = {cell.id for cell in cells}
    heirs = {
        cell.id: old
        for cell in cells
        if cell.id not in state.accepted
        and cell.status != "skipped"
        and (old := _predecessor(cell, state, present))
    }

    def inherited(values: Mapping[str, Value]) -> dict[str, Value]:
        return {**values, **{new: values[old] for new, old in heirs.items() if old in values}}

    regressions = [alert for alert in state.alerts if alert.kind == "regression"]
    passed_on = [
        replace(a, cell=new) for new, old in heirs.items() for a in regressions if a.cell == old
    ]
    state = replace(
        state,
        accepted=inherited(state.accepted),
        anchors=inherited(state.anchors),
        slack=inherited(state.slack),
        measured=inherited(state.measured),
        alerts=(*state.alerts, *passed_on),
    )
    return forgetting(state, set(heirs.values()) - present)

"""Pairs that changed -> the smallest causes that describe them, each once."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..stats.arrays import Bools, Floats, Ints
from .design import NULL, Design, Move

_MOST_CONDITIONS = 3  # that are searched for. Beyond it, a cause names all that differ


@dataclass(frozen=True, eq=False)
class Hypothesis:
    sign: int
    old_values: dict[int, int]  # of the axes that changed
    values: dict[int, int]  # their new values, and the conditions
    confounded: bool
    pairs: Ints  # among the design's, a changed one nearest the baseline first
    old: Ints  # for each of them, the cell that its new one is measured against
    new: Ints


def _conditions(
    context: Ints, seed: int, changed: Bools, unchanged: Bools, open_axes: Sequence[int]
) -> list[tuple[tuple[int, ...], Bools]]:
    """The fewest axes that, held at the seed pair's values, leave out every unchanged pair."""
    agrees = context == context[seed]
    usable = [a for a in open_axes if context[seed, a] != NULL and not agrees[unchanged, a].all()]
    for size in (*range(min(len(usable), _MOST_CONDITIONS) + 1), len(usable)):
        covers = [
            (axes, agrees[:, list(axes)].all(axis=1))
            for axes in itertools.combinations(usable, size)
        ]
        if fitting := [(axes, cover) for axes, cover in covers if not (cover & unchanged).any()]:
            widest = max(int((cover & changed).sum()) for _, cover in fitting)
            return [(axes, cover) for axes, cover in fitting if (cover & changed).sum() == widest]
    return [(tuple(usable), agrees.all(axis=1))]


def causes_of(
    design: Design,
    move: Move,
    sign: int,
    changed: Bools,
    unchanged: Bools,
    undecided: Bools,
    level: Floats,
) -> Iterator[Hypothesis]:
    """The masks are over the move's pairs. Every changed pair ends up in some cause."""
    old_values = {axis: old for axis, old, _ in move.changes}
    new_values = {axis: new for axis, _, new in move.changes if new != NULL}
    new_codes = design.codes[move.new]
    context = np.where(new_codes == NULL, design.codes[move.old], new_codes)
    open_axes = [axis for axis in range(len(design.axes)) if axis not in old_values]
    by_nearness = np.argsort((context[:, open_axes] > 0).sum(axis=1), kind="stable")
    waiting = changed.copy()
    while waiting.any():
        seed = int(by_nearness[waiting[by_nearness]][0])
        rivals = [
            ({**new_values, **{axis: int(context[seed, axis]) for axis in axes}}, cover)
            for axes, cover in _conditions(context, seed, changed, unchanged, open_axes)
        ]
        # Cells outside any pair may still choose between rivals. If none can, say so.
        cells = [design.matching(values) for values, _ in rivals]
        fits = [sign * level[mask].mean() if mask.any() else -np.inf for mask in cells]
        best = int(np.argmax(fits))
        alike = [r[0] for r, mask in zip(rivals, cells, strict=True) if (mask == cells[best]).all()]
        values = {axis: code for rival in alike for axis, code in rival.items()}
        covered = by_nearness[(rivals[best][1] & (changed | undecided))[by_nearness]]
        covered = covered[np.argsort(~changed[covered], kind="stable")]
        confounded = len(old_values) > 1 or len(alike) > 1
        pairs, old, new = covered + move.places.start, move.old[covered], move.new[covered]
        yield Hypothesis(sign, old_values, values, confounded, pairs, old, new)
        waiting[covered] = False


def _only_steps_back(cause: Hypothesis, other: Hypothesis, design: Design) -> bool:
    """Whether a speed-up only leaves the cells where a slowdown holds. The reverse is news."""
    named = [(axis, old) for axis, old in cause.old_values.items() if old != NULL]
    return (
        cause.sign < 0 < other.sign
        and any(other.values.get(axis) == old for axis, old in named)
        and bool(design.matching(other.values)[cause.old].all())
    )


def _joined(
    cause: Hypothesis, others: Sequence[Hypothesis], design: Design, level: Floats
) -> Hypothesis:
    """Where a condition is itself a change in the same direction, measure from before both."""
    own_size = cause.sign * (level[cause.new] - level[cause.old]).mean()
    for other in others:
        pushes_too = other.sign == cause.sign and cause.new[0] in other.new
        new_axes = other.old_values.keys() - cause.old_values.keys()
        if pushes_too and new_axes and all(axis in cause.values for axis in new_axes):
            old_values = {**other.old_values, **cause.old_values}
            rows = [design.row_with(row, old_values) for row in cause.old.tolist()]
            if rows[0] is None:
                continue
            exists = [row is not None for row in rows]
            joined = replace(
                cause,
                old_values=old_values,
                confounded=cause.confounded or other.confounded,
                pairs=cause.pairs[exists],
                old=np.array([row for row in rows if row is not None]),
                new=cause.new[exists],
            )
            # The other change may go the opposite way on its own, and would then hide this one.
            if cause.sign * (level[joined.new] - level[joined.old]).mean() > own_size / 2:
                cause = joined
    return cause


def _repeats(cause: Hypothesis, said: Hypothesis, design: Design) -> bool:
    """Of two causes that hold in the same cells: the same change, or one that only leads there.

    A build flag that is slower than its baseline is slower than the wheel that has no such flag.
    """
    leads_there = (design.codes[cause.old][:, list(said.old_values)] == NULL).all()
    return cause.old_values.items() <= said.old_values.items() or bool(leads_there)


def distinct(causes: Sequence[Hypothesis], design: Design, level: Floats) -> list[Hypothesis]:
    """Each said once. A slowdown is left out only where another names its change and its cells."""
    slower = [cause for cause in causes if cause.sign > 0]
    news = [c for c in causes if not any(_only_steps_back(c, other, design) for other in slower)]
    kept: dict[tuple[int, bytes], list[Hypothesis]] = {}
    for cause in sorted(news, key=lambda cause: (len(cause.values), not cause.confounded)):
        alike = kept.setdefault((cause.sign, design.matching(cause.values).tobytes()), [])
        if not any(_repeats(cause, said, design) for said in alike):
            alike.append(_joined(cause, news, design, level))
    return [cause for alike in kept.values() for cause in alike]


def separating_cells(cause: Hypothesis, design: Design) -> list[dict[int, int]]:
    """The old cell with one of the confounded axes changed, for each of them."""
    old, new = design.codes[cause.old[0]].tolist(), design.codes[cause.new[0]].tolist()
    found = []
    for axis in sorted(cause.values.keys() | cause.old_values.keys()):
        if old[axis] != new[axis]:
            start, value = old, new[axis]
        else:  # a condition: take it away from the new cell
            start, value = new, next(c for c in design.codes[:, axis].tolist() if c != new[axis])
        cell = {**dict(enumerate(start)), axis: value}
        if NULL not in (old[axis], new[axis]) and tuple(cell.values()) not in design.row_of:
            found.append(cell)
    return found

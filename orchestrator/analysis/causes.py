"""Pairs that changed -> the smallest causes that describe them, each once."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .design import NULL, Design, Move
from .series import Bools, Floats, Ints

_MOST_CONDITIONS = 3
_MOST_CAUSES_A_MOVE = 32


@dataclass(frozen=True, eq=False)
class Cause:
    sign: int
    old_values: dict[int, int]  # of the axes that changed
    values: dict[int, int]  # their new values, and the conditions
    confounded: bool
    old: Ints  # the pairs that show it, the one nearest the baseline first
    new: Ints
    reference: int  # the cell that new[0] is measured against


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
    design: Design, move: Move, sign: int, changed: Bools, unchanged: Bools, fitted: Floats
) -> Iterator[Cause]:
    """`changed` and `unchanged` are over the move's pairs. Those in neither decide nothing."""
    old_values = {axis: old for axis, old, _ in move.changes}
    new_values = {axis: new for axis, _, new in move.changes if new != NULL}
    new_codes = design.codes[move.new]
    context = np.where(new_codes == NULL, design.codes[move.old], new_codes)
    open_axes = [axis for axis in range(len(design.axes)) if axis not in old_values]
    by_nearness = np.argsort((context[:, open_axes] > 0).sum(axis=1), kind="stable")
    waiting = changed.copy()
    for _ in range(_MOST_CAUSES_A_MOVE):
        if not waiting.any():
            return
        seed = int(by_nearness[waiting[by_nearness]][0])
        rivals = [
            ({**new_values, **{axis: int(context[seed, axis]) for axis in axes}}, cover)
            for axes, cover in _conditions(context, seed, changed, unchanged, open_axes)
        ]
        # Cells outside any pair may still choose between rivals. If none can, say so.
        cells = [design.matching(values) for values, _ in rivals]
        fits = [sign * fitted[mask].mean() if mask.any() else -np.inf for mask in cells]
        best = int(np.argmax(fits))
        alike = [r[0] for r, mask in zip(rivals, cells, strict=True) if (mask == cells[best]).all()]
        values = {axis: code for rival in alike for axis, code in rival.items()}
        shown = by_nearness[(rivals[best][1] & changed)[by_nearness]]
        confounded = len(old_values) > 1 or len(alike) > 1
        old, new = move.old[shown], move.new[shown]
        yield Cause(sign, old_values, values, confounded, old, new, int(old[0]))
        waiting[shown] = False


def _undoes(cause: Cause, other: Cause, design: Design) -> bool:
    """Whether it only steps back out of the cells where `other` holds."""
    named = [(axis, old) for axis, old in cause.old_values.items() if old != NULL]
    return (
        other.sign != cause.sign
        and any(other.values.get(axis) == old for axis, old in named)
        and bool(design.matching(other.values)[cause.old].all())
    )


def _joined(cause: Cause, others: Sequence[Cause], design: Design) -> Cause:
    """Where a condition is itself a change in the same direction, measure from before both."""
    for other in others:
        pushes_too = other.sign == cause.sign and cause.new[0] in other.new
        new_axes = other.old_values.keys() - cause.old_values.keys()
        if pushes_too and new_axes and all(axis in cause.values for axis in new_axes):
            old_values = {**other.old_values, **cause.old_values}
            before = [
                old_values.get(a, c) for a, c in enumerate(design.codes[cause.reference].tolist())
            ]
            if (reference := design.row_of.get(tuple(before))) is not None:
                confounded = cause.confounded or other.confounded
                cause = replace(
                    cause, old_values=old_values, reference=reference, confounded=confounded
                )
    return cause


def distinct(causes: Sequence[Cause], design: Design) -> list[Cause]:
    """Without echoes. `causes` come in the order of their moves, so the baseline's are first."""
    forward = [c for c in causes if not any(_undoes(c, other, design) for other in causes)]
    kept: dict[tuple[int, bytes], Cause] = {}
    for cause in sorted(forward, key=lambda cause: (len(cause.values), not cause.confounded)):
        key = (cause.sign, design.matching(cause.values).tobytes())
        if key not in kept:
            kept[key] = _joined(cause, forward, design)
    return list(kept.values())


def separating_cells(cause: Cause, design: Design) -> list[dict[int, int]]:
    """The old cell with one of the confounded axes changed, for each of them."""
    old, new = design.codes[cause.reference].tolist(), design.codes[cause.new[0]].tolist()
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

"""Which cells compare: matched pairs, and the nearest pairs where there are none."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..model.axes import Axes
from .series import Bools, Floats, Ints

NULL = -1
MAX_ORDER = 4
_ALL_SUBSETS_UP_TO = 4  # values

Change = tuple[int, int, int]  # axis, old value, new value


@dataclass(frozen=True, eq=False)
class Move:
    """One change of value, and the pairs of cells that make it. Several at once are confounded."""

    changes: tuple[Change, ...]
    old: Ints
    new: Ints


def _value_sets(values: list[int]) -> list[tuple[int, ...]]:
    """The sets of values that an effect may be confined to: one, all but one, or from one on."""
    if len(values) <= _ALL_SUBSETS_UP_TO:
        return [s for size in range(1, len(values)) for s in itertools.combinations(values, size)]
    sets: list[tuple[int, ...]] = [(value,) for value in values]
    for i in range(len(values)):
        sets += [(*values[:i], *values[i + 1 :]), tuple(values[:i]), tuple(values[i:])]
    return [s for s in dict.fromkeys(sets) if 0 < len(s) < len(values)]


class Design:
    """Cells as rows of value numbers, where 0 is the baseline."""

    def __init__(self, cells: Sequence[Axes], values: Mapping[str, Sequence[str]]) -> None:
        self.axes = [axis for axis in values if len({cell[axis] for cell in cells}) > 1]
        self._values = [values[axis] for axis in self.axes]
        numbering = [{None: NULL, **{v: i for i, v in enumerate(each)}} for each in self._values]
        rows = [[numbering[a][cell[axis]] for a, axis in enumerate(self.axes)] for cell in cells]
        self.codes: Ints = np.array(rows, dtype=np.intp).reshape(len(cells), len(self.axes))
        self.row_of = {tuple(row): i for i, row in enumerate(rows)}

    def named(self, codes: Mapping[int, int]) -> dict[str, str | None]:
        return {
            self.axes[axis]: None if code == NULL else self._values[axis][code]
            for axis, code in sorted(codes.items())
        }

    def matching(self, conditions: Mapping[int, int]) -> Bools:
        return np.asarray(
            (self.codes[:, list(conditions)] == list(conditions.values())).all(axis=1)
        )

    def _matched_pairs(self, axis: int) -> Iterator[tuple[int, int]]:
        """Each cell against the earliest value of the axis that has a cell matching it."""
        rows = self.codes.tolist()
        by_nulls: dict[tuple[bool, ...], list[int]] = defaultdict(list)
        for i, row in enumerate(rows):
            if row[axis] != NULL:
                by_nulls[tuple(code == NULL for code in row)].append(i)
        partners: dict[int, list[int]] = defaultdict(list)
        for (nulls, news), (other_nulls, olds) in itertools.product(by_nulls.items(), repeat=2):
            held = [
                a
                for a in range(len(self.axes))
                if a != axis and not nulls[a] and not other_nulls[a]
            ]
            earliest: dict[tuple[int, ...], list[int]] = {}
            for old in sorted(olds, key=lambda i: rows[i][axis]):
                same = earliest.setdefault(tuple(rows[old][a] for a in held), [])
                if not same or rows[same[0]][axis] == rows[old][axis]:
                    same.append(old)
            for new in news:
                partners[new] += earliest.get(tuple(rows[new][a] for a in held), ())
        for new, olds in sorted(partners.items()):
            first = min(rows[old][axis] for old in olds)
            if first < rows[new][axis]:
                yield from ((old, new) for old in olds if rows[old][axis] == first)

    def _bridges(self, linked: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Join each group of matched cells to an earlier one, where the two are nearest."""
        group = np.arange(len(self.codes))
        ends = np.array(linked, dtype=np.intp).reshape(-1, 2)
        while (group[ends[:, 0]] != group[ends[:, 1]]).any():
            np.minimum.at(group, ends.ravel(), np.repeat(group[ends].min(axis=1), 2))
        for first in np.unique(group)[1:]:
            news, olds = np.flatnonzero(group == first), np.flatnonzero(group < first)
            new, old = self.codes[news][:, None], self.codes[olds][None]
            distance = ((new != old) & (new != NULL) & (old != NULL)).sum(axis=2)
            at_new, at_old = np.nonzero(distance == distance.min())
            nearest = group[olds[at_old]] == group[olds[at_old]].min()
            yield from zip(
                olds[at_old[nearest]].tolist(), news[at_new[nearest]].tolist(), strict=True
            )

    @cached_property
    def moves(self) -> list[Move]:
        rows = self.codes.tolist()
        pairs: dict[tuple[Change, ...], list[tuple[int, int]]] = defaultdict(list)
        for axis in range(len(self.axes)):
            for old, new in self._matched_pairs(axis):
                pairs[((axis, rows[old][axis], rows[new][axis]),)].append((old, new))
        matched = sorted(pairs)
        for old, new in self._bridges([pair for listed in pairs.values() for pair in listed]):
            both = enumerate(zip(rows[old], rows[new], strict=True))
            pairs[tuple((a, was, now) for a, (was, now) in both if was != now)].append((old, new))
        return [
            Move(changes, *np.array(pairs[changes]).T)
            for changes in dict.fromkeys([*matched, *pairs])
        ]

    @cached_property
    def conditions(self) -> tuple[Floats, Ints]:
        """Every "this axis has one of these values" as a row over the cells, and its axis."""
        masks, axes = [], []
        for axis, column in enumerate(self.codes.T):
            values, places = np.unique(column, return_inverse=True)
            for chosen in _value_sets(list(range(len(values)))):
                member = np.zeros(len(values))
                member[list(chosen)] = 1
                masks.append(member[places])
                axes.append(axis)
        return np.array(masks), np.array(axes, dtype=np.intp)

    @cached_property
    def shares(self) -> dict[int, float]:
        """The part of a series' error rate that one rule of each order gets. 0: a lone cell."""
        cells = len(self.codes)
        if cells == 2:
            return {1: 1.0}
        counts = np.array([1.0])
        for conditions in np.bincount(self.conditions[1]):
            counts = np.convolve(counts, [1, conditions])
        counts[1] /= 2  # a condition and its opposite are one split
        splits = math.pow(2, min(cells - 1, 60)) - 1
        rivals = {
            order: min(counts[order], splits) for order in range(1, min(MAX_ORDER + 1, len(counts)))
        }
        weights = {order: 2.0**-order for order in rivals}
        if len(self.axes) > 1:
            rivals[0], weights[0] = cells, 0.125
        return {order: weights[order] / sum(weights.values()) / rivals[order] for order in rivals}

"""Which cells compare: matched pairs, and the nearest pairs where there are none."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array

from ..model.axes import Axes, varying_in
from ..model.hosts import LOCAL
from ..stats.arrays import Bools, Ints
from ..stats.groups import groups_of
from ..stats.pairs import Pairs

NULL = -1

ValueChange = tuple[int, int, int]  # axis, old value, new value


@dataclass(frozen=True, eq=False)
class Move:
    """One change of value, and the pairs of cells that make it. Several at once are confounded."""

    changes: tuple[ValueChange, ...]
    old: Ints
    new: Ints
    places: slice  # among all the pairs of the design


class Design:
    """Cells as rows of value numbers, where 0 is the baseline."""

    def __init__(
        self, cells: Sequence[Axes], values: Mapping[str, Sequence[str]], along: str | None = None
    ) -> None:
        """With `along`, the other axes are only conditions, and are not compared themselves."""
        varying, self._along = varying_in(cells), along
        self.axes = [axis for axis in values if axis in varying]
        self._values = [values[axis] for axis in self.axes]
        numbering = [{None: NULL, **{v: i for i, v in enumerate(each)}} for each in self._values]
        rows = [[numbering[a][cell[axis]] for a, axis in enumerate(self.axes)] for cell in cells]
        self.codes: Ints = np.array(rows, dtype=np.intp).reshape(len(cells), len(self.axes))
        self.row_of = {tuple(row): i for i, row in enumerate(rows)}
        self.hosts = np.array([cell.get("host") or LOCAL for cell in cells])

    def named(self, codes: Mapping[int, int]) -> dict[str, str | None]:
        return {
            self.axes[axis]: None if code == NULL else self._values[axis][code]
            for axis, code in sorted(codes.items())
        }

    def ends_of(self, move: Move) -> tuple[dict[str, str | None], dict[str, str | None]]:
        """The old and the new values."""
        old = self.named({axis: was for axis, was, _ in move.changes})
        return old, self.named({axis: now for axis, _, now in move.changes})

    def row_with(self, row: int, codes: Mapping[int, int]) -> int | None:
        """The cell that is like this one but for some values, if there is one."""
        return self.row_of.get(
            tuple(codes.get(a, c) for a, c in enumerate(self.codes[row].tolist()))
        )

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
        cells, ends = len(self.codes), np.array(linked, dtype=np.intp).reshape(-1, 2)
        links = csr_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(cells, cells))
        _, group = csgraph.connected_components(links, directed=False)  # numbered as first met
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
        pairs: dict[tuple[ValueChange, ...], list[tuple[int, int]]] = defaultdict(list)
        for axis in (i for i, name in enumerate(self.axes) if self._along in (None, name)):
            for old, new in self._matched_pairs(axis):
                pairs[((axis, rows[old][axis], rows[new][axis]),)].append((old, new))
        matched = sorted(pairs)
        linked = [pair for listed in pairs.values() for pair in listed]
        for old, new in () if self._along else self._bridges(linked):
            both = enumerate(zip(rows[old], rows[new], strict=True))
            pairs[tuple((a, was, now) for a, (was, now) in both if was != now)].append((old, new))
        moves, start = [], 0
        for changes in dict.fromkeys([*matched, *pairs]):
            old, new = np.array(pairs[changes]).T
            moves.append(Move(changes, old, new, slice(start, start + len(old))))
            start += len(old)
        return moves

    def _claims(self, move: Move) -> Iterator[Ints]:
        places = np.arange(move.places.start, move.places.stop)
        yield places
        for column in self.codes[move.new].T:
            if len(values := np.unique(column)) > 1:
                yield from (places[column == value] for value in values)

    @cached_property
    def pairs(self) -> Pairs:
        """Those of every move, in the order of the moves."""
        old, new = (
            np.concatenate(ends) for ends in zip(*((m.old, m.new) for m in self.moves), strict=True)
        )
        groups = groups_of(self.codes) if len(self.codes) > 2 else None
        claims = [claim for move in self.moves for claim in self._claims(move)]
        return Pairs(old, new, self.hosts[old] != self.hosts[new], groups, claims)

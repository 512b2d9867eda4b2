"""Halves a chain of points down to the link that holds most of a change."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Generic

from ...model.answer import Quantity
from ...stats.contrast import Contrast
from .symptom import Point, ProbeSide, Symptom

_STRIDES = (0, 1, -3, 7, -15)  # from the middle, doubling, to get clear of a broken stretch
_BROKEN_TO_GIVE_UP = 10  # in one stretch, after which only its edges are looked for


class Narrower(Generic[Point]):
    def __init__(
        self,
        symptom: Symptom[Point],
        gaps: Mapping[Quantity, Contrast],
        is_ready: Callable[[Point], bool] = lambda _: False,
        tell: Callable[[Point, Quantity, ProbeSide, float | None, int], None] = lambda *_: None,
    ) -> None:
        """`is_ready` points need no build. `tell` hears of each probe, and of the links left."""
        self._symptom, self._gaps, self._is_ready, self._tell = symptom, gaps, is_ready, tell
        self.broken: set[tuple[Point, Quantity]] = set()
        self._tried: set[Point] = set()
        # From a probe to a later point.
        self.rises: dict[tuple[Point, Point, Quantity], Contrast] = {}
        self.low = self.high = 0  # where the latest narrowing stands

    def _next(self, chain: Sequence[Point], quantity: Quantity) -> int | None:
        inside = range(self.low + 1, self.high)
        broken = [i for i in inside if (chain[i], quantity) in self.broken]
        ready = [i for i in inside if chain[i] in self._tried or self._is_ready(chain[i])]
        if ready := sorted(set(ready) - set(broken)):
            return min(ready, key=lambda i: abs(2 * i - self.low - self.high))
        # A broken commit is often alone, so stay near the middle, in growing strides.
        middle = (self.low + self.high) // 2
        for at in (middle + offset for offset in _STRIDES):
            if at in inside and at not in broken:
                return at
        edges = [self.low, *broken, self.high]
        stretches = list(itertools.pairwise(edges))
        if len(broken) >= _BROKEN_TO_GIVE_UP:
            stretches = [stretches[0], stretches[-1]]
        start, end = max(stretches, key=lambda stretch: stretch[1] - stretch[0])
        return (start + end) // 2 if end - start > 1 else None

    def _note_rise(self, probe: Point, high: Point, quantity: Quantity, rise: Contrast) -> None:
        beyond = [(b, on) for (a, b, q), on in self.rises.items() if (a, q) == (high, quantity)]
        self.rises |= {(probe, later, quantity): rise + on for later, on in beyond}
        self.rises[probe, high, quantity] = rise

    def narrow(
        self, chain: Sequence[Point], quantity: Quantity, sign: float, level: float = 0.0
    ) -> tuple[int, int]:
        """The places of the two ends of the link. `level` is the log cost of the chain's start."""
        self.low, self.high = 0, len(chain) - 1
        gap = gap if (gap := self._gaps[quantity]).size * sign > 0 else -gap
        while (at := self._next(chain, quantity)) is not None:
            ends = chain[self.low], chain[self.high]
            side, rise, rest = self._symptom.place(chain[at], ends, quantity, gap)
            self._tried.add(chain[at])
            if rest:
                self._note_rise(chain[at], ends[1], quantity, rest)
            ratio = None if rise is None else math.exp(level + rise)
            if side == "broken":
                self.broken.add((chain[at], quantity))
            elif side == "good":
                self.low, level = at, level + (rise or 0)
            elif side == "bad":
                self.high = at
            self._tell(chain[at], quantity, side, ratio, self.high - self.low)
            if side == "unsure":
                break
        return self.low, self.high

    def is_one_link(self, chain: Sequence[Point], low: int, high: int, quantity: Quantity) -> bool:
        """Whether nothing between the two is worth trying."""
        broken = [(point, quantity) in self.broken for point in chain[low + 1 : high]]
        return all(broken) or (sum(broken) >= _BROKEN_TO_GIVE_UP and broken[0] and broken[-1])

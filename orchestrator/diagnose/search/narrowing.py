"""Halves a chain of points down to the link that holds most of a change.

Each probe is measured between fresh runs of the two points that enclose it. That also measures
their gap again, so an earlier wrong turn shows as a gap that has gone.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Generic, Literal

import numpy as np

from ...model.answer import Quantity
from ...model.run import Options
from ...stats.contrast import Contrast
from .experiment import ROUNDS_A_LOOK, Experiment, Measure, Point

ProbeSide = Literal["good", "bad", "broken", "unsure"]

# These levels only steer. A wrong turn costs time, and the answer is measured afresh.
_FIRST_ROUNDS = 3
_SURE, _LEANING = 0.01, 0.05
# In the noise of one round: a gap that one round can tell the sides of, and a difference in it.
_PLAIN_GAP, _PLAIN_DIFFERENCE = 10, 3
_PLAIN_EVIDENCE = 10  # for odds of about 1,000 to 1
_STRIDES = (0, 1, -3, 7, -15)  # from the middle, doubling, to get clear of a broken stretch
_BROKEN_TO_GIVE_UP = 10  # in one stretch, after which only its edges are looked for


class Narrower(Generic[Point]):
    def __init__(
        self,
        measure: Measure[Point],
        options: Options,
        is_ready: Callable[[Point], bool] = lambda _: False,
        tell: Callable[[Point, Quantity, ProbeSide, float | None, int], None] = lambda *_: None,
    ) -> None:
        """`is_ready` points need no build. `tell` hears of each probe, and of the links left."""
        self._measure, self._options, self._is_ready, self._tell = measure, options, is_ready, tell
        self.broken: set[tuple[Point, Quantity]] = set()
        self._tried: set[Point] = set()
        self.gaps: Mapping[Quantity, Contrast] = {}  # between the search's two ends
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

    def _side_by_known_noise(
        self, experiment: Experiment[Point], quantity: Quantity, sign: float
    ) -> tuple[ProbeSide, float] | None:
        """In one or two rounds, by the noise that the ends showed, unless one is an outlier."""
        if not (gap := self.gaps.get(quantity)) or self._options.rounds:
            return None
        one_round = replace(gap, error=gap.error * np.sqrt(gap.rounds))
        noise, steps = float(one_round.margin(_LEANING)) / 2, list[tuple[float, float]]()
        slack = _PLAIN_DIFFERENCE * noise
        while abs(gap.size) > slack and len(steps) < 2 and experiment.more([quantity], 1):
            if len(costs := list(filter(None, experiment.latest_costs(quantity)))) < 3:
                return None
            probe, low, high = (sign * math.log(cost) for cost in costs)
            steps.append((probe - low, high - probe))
            if min(steps[-1]) < -slack or high - low > abs(gap.size) + slack:
                return None
            before, after = np.mean(steps, axis=0).tolist()
            if len(steps) == 1:  # a probe that is like neither end may be an outlier
                is_plain = before + after > _PLAIN_GAP * noise and min(before, after) < slack
            else:  # by Wald's test between the two ends
                evidence = 2 * abs(before - after) * (before + after) / noise**2
                is_plain = len({b > a for b, a in steps}) == 1 and evidence > _PLAIN_EVIDENCE
            if is_plain and before + after > experiment.threshold:
                error = one_round.error / math.sqrt(len(steps))
                rise = replace(one_round, estimate=np.asarray(sign * after), error=error)
                self._note_rise(experiment.points[0], experiment.points[2], quantity, rise)
                return "bad" if before > after else "good", sign * before
        return None

    def _side(
        self, low: Point, probe: Point, high: Point, quantity: Quantity, sign: float
    ) -> tuple[ProbeSide, float]:
        """Which end the probe is like, and how far it is from the lower."""
        experiment = Experiment(self._measure, [probe, low, high], self._options)
        if plain := self._side_by_known_noise(experiment, quantity, sign):
            return plain
        rounds = _FIRST_ROUNDS - experiment.rounds
        while experiment.more([quantity], rounds):
            if not experiment.has(quantity, probe):
                return "broken", 0.0
            if not experiment.has(quantity, low, high):
                return "unsure", 0.0
            before, after = (
                experiment.between(quantity, low, probe),
                experiment.between(quantity, probe, high),
            )
            self._note_rise(probe, high, quantity, after)
            lean = experiment.contrast(quantity, {probe: 2 * sign, low: -sign, high: -sign})
            whole = experiment.between(quantity, low, high)
            if sign * whole.size + whole.margin(_LEANING) < experiment.threshold:
                return "unsure", before.size
            if lean.shows(_SURE) or (before.shows(_LEANING) and after.shows(_LEANING)):
                break
            rounds = ROUNDS_A_LOOK
        else:
            if sign * whole.size < experiment.threshold:
                return "unsure", before.size
        return "bad" if lean.size > 0 else "good", before.size

    def narrow(
        self, chain: Sequence[Point], quantity: Quantity, sign: float, level: float = 0.0
    ) -> tuple[int, int]:
        """The places of the two ends of the link. `level` is the log cost of the chain's start."""
        self.low, self.high = 0, len(chain) - 1
        while (at := self._next(chain, quantity)) is not None:
            side, rise = self._side(chain[self.low], chain[at], chain[self.high], quantity, sign)
            self._tried.add(chain[at])
            ratio = None if side == "broken" else math.exp(level + rise)
            if side == "broken":
                self.broken.add((chain[at], quantity))
            elif side == "good":
                self.low, level = at, level + rise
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

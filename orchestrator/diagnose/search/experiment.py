"""Fresh rounds of a few points side by side, and what they show."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from ...model.answer import Change, Gap, Quantity
from ...model.findings import PairState
from ...model.metrics import METRICS
from ...model.run import FIRST_LOOK, Options
from ...stats.budget import Budget, Decision
from ...stats.contrast import Contrast
from ...stats.fit import Fit, fit_levels
from ...stats.pairs import FIRST_GIVING_UP, STATES
from ...stats.rates import CONFIDENCE

Point = TypeVar("Point", bound=Hashable)
# Takes points, quantities and a number of rounds, and returns each round's costs. What failed has
# no cost, and nothing at all is measured where the first point can't be built.
Measure = Callable[
    [Sequence[Point], Sequence[Quantity], int], Sequence[Mapping[tuple[Point, Quantity], float]]
]

ROUNDS_A_LOOK = 2  # one more round seldom decides what the last did not
_MINOR = 2.5  # times a margin. A smaller difference is waited for only so many rounds
_ROUNDS_FOR_THE_MINOR = 8
_FAINT = 0.2  # a difference that doesn't show even at this level isn't worth waiting for


class OutOfTime(Exception):
    """Raised by measure(). A search then answers with what it has."""


def rounding_key(quantity: Quantity) -> Quantity:
    """Beside a printed cost, measure() gives its rounding under this key."""
    return Quantity(quantity.benchmark, f"rounding of {quantity.metric}")


def change_of(contrast: Contrast, quantity: Quantity) -> Change:
    return Change(*quantity, contrast.ratio, contrast.interval(1 - CONFIDENCE))


def at_most(contrast: Contrast) -> float:
    """The largest size that its interval allows."""
    return float(abs(contrast.size) + contrast.margin(1 - CONFIDENCE))


class Experiment(Generic[Point]):
    def __init__(self, measure: Measure[Point], points: Sequence[Point], options: Options) -> None:
        self._measure, self._options, self._budget = measure, options, Budget.of(options)
        self.points = list(dict.fromkeys(points))
        self.threshold = math.log1p(options.threshold)
        self.rounds = 0
        self._costs: list[Mapping[tuple[Point, Quantity], float]] = []
        self._fits: dict[Quantity, Fit] = {}
        self._dropped: set[Point] = set()
        self._sat_out = Counter[Point]()  # rounds

    def drop(self, point: Point) -> None:
        """It takes no part in later rounds, and what is known of it stands."""
        self._dropped.add(point)

    def more(
        self, quantities: Sequence[Quantity], rounds: int, resting: Collection[Point] = ()
    ) -> bool:
        """Whether any rounds were left to spend."""
        left = self._budget.last_round - self.rounds
        rounds = left if self._options.rounds else min(rounds, left)
        if rounds <= 0:
            return False
        points = [point for point in self.points if point not in {*self._dropped, *resting}]
        self._sat_out.update(dict.fromkeys(resting, rounds))
        self._costs += self._measure(points, quantities, rounds)
        self.rounds += rounds
        self._fits.clear()
        return True

    def latest_costs(self, quantity: Quantity) -> list[float | None]:
        """Of each point, in the last round."""
        return [costs.get((p, quantity)) for costs in self._costs[-1:] for p in self.points]

    def _fit(self, quantity: Quantity) -> Fit:
        if quantity not in self._fits:
            rounds = self._costs or [{}]
            table = [[costs.get((p, quantity), np.nan) for costs in rounds] for p in self.points]
            key = rounding_key(quantity)
            rounding = [[costs.get((p, key), 0.0) for costs in rounds] for p in self.points]
            self._fits[quantity] = fit_levels(np.log([table]), np.array([rounding]))[0]
        return self._fits[quantity]

    def has(self, quantity: Quantity, *points: Point) -> bool:
        """A point that failed in half of the rounds or more counts as broken."""
        if not set(points) <= set(self.points):
            return False
        rounds = self._fit(quantity).rounds
        most = {p: 0 if p in self._dropped else rounds.max() - self._sat_out[p] for p in points}
        return all(rounds[self.points.index(p)] > max(most[p] // 2, 1) for p in points)

    def cost(self, quantity: Quantity, point: Point) -> float:
        return math.exp(self._fit(quantity).level[self.points.index(point)])

    def contrast(self, quantity: Quantity, weights: Mapping[Point, float]) -> Contrast:
        return self._fit(quantity).contrast(np.array([weights.get(p, 0.0) for p in self.points]))

    def between(self, quantity: Quantity, old: Point, new: Point) -> Contrast:
        if old == new:
            return Contrast(*map(np.asarray, (0.0, 0.0, math.inf, math.inf, 0.0)))
        return self.contrast(quantity, {old: -1, new: 1})

    def is_sure(self, contrast: Contrast) -> bool:
        """By the standard of a finding, which allows for every test and look of `settle`."""
        return bool(self._budget.is_change(contrast))

    def _budget_for(
        self, quantity: Quantity, old: Point, new: Point, within: float = 0.0
    ) -> Budget:
        cheaper = min(self.cost(quantity, old), self.cost(quantity, new))
        least = math.log1p(METRICS[quantity.metric].least_difference / cheaper)
        return replace(self._budget, threshold=max(self.threshold, least, within))

    def changed(self, quantity: Quantity, old: Point, new: Point) -> bool:
        return self.has(quantity, old, new) and bool(
            self._budget_for(quantity, old, new).is_change(self.between(quantity, old, new))
        )

    def _is_within(self, quantity: Quantity, old: Point, new: Point, within: float) -> bool:
        difference = self.between(quantity, old, new)
        wide, strict = (self._budget_for(quantity, old, new, margin) for margin in (within, 0.0))
        # One that is negligible but seems real is worth the rounds that would confirm it.
        seems_real = difference.shows(1 - CONFIDENCE, float(strict.threshold))
        return bool(wide.decide(difference) == Decision.SAME) and not seems_real

    def _is_worth_more(self, quantity: Quantity, old: Point, new: Point, within: float) -> bool:
        """Beside a change that is known, where `within` is a negligible part of that."""
        difference = self.between(quantity, old, new)
        most, minor = at_most(difference), _MINOR * within
        if self.rounds >= _ROUNDS_FOR_THE_MINOR:
            return difference.shows(_FAINT, minor if most < 2 * minor else within)
        return most > minor or difference.shows(_FAINT, max(within, self.threshold))

    def gap(self, quantity: Quantity, old: Point, new: Point) -> Gap:
        """The two costs and their ratio, sure or not."""
        contrast, budget = self.between(quantity, old, new), self._budget_for(quantity, old, new)
        state: PairState = STATES[int(budget.decide(contrast))]
        return Gap(
            **vars(change_of(contrast, quantity)),
            costs=(self.cost(quantity, old), self.cost(quantity, new)),
            state=state,
            no_slower=bool(budget.is_no_slower(contrast)),
        )

    def allow_for(self, tests: int) -> None:
        self._budget = Budget.of(self._options).part(1 / max(tests, 1))

    def settle(
        self, within: Mapping[Quantity, float], pairs: Sequence[tuple[Point, Point]]
    ) -> None:
        """Measure until each pair has changed, or is the same to within its quantity's margin."""
        self.allow_for(len(within) * len(pairs))
        waiting, rounds, resting = list(within), FIRST_LOOK, set[Point]()
        while waiting and self.more(waiting, rounds, resting):
            tests = [(g, *pair) for g in within for pair in pairs if self.has(g, *pair)]
            unchanged = [test for test in tests if not self.changed(*test)]
            unsettled = [test for test in unchanged if not self._is_within(*test, within[test[0]])]
            unsettled = [
                t for t in unsettled if not within[t[0]] or self._is_worth_more(*t, within[t[0]])
            ]
            # Once there is something to follow, mere noise is not worth waiting out.
            if self.rounds >= FIRST_GIVING_UP and len(unchanged) < len(tests):
                unsettled = [t for t in unsettled if self.between(*t).shows(_FAINT, self.threshold)]
            waiting, rounds = list(dict.fromkeys(test[0] for test in unsettled)), ROUNDS_A_LOOK
            resting = set(self.points).difference(*(test[1:] for test in unsettled))


@dataclass(frozen=True)
class Ends:
    """How a good point and a bad one differ."""

    measured: tuple[Gap, ...] = ()  # every quantity that both have
    # Those to follow: the slowdowns, the largest first, or with none the speed-ups.
    followed: dict[Quantity, Contrast] = field(default_factory=dict)


def compare_ends(
    measure: Measure[Point],
    good: Point,
    bad: Point,
    quantities: Sequence[Quantity],
    options: Options,
) -> Ends:
    experiment = Experiment(measure, [good, bad], options)
    experiment.settle(dict.fromkeys(quantities, 0.0), [(good, bad)])
    gaps = [
        experiment.gap(quantity, good, bad)
        for quantity in quantities
        if experiment.has(quantity, good, bad)
    ]
    gaps.sort(key=lambda gap: -abs(math.log(gap.ratio)))
    slower, faster = (
        [gap.quantity for gap in gaps if gap.state == s] for s in ("slower", "faster")
    )
    return Ends(tuple(gaps), {g: experiment.between(g, good, bad) for g in slower or faster})

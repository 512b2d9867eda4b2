"""A symptom that is a figure, such as a time: fresh rounds of a few points side by side."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from ...model.answer import Gap, Quantity
from ...model.findings import PairState
from ...model.metrics import METRICS
from ...model.run import FIRST_LOOK, Options
from ...stats import split
from ...stats.arrays import Floats
from ...stats.budget import Budget, Decision
from ...stats.contrast import Contrast
from ...stats.fit import Fit, fit_levels
from ...stats.pairs import FIRST_GIVING_UP, STATES
from ...stats.rates import CONFIDENCE
from .symptom import Experiment, Placed, Point

# Takes points, quantities and a number of rounds, and returns each round's costs. What failed has
# no cost, and nothing at all is measured where the first point can't be built.
Measure = Callable[
    [Sequence[Point], Sequence[Quantity], int], Sequence[Mapping[tuple[Point, Quantity], float]]
]

ROUNDS_A_LOOK = 2  # one more round seldom decides what the last did not
_MINOR = 2.5  # times a margin. A smaller difference is waited for only so many rounds
_ROUNDS_FOR_THE_MINOR = 8
_FAINT = 0.2  # a difference that doesn't show even at this level isn't worth waiting for
# These levels only steer. A wrong turn costs time, and the answer is measured afresh.
_FIRST_ROUNDS = 3
_SURE, _LEANING = 0.01, 0.05
# In the noise of one round: a gap that one round can tell the sides of, and a difference in it.
_PLAIN_GAP, _PLAIN_DIFFERENCE = 10, 3
_PLAIN_EVIDENCE = 10  # for odds of about 1,000 to 1


def rounding_key(quantity: Quantity) -> Quantity:
    """Beside a printed cost, measure() gives its rounding under this key."""
    return Quantity(quantity.benchmark, f"rounding of {quantity.metric}")


class CostExperiment(Experiment[Point]):
    def __init__(self, measure: Measure[Point], points: Sequence[Point], options: Options) -> None:
        self._measure, self._options, self._budget = measure, options, Budget.of(options)
        self.points = list(dict.fromkeys(points))
        self.threshold = math.log1p(options.threshold)
        self.rounds = 0
        self._costs: list[Mapping[tuple[Point, Quantity], float]] = []
        self._fits: dict[Quantity, Fit] = {}
        self._dropped: set[Point] = set()
        self._sat_out = Counter[Point]()  # rounds
        self._is_plain: Callable[[Contrast], bool] | None = None  # while the noise is pooled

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
        self._is_plain = None
        points = [point for point in self.points if point not in {*self._dropped, *resting}]
        self._sat_out.update(dict.fromkeys(resting, rounds))
        self._costs += self._measure(points, quantities, rounds)
        self.rounds += rounds
        self._fits.clear()
        return True

    def look_again(self, quantities: Sequence[Quantity]) -> bool:
        return self.more(quantities, ROUNDS_A_LOOK)

    def latest_costs(self, quantity: Quantity) -> list[float | None]:
        """Of each point, in the last round."""
        return [costs.get((p, quantity)) for costs in self._costs[-1:] for p in self.points]

    def _table(self, quantity: Quantity, missing: float = np.nan) -> Floats:
        rounds = self._costs or [{}]
        return np.array([[own.get((p, quantity), missing) for own in rounds] for p in self.points])

    def _fit(self, quantity: Quantity) -> Fit:
        if quantity not in self._fits:
            table, rounding = self._table(quantity), self._table(rounding_key(quantity), 0.0)
            self._fits[quantity] = fit_levels(np.log([table]), np.array([rounding]))[0]
        return self._fits[quantity]

    def splits(
        self, quantity: Quantity, slow: Collection[Point], beside: Sequence[Quantity] = ()
    ) -> bool:
        """Those `beside` it are measured in the same rounds, and decide nothing."""
        is_slow, rounds = np.array([point in slow for point in self.points]), split.FIRST_ROUND
        while self.rounds < split.LAST_ROUND and self.more([quantity, *beside], rounds):
            logs, rounds = np.log(self._table(quantity)), 1
            if logs.shape[1] < split.FIRST_ROUND or np.isnan(logs).any():
                return False
            rounding, least = (
                self._fit(quantity).rounding,
                METRICS[quantity.metric].least_difference,
            )
            threshold = max(self.threshold, math.log1p(least / math.exp(logs.min())))
            if (holds := split.holds(logs, is_slow, rounding, threshold)) is not None:
                half = split.gap_of(logs, is_slow, rounding).size / 2
                break
        else:
            return False
        self._is_plain = (lambda contrast: abs(contrast.size) > half) if holds else None
        return holds

    def pool(self, tests: int) -> None:
        """Until the next round: judge by the noise of all points, as so many tests named ahead."""
        if split.FIRST_ROUND <= self.rounds <= split.LAST_ROUND:
            self._is_plain = lambda contrast: contrast.shows(split.ALPHA / tests, self.threshold)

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
        fit, own = self._fit(quantity), np.array([weights.get(p, 0.0) for p in self.points])
        whole = np.isfinite(table := self._table(quantity)).all(axis=1)
        if self._is_plain and whole.sum() > 1 and not own[~whole].any():
            return split.pooled_contrast(np.log(table[whole]), own[whole], fit.rounding[whole])
        return fit.contrast(own)

    def is_sure(self, contrast: Contrast) -> bool:
        return bool((self._is_plain or self._budget.is_change)(contrast))

    def _budget_for(
        self, quantity: Quantity, old: Point, new: Point, within: float = 0.0
    ) -> Budget:
        cheaper = min(self.cost(quantity, old), self.cost(quantity, new))
        least = math.log1p(METRICS[quantity.metric].least_difference / cheaper)
        return replace(self._budget, threshold=max(self.threshold, least, within))

    def _is_within(self, quantity: Quantity, old: Point, new: Point, within: float) -> bool:
        difference = self.between(quantity, old, new)
        wide, strict = (self._budget_for(quantity, old, new, margin) for margin in (within, 0.0))
        # One that is negligible but seems real is worth the rounds that would confirm it.
        seems_real = difference.shows(1 - CONFIDENCE, float(strict.threshold))
        return bool(wide.decide(difference) == Decision.SAME) and not seems_real

    def _is_worth_more(self, quantity: Quantity, old: Point, new: Point, within: float) -> bool:
        """Beside a change that is known, where `within` is a negligible part of that."""
        difference = self.between(quantity, old, new)
        most, minor = difference.at_most(1 - CONFIDENCE), _MINOR * within
        if self.rounds >= _ROUNDS_FOR_THE_MINOR:
            return difference.shows(_FAINT, minor if most < 2 * minor else within)
        return most > minor or difference.shows(_FAINT, max(within, self.threshold))

    def gap(self, quantity: Quantity, old: Point, new: Point) -> Gap:
        contrast, budget = self.between(quantity, old, new), self._budget_for(quantity, old, new)
        state: PairState = STATES[int(budget.decide(contrast))]
        if self._is_plain and self.is_sure(contrast):
            state = "slower" if contrast.size > 0 else "faster"
        return Gap(
            *quantity,
            contrast.ratio,
            contrast.interval(1 - CONFIDENCE),
            costs=(self.cost(quantity, old), self.cost(quantity, new)),
            state=state,
            no_slower=bool(budget.is_no_slower(contrast)),
        )

    def allow_for(self, tests: int) -> None:
        self._budget = Budget.of(self._options).part(1 / max(tests, 1))

    def settle(
        self, within: Mapping[Quantity, float], pairs: Sequence[tuple[Point, Point]]
    ) -> None:
        self.allow_for(len(within) * len(pairs))
        waiting, rounds, resting = list(within), FIRST_LOOK - self.rounds, set[Point]()
        while waiting and (rounds <= 0 or self.more(waiting, rounds, resting)):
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
class Costs(Generic[Point]):
    measure: Measure[Point]
    options: Options

    def experiment(self, points: Sequence[Point]) -> CostExperiment[Point]:
        return CostExperiment(self.measure, points, self.options)

    def _by_known_noise(
        self, experiment: CostExperiment[Point], quantity: Quantity, gap: Contrast
    ) -> Placed | None:
        """In one or two rounds, by the noise that the ends showed, unless one is an outlier."""
        one_round, sign = replace(gap, error=gap.error * np.sqrt(gap.rounds)), np.sign(gap.size)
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
                rest = replace(one_round, estimate=np.asarray(sign * after), error=error)
                return Placed("bad" if before > after else "good", float(sign * before), rest)
        return None

    def place(
        self, probe: Point, ends: tuple[Point, Point], quantity: Quantity, gap: Contrast
    ) -> Placed:
        """Between fresh runs of both ends, so that an earlier wrong turn shows as a lost gap."""
        (low, high), sign = ends, math.copysign(1, gap.size)
        experiment = self.experiment([probe, low, high])
        if not self.options.rounds and (plain := self._by_known_noise(experiment, quantity, gap)):
            return plain
        rounds, placed = _FIRST_ROUNDS - experiment.rounds, Placed("unsure")
        while experiment.more([quantity], rounds):
            if not experiment.has(quantity, probe):
                return Placed("broken")
            if not experiment.has(quantity, low, high):
                return Placed("unsure")
            before, after, whole = (
                experiment.between(quantity, *pair) for pair in ((low, probe), (probe, high), ends)
            )
            lean = experiment.contrast(quantity, {probe: 2 * sign, low: -sign, high: -sign})
            placed = Placed("bad" if lean.size > 0 else "good", before.size, after)
            if sign * whole.size + whole.margin(_LEANING) < experiment.threshold:
                return placed._replace(side="unsure")
            if lean.shows(_SURE) or (before.shows(_LEANING) and after.shows(_LEANING)):
                return placed
            if sign * whole.size < experiment.threshold:
                placed = placed._replace(side="unsure")
            rounds = ROUNDS_A_LOOK
        return placed

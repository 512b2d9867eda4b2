"""Fresh rounds of a few points side by side, and what they show."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ..analysis.levels import Levels, critical, estimate_levels
from ..model.answer import Change, Gauge
from ..model.findings import CONFIDENCE, ERROR_RATE
from ..model.run import FIRST_LOOK, Options

Point = TypeVar("Point", bound=Hashable)
# Takes points, gauges and a number of rounds, and returns each round's costs. What failed has no
# cost, and nothing at all is measured where the first point can't be built.
Measure = Callable[
    [Sequence[Point], Sequence[Gauge], int], Sequence[Mapping[tuple[Point, Gauge], float]]
]

ROUNDS_A_LOOK = 2
LEANING = 0.05
_FIRST_GIVING_UP = 6  # rounds
_FAINT = 0.2


class OutOfTime(Exception):
    """Raised by measure(). A search then answers with what it has."""


@dataclass(frozen=True)
class Difference:
    """In logs, so that it is a ratio."""

    estimate: float
    error: float
    degrees: float

    def margin(self, alpha: float) -> float:
        return self.error * critical(self.degrees, alpha)

    def shows(self, alpha: float, least: float = 0.0) -> bool:
        return abs(self.estimate) > max(self.margin(alpha), least)

    def change(self, gauge: Gauge) -> Change:
        margin = min(self.margin(1 - CONFIDENCE), 50)
        interval = math.exp(self.estimate - margin), math.exp(self.estimate + margin)
        return Change(*gauge, math.exp(self.estimate), interval)


class Survey(Generic[Point]):
    def __init__(self, measure: Measure[Point], points: Sequence[Point], options: Options) -> None:
        self._measure, self._options = measure, options
        self.points = list(dict.fromkeys(points))
        self.threshold = math.log1p(options.threshold)
        self.rounds = 0
        self._costs: list[Mapping[tuple[Point, Gauge], float]] = []
        self._fits: dict[Gauge, tuple[list[Point], Levels | None]] = {}
        self._alpha = ERROR_RATE

    def more(self, gauges: Sequence[Gauge], rounds: int) -> bool:
        """Whether any rounds were left to spend."""
        exact = self._options.rounds
        rounds = (
            exact - self.rounds if exact else min(rounds, self._options.max_rounds - self.rounds)
        )
        if rounds <= 0:
            return False
        self._costs += self._measure(self.points, gauges, rounds)
        self.rounds += rounds
        self._fits.clear()
        return True

    def _fit(self, gauge: Gauge) -> tuple[list[Point], Levels | None]:
        if gauge not in self._fits:
            table = [[costs.get((p, gauge), np.nan) for costs in self._costs] for p in self.points]
            logs = np.log(np.array(table, dtype=float))
            logs = logs[:, np.isfinite(logs).sum(axis=0) > 1]
            usable = np.isfinite(logs).sum(axis=1) > max(logs.shape[1] // 2, 1)
            logs = logs[usable][:, np.isfinite(logs[usable]).sum(axis=0) > 1]
            points = [p for p, kept in zip(self.points, usable, strict=True) if kept]
            self._fits[gauge] = (points, estimate_levels(logs)) if len(points) > 1 else ([], None)
        return self._fits[gauge]

    def has(self, gauge: Gauge, *points: Point) -> bool:
        return all(point in self._fit(gauge)[0] for point in points)

    def contrast(self, gauge: Gauge, weights: Mapping[Point, float]) -> Difference:
        points, levels = self._fit(gauge)
        assert levels
        vector = np.array([weights.get(point, 0.0) for point in points], dtype=float)
        if not vector.any():
            return Difference(0.0, 0.0, math.inf)
        return Difference(float(vector @ levels.level), *levels.uncertainty(vector))

    def between(self, gauge: Gauge, old: Point, new: Point) -> Difference:
        return self.contrast(gauge, {old: -1, new: 1} if old != new else {})

    def is_sure(self, difference: Difference) -> bool:
        """By the standard of a finding, which allows for every test and look of `settle`."""
        return difference.shows(self._alpha, self.threshold)

    def changed(self, gauge: Gauge, old: Point, new: Point) -> bool:
        return self.has(gauge, old, new) and self.is_sure(self.between(gauge, old, new))

    def is_same(self, gauge: Gauge, old: Point, new: Point, within: float = 0.0) -> bool:
        difference = self.between(gauge, old, new)
        bound = abs(difference.estimate) + difference.margin(LEANING)
        return bound <= max(self.threshold, within) and not difference.shows(
            LEANING, self.threshold
        )

    def settle(self, within: Mapping[Gauge, float], pairs: Sequence[tuple[Point, Point]]) -> None:
        """Measure until each pair has changed, or is the same to within its gauge's margin."""
        options = self._options
        looks = 1 if options.rounds else 1 + math.ceil(options.looks / ROUNDS_A_LOOK)
        self._alpha = ERROR_RATE / max(len(within) * len(pairs), 1) / looks
        waiting, rounds = list(within), FIRST_LOOK
        while waiting and self.more(waiting, rounds):
            tests = [(g, *pair) for g in within for pair in pairs if self.has(g, *pair)]
            unsettled = [
                test
                for test in tests
                if not self.changed(*test) and not self.is_same(*test, within[test[0]])
            ]
            # Once there is something to follow, mere noise is not worth waiting out.
            if self.rounds >= _FIRST_GIVING_UP and any(self.changed(*test) for test in tests):
                unsettled = [t for t in unsettled if self.between(*t).shows(_FAINT, self.threshold)]
            waiting, rounds = list(dict.fromkeys(test[0] for test in unsettled)), ROUNDS_A_LOOK


@dataclass(frozen=True)
class Ends:
    """How a good point and a bad one differ."""

    gaps: dict[Gauge, Difference]  # the slowdowns, largest first; with none, the speed-ups
    measured: bool
    same: bool


def compare_ends(
    measure: Measure[Point], good: Point, bad: Point, gauges: Sequence[Gauge], options: Options
) -> Ends:
    survey = Survey(measure, [good, bad], options)
    survey.settle(dict.fromkeys(gauges, 0.0), [(good, bad)])
    measured = [gauge for gauge in gauges if survey.has(gauge, good, bad)]
    gaps = {g: survey.between(g, good, bad) for g in measured if survey.changed(g, good, bad)}
    followed = [g for g in gaps if gaps[g].estimate > 0] or list(gaps)
    return Ends(
        {g: gaps[g] for g in sorted(followed, key=lambda g: -abs(gaps[g].estimate))},
        measured=bool(measured),
        same=bool(measured) and all(survey.is_same(g, good, bad) for g in measured),
    )

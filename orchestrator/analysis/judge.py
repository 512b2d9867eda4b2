"""One series -> its findings, and the state of each comparison."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..model.findings import DEVIATIONS_A_MAD, Comparison, Finding, State
from .causes import Cause, causes_of, distinct, separating_cells
from .design import Design, Move
from .levels import Levels, OutlierRate, critical
from .rules import Search
from .series import Bools, Floats, Ints, Series

MIN_ROUNDS = 3
_CLEARING = 0.05
_CONFIRMING = 0.01
# Below these, a change in a cold metric is of no use to anyone, whatever its ratio.
LEAST_DIFFERENCE = {"time": 0.0, "first_call": 1e-3, "startup": 0.02, "memory": 1 << 20}
_MOST_ROUNDS_ADVISED = 100
_LUCK = 0.8  # the noise may be this much lower than it has looked so far


@dataclass(frozen=True)
class Standard:
    threshold: float  # as a log ratio
    alpha: float  # the error rate that this series may spend at one look
    interval_alpha: float
    max_rounds: int


class Judge:
    def __init__(
        self,
        series: Series,
        design: Design,
        levels: Levels,
        standard: Standard,
        outliers: OutlierRate,
        is_inert: Callable[[Move], bool],
    ) -> None:
        self._series, self._design, self._levels, self._standard = series, design, levels, standard
        self._is_inert, self._outliers = cache(is_inert), outliers
        self._model, self._suspected = Search(
            design, levels, standard.alpha, standard.threshold / 3
        ).fit()
        rules = list(zip(self._model.rules, self._model.coefficients, strict=False))
        self._could_be_luck = np.array(
            [
                outliers.chance(levels, rule.mask ^ (size < 0), abs(size))
                > standard.alpha * rule.share
                for rule, size in rules
            ],
            dtype=bool,
        )
        _, self._group = np.unique(self._model.columns, axis=0, return_inverse=True)
        self._margins: dict[tuple[int, int, float], float] = {}
        self._profiled = np.isin(np.arange(len(series.cells)), list(series.profiled))
        causes = distinct([c for move in design.moves for c in self._causes_of(move)], design)
        self._causes = list(filter(self._stands, causes))

    def _shared_rounds(self, old: Ints, new: Ints) -> Ints:
        return np.asarray((self._levels.observed[old] & self._levels.observed[new]).sum(axis=1))

    def _margin(self, old: int, new: int, alpha: float | None = None) -> float:
        """Half the interval of the model's difference between two cells, allowing for all tests."""
        alpha = alpha or self._standard.alpha
        key = (int(self._group[old]), int(self._group[new]), alpha)
        if key not in self._margins:
            model = self._model
            difference = model.columns[new] - model.columns[old]
            crossed = np.flatnonzero(difference[: len(model.rules)])
            margin = math.inf
            if crossed.size and not self._could_be_luck[crossed].any():
                error, degrees = self._levels.uncertainty(difference @ model.solver)
                share = max(model.rules[i].share for i in crossed)
                margin = error * model.misfit * critical(degrees, alpha * share)
            self._margins[key] = margin
        return self._margins[key]

    def _pooled(self, old: Ints, new: Ints, weights: Floats) -> tuple[float, float, float]:
        """The mean difference over pairs, with no model: estimate, error and degrees of freedom."""
        cells, weights = len(self._levels.level), weights / weights.sum()
        contrast = (np.bincount(new, weights, cells) - np.bincount(old, weights, cells)).astype(
            float
        )
        return float(contrast @ self._levels.level), *self._levels.uncertainty(contrast)

    def _is_confirmed(self, cause: Cause) -> bool:
        """The matched pairs must show it by themselves, without the cells pooled beside them."""
        variance = self._levels.variance / self._levels.count
        weights = 1 / (variance[cause.old] + variance[cause.new])
        estimate, error, degrees = self._pooled(cause.old, cause.new, weights)
        return cause.sign * estimate > error * critical(degrees, _CONFIRMING)

    def _causes_of(self, move: Move) -> Iterator[Cause]:
        fitted, threshold = self._model.fitted, self._standard.threshold
        differences = fitted[move.new] - fitted[move.old]
        large = np.abs(differences) > threshold
        if not large.any() or self._is_inert(move):
            return
        usable = self._shared_rounds(move.old, move.new) >= MIN_ROUNDS
        usable &= ~(self._profiled[move.old] | self._profiled[move.new])
        costs = np.exp(fitted[move.new]) - np.exp(fitted[move.old])
        sure = usable & large & (np.abs(costs) >= LEAST_DIFFERENCE[self._series.metric])
        for i in np.flatnonzero(sure):
            sure[i] = abs(differences[i]) > self._margin(move.old[i], move.new[i])
        lucky = self._model.columns[:, np.flatnonzero(self._could_be_luck)]
        usable &= (lucky[move.old] == lucky[move.new]).all(axis=1)
        for sign in (1, -1):
            changed, unchanged = (
                sure & (sign * differences > 0),
                usable & (sign * differences < threshold / 2),
            )
            causes = causes_of(self._design, move, sign, changed, unchanged, fitted)
            yield from filter(self._is_confirmed, causes)

    def _stands(self, cause: Cause) -> bool:
        size = cause.sign * (self._model.fitted[cause.new[0]] - self._model.fitted[cause.reference])
        return bool(
            size > max(self._margin(cause.reference, cause.new[0]), self._standard.threshold)
        )

    def _finding(self, cause: Cause, ids: Sequence[str]) -> Finding:
        design, fitted, level = self._design, self._model.fitted, self._levels.level
        size = float(fitted[cause.new[0]] - fitted[cause.reference])
        margin = self._margin(cause.reference, cause.new[0], self._standard.interval_alpha)
        sizes = (
            fitted[cause.new] - fitted[cause.old] + (fitted[cause.old[0]] - fitted[cause.reference])
        )
        return Finding(
            benchmark=self._series.benchmark,
            metric=self._series.metric,
            ratio=math.exp(size),
            interval=(math.exp(size - margin), math.exp(size + margin)),
            cause={axis: str(value) for axis, value in design.named(cause.values).items()},
            old=design.named(cause.old_values),
            confounded=cause.confounded,
            ends=(ids[cause.reference], ids[cause.new[0]]),
            pairs=tuple(
                (ids[old], ids[new]) for old, new in zip(cause.old, cause.new, strict=True)
            ),
            pairs_agreeing=int((cause.sign * (level[cause.new] - level[cause.old]) > 0).sum()),
            ratios=(math.exp(sizes.min()), math.exp(sizes.max())),
            separating=tuple(map(design.named, separating_cells(cause, design)))
            if cause.confounded
            else (),
        )

    def findings(self, ids: Sequence[str]) -> list[Finding]:
        """`ids` names the series' rows."""
        return [self._finding(cause, ids) for cause in self._causes]

    def _largest_hint(self, old: Ints, new: Ints) -> float:
        """The most that the model, or the next rule it suspects, puts between any of the pairs."""
        fitted = (self._suspected or self._model).fitted
        return float(np.abs(fitted[new] - fitted[old]).max())

    def _outlook(self, old: Ints, new: Ints, rounds: int) -> tuple[int | None, bool]:
        """The rounds that would settle it as things stand, and whether those left still might."""
        threshold, alpha = self._standard.threshold, self._standard.alpha * self._design.shares[1]
        estimate, error, degrees = self._pooled(old, new, np.ones(len(old)))

        def settles(total: int, size: float, error: float) -> bool:
            error *= math.sqrt(rounds / total)
            more = degrees + (total - rounds) * max(1.0, degrees / rounds)
            if size > threshold:
                return size > error * critical(more, alpha)
            return size + error * critical(more, _CLEARING) <= threshold

        size, last = abs(estimate), max(self._standard.max_rounds, rounds)
        totals = sorted({math.ceil(rounds * 1.25**step) for step in range(1, 30)})
        totals = [total for total in totals if total <= _MOST_ROUNDS_ADVISED]
        needed = next((total for total in totals if settles(total, size, error)), None)

        # Hope generously: the estimate may be off by its error, and outliers may yet be set aside.
        hopes = [(max(size - error, 0), error), (size + error, error)]
        differences = self._series.logs[new] - self._series.logs[old]
        differences = differences[np.isfinite(differences)]
        middle = float(np.median(differences))
        spread = DEVIATIONS_A_MAD * float(np.median(np.abs(differences - middle)))
        typical, calm_error = abs(middle), min(error, spread / math.sqrt(len(differences)))
        if typical > threshold or self._outliers.are_rare:
            hopes += [(typical, calm_error), (typical + calm_error, calm_error)]
        return needed, any(settles(last, size, _LUCK * error) for size, error in hopes)

    def _comparison(self, move: Move, involved: Bools, ids: Sequence[str]) -> Comparison | None:
        shared = self._shared_rounds(move.old, move.new)
        if not shared.any():
            return None
        old, new, rounds = (
            move.old[shared > 0],
            move.new[shared > 0],
            int(np.median(shared[shared > 0])),
        )
        estimate, error, degrees = self._pooled(old, new, np.ones(len(old)))
        margin = error * critical(degrees, _CLEARING) if rounds >= MIN_ROUNDS else math.inf
        bound = abs(estimate) + margin
        hint, threshold = self._largest_hint(old, new), self._standard.threshold
        state: State = "unclear"
        why, needed, hopeful = None, None, True
        if self._is_inert(move):
            state = "inert"
        elif (involved[:, old] != involved[:, new]).any():
            state = "changed"
        elif self._profiled[old].any() or self._profiled[new].any():
            why, hopeful, bound = "profiler", False, math.inf
        elif not math.isfinite(bound):
            why = "rounds"
        elif max(bound, hint) <= threshold:
            state = "same"
        elif hint > max(threshold, abs(estimate) + error):  # some pairs stand out from the mean
            why, bound = "noise", hint + bound - abs(estimate)
        else:
            why = "noise"
            needed, hopeful = self._outlook(old, new, rounds)
        return Comparison(
            benchmark=self._series.benchmark,
            metric=self._series.metric,
            old=self._design.named({axis: was for axis, was, _ in move.changes}),
            new=self._design.named({axis: now for axis, _, now in move.changes}),
            state=state,
            ratio=math.exp(estimate),
            pairs=len(old),
            rounds=rounds,
            ends=(ids[old[0]], ids[new[0]]),
            interval=(math.exp(estimate - margin), math.exp(estimate + margin))
            if margin < 10
            else None,
            ruled_out=math.expm1(bound) if state != "changed" and bound < 10 else None,
            why=why,
            rounds_needed=needed,
            hopeful=hopeful,
        )

    def comparisons(self, ids: Sequence[str]) -> list[Comparison]:
        involved = np.array(
            [self._design.matching(cause.values) for cause in self._causes], dtype=bool
        )
        involved = involved.reshape(len(self._causes), len(self._series.cells))
        return [
            found for move in self._design.moves if (found := self._comparison(move, involved, ids))
        ]

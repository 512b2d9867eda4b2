"""One series -> each cell's level and how well it is known, free of drift and of slow outliers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from .series import Bools, Floats, Ints

LEAST_VARIANCE = 0.0005**2  # no timing repeats better than this
_NOMINATE = 2.5  # robust deviations
_GROSS = 4.0
_CONFIRM = 0.999
_ROUNDS_AN_OUTLIER = 4  # with more than one in four, a cell is noisy, not unlucky
_UNLIKE = 4.0  # times the typical variance


@dataclass(frozen=True)
class Levels:
    level: Floats
    variance: Floats  # of one process, never below the typical cell's
    own_variance: Floats
    degrees: Floats  # of freedom, of each cell's own variance
    borrowed: Floats  # more of them, from cells whose noise is alike
    observed: Bools
    kept: Bools
    block: Ints  # cells of different blocks share no round, and don't compare
    excesses: Floats  # the sizes of gross slow outliers

    @property
    def count(self) -> Ints:
        return np.asarray(self.kept.sum(axis=1))

    def uncertainty(self, weights: Floats) -> tuple[float, float]:
        """The standard error of a weighted sum of levels, and its degrees of freedom."""
        used = np.flatnonzero(np.abs(weights) > 1e-9)
        parts = weights[used] ** 2 * self.variance[used] / self.kept[used].sum(axis=1)
        degrees = np.maximum(self.degrees[used] + self.borrowed[used], 1e-9)
        satterthwaite = parts.sum() ** 2 / (parts**2 / degrees).sum()
        return float(np.sqrt(parts.sum())), float(min(satterthwaite, self.degrees.sum()))


def critical(degrees: float, alpha: float) -> float:
    """Student's t for a two-sided level."""
    return float(-special.stdtrit(degrees, alpha / 2)) if degrees >= 0.99 else np.inf


def _row_medians(table: Floats) -> Floats:
    ordered, count = np.sort(table, axis=1), np.isfinite(table).sum(axis=1)  # NaN sorts last
    rows = np.arange(len(table))
    return np.asarray((ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2)


def _lower_median(values: Floats) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])


def _median_polish(logs: Floats) -> tuple[Floats, float]:
    """Residuals that outliers haven't pulled on, and one process's spread."""
    residuals = logs - _row_medians(logs)[:, None]
    for _ in range(2):
        residuals = residuals - _row_medians(residuals.T)[None, :]
        residuals = residuals - _row_medians(residuals)[:, None]
    # Differences between neighbours cancel both the cell and the round, with no fitting.
    crossed = np.abs(np.diff(np.diff(logs, axis=0), axis=1))
    crossed = crossed[np.isfinite(crossed)]
    spread = float(np.quantile(crossed, 0.35)) / (2 * 0.4538) if crossed.size else 0.0
    return residuals, max(spread, LEAST_VARIANCE**0.5)


def _two_way(logs: Floats, kept: Bools, trust: Floats) -> tuple[Floats, Floats]:
    """Weighted least squares for level + drift."""
    values, weights = np.where(kept, logs, 0.0), kept * trust[:, None]
    count, column_weight = kept.sum(axis=1), np.maximum(weights.sum(axis=0), 1e-300)
    drift = np.zeros(logs.shape[1])
    for _ in range(500):
        level = (values - kept * drift).sum(axis=1) / count
        before, drift = drift, (weights * (values - level[:, None])).sum(axis=0) / column_weight
        if np.abs(drift - before).max() < 1e-6:
            break
    return level, drift


@dataclass(frozen=True)
class _Fit:
    level: Floats
    own: Floats
    typical: float
    degrees: Floats


def _fit(logs: Floats, kept: Bools, observed: Bools) -> _Fit:
    count, trust = kept.sum(axis=1), np.ones(len(logs))
    for _ in range(3 if len(logs) > 2 else 1):
        level, drift = _two_way(logs, kept, trust)
        residuals = logs - level[:, None] - drift
        weights = kept * trust[:, None]
        freedom = (kept - weights / np.maximum(weights.sum(axis=0), 1e-300)).sum(axis=1) / count
        # Choosing what to set aside flatters the rest, so each costs one more degree.
        degrees = np.maximum(2 * count - observed.sum(axis=1) - 1, 0) * freedom
        squares = (np.where(kept, residuals, 0.0) ** 2).sum(axis=1)
        own = np.maximum(squares / np.maximum(degrees, 1e-9), LEAST_VARIANCE)
        known = degrees > 0
        typical = _lower_median(own[known]) if known.any() else LEAST_VARIANCE
        trust = 1 / np.maximum(own, typical)
    return _Fit(level, own, typical, degrees)


def _without(observed: Bools, outliers: Bools) -> Bools:
    kept = observed & ~outliers
    kept = kept & (kept.sum(axis=0) > 1)
    return np.asarray(kept) if kept.any(axis=1).all() else observed


def _shared_degrees(fit: _Fit, observed: Bools) -> Floats:
    """Noise may be taken to be alike only with enough rounds to notice where it isn't."""
    most = 3.0 * np.maximum(observed.sum(axis=1) - 3, 0) * (1 - 2 / len(observed)) ** 2
    return np.where(fit.own <= _UNLIKE * fit.typical, most, 0.0)


def _slow_outliers(logs: Floats, observed: Bools, residuals: Floats, spread: float) -> Bools:
    """Nominated by robust residuals, then confirmed against a fit that leaves them out."""
    slowness = np.where(observed, residuals, -np.inf)
    rank = np.argsort(np.argsort(-slowness, axis=1), axis=1)
    allowance = observed.sum(axis=1, keepdims=True) // _ROUNDS_AN_OUTLIER
    # Two cells share an outlier's residual between them.
    outliers = (slowness * (2 if len(logs) == 2 else 1) > _NOMINATE * spread) & (rank < allowance)
    for _ in range(2):
        if not outliers.any():
            break
        kept = _without(observed, outliers)
        count = kept.sum(axis=1)
        fit = _fit(logs, kept, kept)
        variance = np.maximum(fit.own, fit.typical)
        degrees = fit.degrees + _shared_degrees(fit, observed)
        # Where nothing else is left of a round, its remaining cell tells the drift.
        rest = observed & ~outliers
        centred = np.where(rest, logs - fit.level[:, None], 0.0) / variance[:, None]
        weight = np.maximum((rest / variance[:, None]).sum(axis=0), 1e-300)
        excess = logs - fit.level[:, None] - centred.sum(axis=0) / weight
        error = np.sqrt((variance[:, None] + 1 / weight) * (1 + 1 / count)[:, None])
        degrees = np.minimum(degrees * (2 if len(logs) == 2 else 1), fit.degrees.sum())
        outliers &= excess > special.stdtrit(np.maximum(degrees, 0.5), _CONFIRM)[:, None] * error
    return np.asarray(outliers)


def _blocks(observed: Bools) -> Ints:
    block = np.arange(len(observed))
    while True:
        of_round = np.where(observed, block[:, None], len(block)).min(axis=0)
        merged = np.where(observed, of_round, len(block)).min(axis=1)
        if (merged == block).all():
            return block
        block = merged


def estimate_levels(logs: Floats) -> Levels:
    observed = np.isfinite(logs)
    residuals, spread = _median_polish(logs)
    kept = _without(observed, _slow_outliers(logs, observed, residuals, spread))
    fit = _fit(logs, kept, observed)
    excesses = residuals[observed] * (2 if len(logs) == 2 else 1)
    return Levels(
        level=fit.level,
        variance=np.maximum(fit.own, fit.typical),
        own_variance=fit.own,
        degrees=fit.degrees,
        borrowed=_shared_degrees(fit, observed),
        observed=observed,
        kept=kept,
        block=_blocks(kept),
        excesses=excesses[excesses > _GROSS * spread],
    )


def limit_borrowing(every: Sequence[Levels]) -> list[Levels]:
    """Cells borrow only as far as variances are alike across the run (as in empirical Bayes)."""
    beyond_chance, cells = 0.0, 0
    for levels in every:
        known = (levels.degrees >= 1) & (levels.own_variance > LEAST_VARIANCE)
        if known.sum() > 2:
            half = levels.degrees[known] / 2
            logs = np.log(levels.own_variance[known]) - special.digamma(half) + np.log(half)
            beyond_chance += (logs.var(ddof=1) - special.polygamma(1, half).mean()) * known.sum()
            cells += int(known.sum())
    most = 2 * cells / beyond_chance if beyond_chance > 0 else np.inf
    return [replace(levels, borrowed=np.minimum(levels.borrowed, most)) for levels in every]


class OutlierRate:
    """How often a process of this run was, by bad luck alone, slower by a given size."""

    def __init__(self, every: Sequence[Levels]) -> None:
        self._sizes = np.sort(np.concatenate([levels.excesses for levels in every]))
        self._processes = sum(int(levels.observed.sum()) for levels in every)

    @property
    def are_rare(self) -> bool:
        """Rare enough that more rounds will let most of them be set aside."""
        return len(self._sizes) < 0.06 * (self._processes + 50)

    def chance(self, levels: Levels, slow_cells: Bools, size: float) -> float:
        """That the kept processes of these cells are all outliers, and not a real change."""
        seen = len(self._sizes) - int(np.searchsorted(self._sizes, size / 2))
        rate = min((seen + 0.25) / (self._processes + 1), 0.5)
        kept, tried = int(levels.kept[slow_cells].sum()), int(levels.observed[slow_cells].sum())
        ways = special.gammaln([tried + 1, kept + 1, tried - kept + 1]) @ [1, -1, -1]
        return float(np.exp(min(ways + kept * np.log(rate), 0.0)))

"""cost = the cell's level + the round's drift + noise, by weighted least squares.

Tables are series by cells by rounds, so that all of a run's benchmarks are fitted at once.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import TINY, Bools, Floats, quantiles

LEAST_VARIANCE = 0.0005**2  # no timing repeats better, whatever its printed digits say
_MOST_SWEEPS = 500  # a whole table needs two, and one with many holes some dozens
_CONVERGED = 1e-7  # far below the least noise
_REWEIGHTINGS = 2  # the first finds the noisy cells, and the second frees the rest of their pull
# Once a quiet cell is decided and leaves, its partner takes half of a noisy one's noise at first.
_FEW_CELLS, _TIMES_FOR_FEW = 4, 3
_DEGREES_AN_OUTLIER = 1  # without it, a few rounds give too many false findings
_DEGREES_LENT_A_ROUND = 3.0  # so that a cell's own rounds are at least a quarter of the evidence


@dataclass(frozen=True)
class TwoWay:
    """Each is series by cells."""

    level: Floats
    own_variance: Floats  # of one process
    variance: Floats  # the same, but never below the typical cell's
    degrees: Floats  # of freedom, of the cell's own variance
    borrowed: Floats  # more of them, from cells whose noise is alike


def shared_rounds_only(present: Bools) -> Bools:
    """A value with no other in its round can't be told from that round's drift."""
    return np.asarray(present & (present.sum(axis=1, keepdims=True) > 1))


def _levels_and_drift(logs: Floats, kept: Bools, weights: Floats) -> tuple[Floats, Floats]:
    """By alternating means, which needs no matrix as large as cells or rounds squared."""
    values, count = np.where(kept, logs, 0.0), np.maximum(kept.sum(axis=2, keepdims=True), 1)
    round_weight = np.maximum(weights.sum(axis=1, keepdims=True), TINY)
    drift = np.zeros_like(round_weight)
    for _ in range(_MOST_SWEEPS):
        level = (values - kept * drift).sum(axis=2, keepdims=True) / count
        before = drift
        drift = (weights * (values - level)).sum(axis=1, keepdims=True) / round_weight
        if np.abs(drift - before).max() < _CONVERGED:
            break
    return level, drift


def _borrowed(observed: Bools) -> Floats:
    """Noise may be taken to be alike only with enough rounds to notice where it isn't.

    Two cells have just one variance between them, that of their difference, so they lend nothing.
    """
    rounds, cells = observed.sum(axis=2), observed.any(axis=2).sum(axis=1, keepdims=True)
    others = (1 - 2 / np.maximum(cells, 2)) ** 2
    return np.asarray(_DEGREES_LENT_A_ROUND * np.maximum(rounds - 3, 0) * others)


def _floor(own: Floats, typical: Floats) -> Floats:
    """A cell whose few processes happen to agree is not taken to be quieter than the others."""
    return np.maximum(own, typical)


def fit_two_way(logs: Floats, kept: Bools, observed: Bools, set_aside: Floats) -> TwoWay:
    """Each value that was `set_aside` costs one more degree, since choosing flatters the rest."""
    count, trust = kept.sum(axis=2), np.ones(kept.shape[:2])
    # A noisy cell should have less say in the drift. Of two cells, neither can be told noisier.
    cells = logs.shape[1]
    again = 0 if cells <= 2 else _REWEIGHTINGS * (_TIMES_FOR_FEW if cells <= _FEW_CELLS else 1)
    for _ in range(1 + again):
        weights = kept * trust[..., None]
        level, drift = _levels_and_drift(logs, kept, weights)
        leverage = weights / np.maximum(weights.sum(axis=1, keepdims=True), TINY)
        freedom = (kept - leverage).sum(axis=2) / np.maximum(count, 1)
        degrees = np.maximum(count - 1 - _DEGREES_AN_OUTLIER * set_aside, 0) * freedom
        squares = (np.where(kept, logs - level - drift, 0.0) ** 2).sum(axis=2)
        own = np.maximum(squares / np.maximum(degrees, 1e-9), LEAST_VARIANCE)
        typical = np.fmax(quantiles(np.where(degrees > 0, own, np.nan), 0.5), LEAST_VARIANCE)
        variance = _floor(own, typical[:, None])
        trust = 1 / variance
    return TwoWay(level[..., 0], own, variance, degrees, _borrowed(observed))

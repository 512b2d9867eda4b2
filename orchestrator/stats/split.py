"""Tests a split of a few cells into fast and slow, which earlier measurements have pointed to.

It is one test, named before its data, so it needs no allowance for others. All the cells tell the
noise together. A plain gap is then confirmed in two or three rounds.
"""

import itertools
import math

import numpy as np

from .arrays import Bools, Floats
from .contrast import Contrast
from .rates import CONFIDENCE, FALSE_FINDING_RATE
from .two_way import LEAST_VARIANCE

FIRST_ROUND, LAST_ROUND = 2, 5  # at which it is judged
ALPHA = 2 * FALSE_FINDING_RATE / (LAST_ROUND - FIRST_ROUND + 1)  # the test is one-sided
_NEGLIGIBLE = 0.1  # of the gap
_FAINT = 0.2  # a difference within a group that shows at this level is worth a closer look


def pooled_contrast(logs: Floats, weights: Floats, rounding: Floats) -> Contrast:
    """`logs` is cells by rounds, with no value missing."""
    levels, (cells, rounds) = logs.mean(axis=1), logs.shape
    residuals = logs - levels[:, None] - logs.mean(axis=0) + logs.mean()
    degrees = (cells - 1) * (rounds - 1)
    variance = max(float((residuals**2).sum()) / degrees, LEAST_VARIANCE)
    error = math.sqrt(variance * (weights @ weights) / rounds)
    figures = weights @ levels, error, degrees, rounds, np.abs(weights) @ rounding
    return Contrast(*(np.asarray(figure, dtype=float) for figure in figures))


def gap_of(logs: Floats, is_slow: Bools, rounding: Floats) -> Contrast:
    weights = np.where(is_slow, 1 / is_slow.sum(), -1 / (~is_slow).sum())
    return pooled_contrast(logs, weights, rounding)


def holds(logs: Floats, is_slow: Bools, rounding: Floats, threshold: float) -> bool | None:
    """Whether the two groups differ, and nothing else does. None while more rounds might tell."""
    gap, alone = gap_of(logs, is_slow, rounding), np.eye(len(logs))
    within = [
        pooled_contrast(logs, alone[a] - alone[b], rounding)
        for a, b in itertools.combinations(range(len(logs)), 2)
        if is_slow[a] == is_slow[b]
    ]
    if gap.size < threshold or any(each.shows(_FAINT, gap.size / 2) for each in within):
        return False
    are_alike = all(
        each.at_most(1 - CONFIDENCE) < gap.size / 2
        and not each.shows(_FAINT, max(_NEGLIGIBLE * gap.size, threshold))
        and not each.shows(1 - CONFIDENCE, threshold)
        for each in within
    )
    # One unlucky process can carry a mean, but not every round.
    never_cross = (logs[is_slow].min(axis=0) > logs[~is_slow].max(axis=0)).all()
    return True if gap.shows(ALPHA) and are_alike and never_cross else None

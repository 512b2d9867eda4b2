"""A slowdown that strikes only some processes: how many rule it out, and when it has shown."""

import math

import numpy as np
from scipy import special

from .arrays import Floats

# Where one process in three is slow, 11 meet none in 1 run of 86. Each that is met needs 7 more.
LEAST_PROCESSES, _MORE_FOR_A_SLOW_ONE = 11, 7
ENOUGH_FOR_A_RARER_ONE = 33  # the same for one in five, to 1 in 1,500
_FAR_SLOWER = math.log(1.5)
_BY_CHANCE = 0.0005  # for one benchmark of one nightly, which looks again each night


def slow_processes(old: Floats, new: Floats) -> tuple[int, int, int]:
    """Of log costs by round: the rounds with both, and those in which only either was far slower.

    Each is judged by its own cell's quick rounds, so a steady gap counts for nothing.
    """
    both = np.isfinite(old) & np.isfinite(new)
    if not both.any():
        return 0, 0, 0
    excess = [logs[both] - np.quantile(logs[both], 0.25, method="lower") for logs in (old, new)]
    lead = excess[1] - excess[0]
    is_slow = [own > _FAR_SLOWER for own in excess]
    alone = (is_slow[0] & (-lead > _FAR_SLOWER), is_slow[1] & (lead > _FAR_SLOWER))
    return int(both.sum()), int(alone[0].sum()), int(alone[1].sum())


def processes_needed(least: int, slow_before: int, slow_after: int) -> int:
    """A busy machine slows the baseline's processes as often, and those cancel."""
    unmatched = max(slow_after - slow_before, 0)
    return LEAST_PROCESSES + _MORE_FOR_A_SLOW_ONE * unmatched if unmatched else least


def is_often_slower(slow_before: int, slow_after: int) -> bool:
    """McNemar's exact test, one-sided."""
    total = slow_before + slow_after
    return bool(total and special.bdtr(slow_before, total, 0.5) < _BY_CHANCE)

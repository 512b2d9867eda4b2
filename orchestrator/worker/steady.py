"""The times of successive steps -> what a step costs in the long run. Pure.

That is a mean, since a median would hide a cost that comes only every few steps.
"""

from __future__ import annotations

from typing import Sequence

_SPIKE = 1.5  # times the median
_SLOWER = 1.1  # than every later step, which marks a step as warm-up
_LONGEST_START = 64
_UNEVEN = 0.25  # of a cycle's length, as blocks of steps don't line up with it exactly
_FEWEST_CALLS = 16  # twice the usual period of gradient accumulation
_WAIT_FOR_A_SPIKE = 3  # times the usual watch, within which a cost that recurs does so


def mean(costs: Sequence[float]) -> float:
    return sum(costs) / len(costs)


def spikes(costs: Sequence[float]) -> list[int]:
    """The places of those that stand out. Jitter among steps that are all but free doesn't."""
    least = max(_SPIKE * sorted(costs)[(len(costs) - 1) // 2], mean(costs))
    return [place for place, cost in enumerate(costs) if cost > least]


def whole_cycles(costs: Sequence[float]) -> Sequence[float]:
    """Where spikes recur evenly, so many costs that the spikes have their true share."""
    places = spikes(costs)
    gaps = [later - earlier for earlier, later in zip(places, places[1:])]
    if not gaps or max(gaps) - min(gaps) > _UNEVEN * mean(gaps):
        return costs
    # Spikes that stop, or that start late, are no cycle.
    if max(places[0], len(costs) - 1 - places[-1]) > max(gaps):
        return costs
    return costs[places[0] + 1 : places[-1] + 1]


def cycle_length(costs: Sequence[float]) -> float:
    """How far apart the spikes are, where they recur evenly. Otherwise 0."""
    cycles = whole_cycles(costs)
    return len(cycles) / (len(spikes(costs)) - 1) if len(cycles) < len(costs) else 0.0


def _longest_watch(usual: int, calls: int) -> int:
    return _WAIT_FOR_A_SPIKE * max(usual, -(-_FEWEST_CALLS // calls))


def needs_more(costs: Sequence[float], calls: int, usual: int) -> bool:
    """Each cost is a block of `calls`, and `usual` blocks are enough where none stands out."""
    if len(costs) < usual or len(costs) * calls < _FEWEST_CALLS:
        return True
    return 0 < len(spikes(costs)) < 3 and len(costs) < _longest_watch(usual, calls)


def long_run_mean(costs: Sequence[float], calls: int, usual: int) -> float:
    """A spike that was waited for, and never came again, is the machine's doing."""
    places = spikes(costs)
    is_a_hiccup = len(places) == 1 and len(costs) >= _longest_watch(usual, calls)
    kept = [cost for place, cost in enumerate(costs) if not (is_a_hiccup and place in places)]
    return mean(whole_cycles(kept))


def slow_start(costs: Sequence[float]) -> int:
    """How many of the first are slower than all that follow. For a series of a fixed length."""
    counts = range(min(len(costs) // 2, _LONGEST_START), 0, -1)
    return next((n for n in counts if min(costs[:n]) > _SLOWER * max(costs[n:])), 0)


def warm_up(costs: Sequence[float]) -> int:
    """How many of the first to leave out, by the marginal standard error rule (MSER).

    It also finds a fast start, as when a DataLoader has filled its queue during the first step.
    """
    total = squares = 0.0
    errors = []
    for count, cost in enumerate(reversed(costs), 1):
        total, squares = total + cost, squares + cost * cost
        errors.append(max(squares - total * total / count, 0.0) / count**2)
    errors.reverse()
    return min(range(len(costs) // 2 + 1), key=errors.__getitem__) if costs else 0


def halves_agree(costs: Sequence[float], tolerance: float) -> bool:
    half = len(costs) // 2
    first, second = (mean(whole_cycles(part)) for part in (costs[: half or 1], costs[half:]))
    return abs(first - second) <= tolerance * second

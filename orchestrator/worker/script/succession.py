"""Scripts that run one model after another, as a grid search or a benchmark of several does. Pure.

Each has steps of its own, and the last one's alone would hide a slowdown in the others.
"""

from __future__ import annotations

from typing import Any, Sequence

from .. import steady
from .timeline import FEWEST_STEPS, MODULE, Timeline, costs, without_warm_up

_ENOUGH_SECONDS = 30.0
_TIMES_A_PRELUDE = 2


def _peers(chosen: Timeline, timelines: Sequence[Timeline]) -> list[Timeline]:
    alike = (t for t in timelines if t.kind == chosen.kind and t.steps > FEWEST_STEPS)
    return sorted(alike, key=lambda timeline: timeline.began)


def _distinct(timelines: Sequence[Timeline]) -> list[tuple[str, int]]:
    return list(dict.fromkeys((timeline.name, timeline.size) for timeline in timelines))


def place_of(chosen: Timeline, timelines: Sequence[Timeline]) -> dict[str, Any]:
    """Cells that timed different models must not be compared. Modules are known by name too."""
    peers = [t for t in _peers(chosen, timelines) if t.kind != MODULE or t.name == chosen.name]
    place = _distinct([*peers, chosen]).index((chosen.name, chosen.size))
    return {"parts": [place + 1] if place else []}


def _seconds_before(chosen: Timeline, timelines: Sequence[Timeline]) -> float:
    over = (each for each in _peers(chosen, timelines) if each.latest < chosen.began)
    return sum(each.latest - each.began for each in over)


def outlasts_the_earlier(chosen: Timeline, timelines: Sequence[Timeline]) -> bool:
    """So that they were only a prelude, and it may stand for the script."""
    return chosen.latest - chosen.began >= _TIMES_A_PRELUDE * _seconds_before(chosen, timelines)


def has_enough(chosen: Timeline, timelines: Sequence[Timeline]) -> bool:
    """Of one that is made anew again and again. Where they differ, the rest must be seen too."""
    is_one = len(_distinct(_peers(chosen, timelines))) == 1
    return is_one and _seconds_before(chosen, timelines) > _ENOUGH_SECONDS


def over_all(chosen: Timeline, timelines: Sequence[Timeline]) -> dict[str, Any]:
    """The mean over every one's steps, without its warm-up. Empty where none followed another."""
    peers = _peers(chosen, timelines)
    if not any(each.latest < chosen.began or each.began > chosen.latest for each in peers):
        return {}
    timed = [(each, blocks) for each in peers if (blocks := each.blocks(with_cold=True))]
    means = [steady.mean(costs(without_warm_up(blocks, each.steps))) for each, blocks in timed]
    steps = [each.steps for each, _ in timed]
    count = len(distinct := _distinct(peers))
    return {
        "name": " or ".join(list(dict.fromkeys(name for name, _ in distinct))[:3]),
        "samples": means,
        "first_call": peers[0].first_call(),
        "mean": sum(mean * own for mean, own in zip(means, steps)) / sum(steps),
        "parts": list(range(1, count + 1)) if count > 1 else [],
        "cycle": None,
        "long_step": None,
    }

"""Rare steps that hold much of the time, as an evaluation, a checkpoint or a rollout does. Pure.

A script is watched for only a few of them. So each must count, even among the cold steps of a
turn, and they must count in whole cycles.
"""

from __future__ import annotations

from statistics import median
from typing import Any, Sequence

from .. import steady
from .timeline import WARM_UP_STEPS, Block, Timeline, costs
from .turns import TURN_SECONDS

_TIMES_THE_MEDIAN = 3
_OF_THE_LONGEST = 1 / 3  # so that a garbage collection doesn't break up a cycle
_WORTH_A_WAIT = 0.05  # of the time until it came
_RECURS_BY = 2.25  # times the steps until it first came
_LONGEST_WAIT = 30.0  # seconds of other steps
_CYCLES, _MOST_FOR_CYCLES = 2.1, 60.0  # to meet two long steps, and the seconds that it may take


def _after_the_start(timeline: Timeline) -> list[Block]:
    blocks = timeline.blocks(with_cold=True)
    return [block for block in blocks if block.start.steps >= WARM_UP_STEPS]


def _long_ones(blocks: Sequence[Block]) -> list[Block]:
    """Those that take longer than a wait could have made them."""
    if not blocks:
        return []
    totals = [block.total for block in blocks]
    usual = median(totals)
    least = max(usual + TURN_SECONDS, _TIMES_THE_MEDIAN * usual, _OF_THE_LONGEST * max(totals))
    return [block for block in blocks if block.total > least]


def _awaits_a_second(timeline: Timeline) -> bool:
    """After one long step, only more steps can tell a cost that recurs from one that doesn't."""
    blocks = _after_the_start(timeline)
    if len(long := _long_ones(blocks)) != 1:
        return False
    (only,) = long
    others = [block for block in blocks if block is not only]
    before = sum(block.total for block in others if block.end.steps < only.end.steps)
    return (
        only.total >= _WORTH_A_WAIT * before
        and timeline.steps < _RECURS_BY * only.end.steps
        and sum(block.total for block in others) < _LONGEST_WAIT
    )


def awaits_one(timeline: Timeline, cycle: int) -> bool:
    """Whether to go on for a long step. Other processes had one in each `cycle`, unless it is 0."""
    has_time = timeline.latest - timeline.began < _MOST_FOR_CYCLES
    return (has_time and timeline.steps < _CYCLES * cycle) or _awaits_a_second(timeline)


def plain_mean(kept: Sequence[Block]) -> dict[str, Any]:
    return {"mean": steady.mean(steady.whole_cycles(costs(kept)))}


def long_run(timeline: Timeline, kept: Sequence[Block]) -> dict[str, Any]:
    """A step's `mean`, from the blocks that are `kept`. With a `cycle`, if long steps have one."""
    found = plain_mean(kept)
    blocks = _after_the_start(timeline)
    long = {block.end.steps: block for block in _long_ones(blocks)}
    short = [block for block in kept if block.end.steps not in long]
    if len(long) < 2 or not short:
        return found
    usual = steady.mean(costs(short))
    series = [block.seconds if block.end.steps in long else usual for block in blocks]
    if cycle := steady.cycle_length(series):
        found["cycle"] = round(cycle * timeline.stride)
        found["long_step"] = median(
            block.total - usual * (timeline.stride - 1) for block in long.values()
        )
    # A loader's bursts come in every turn, and a wait makes the first of them free.
    waits = sum(block.start.waited != block.end.waited for block in blocks)
    if waits and 2 * len(long) > waits:
        return found
    warm = series[sum(block.start.steps < kept[0].start.steps for block in blocks) :]
    return {**found, "mean": steady.mean(steady.whole_cycles(series if cycle else warm))}

"""The kernels or operators of two cells, side by side."""

import math
from collections.abc import Mapping, Sequence

from ...model.answer import Slowdown, Work

Works = Mapping[str, Sequence[float]]  # name -> seconds and calls a step

_WORTH_SHOWING = 0.02  # of the larger total


def work_diff(good: Works, slow: Works) -> list[Work]:
    """The largest change first."""
    works = [
        Work(name, *zip(good.get(name, (0.0, 0.0)), slow.get(name, (0.0, 0.0)), strict=True))
        for name in {**slow, **good}
    ]
    return sorted(works, key=lambda work: -abs(work.seconds[1] - work.seconds[0]))


def are_swapped(work: Work) -> bool:
    """The two cells don't run it equally often."""
    return not math.isclose(*work.calls, rel_tol=0.1)


def telling_names(good: Works, slow: Works) -> tuple[frozenset[str], frozenset[str]]:
    """Of each cell: its larger kernels that the other never runs."""
    shown = {work.name for work in worth_showing(work_diff(good, slow))}
    return frozenset(shown - slow.keys()), frozenset(shown - good.keys())


def worth_showing(works: Sequence[Work]) -> tuple[Work, ...]:
    total = max(sum(work.seconds[side] for work in works) for side in (0, 1))
    return tuple(work for work in works if max(work.seconds) >= _WORTH_SHOWING * total)


def kind_of_slowdown(works: Sequence[Work], lost: float) -> Slowdown | None:
    """`lost` is in seconds a step."""
    before, after = (sum(work.seconds[side] for work in works) for side in (0, 1))
    if not before or not after:
        return None
    grown = after - before
    if grown < lost / 2:
        return "host overhead"
    swapped = filter(are_swapped, works)
    by_others = sum(work.seconds[1] - work.seconds[0] for work in swapped)
    return "other kernels" if by_others > grown / 2 else "slower kernels"

"""Where one profile of each cell puts the lost time, with no replay. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...model.answer import Call, Work
from ...worker.results import Profile, Site
from .works import are_swapped, work_diff

# One process of each cell is all there is. A GPU's speed is far steadier than its host's.
_SURELY_GREW = {"host": 1.5, "device": 1.05}
_DRIFTS = 0.6, 1.25  # in the host's speed between the profiles. More may be the slowdown itself
_WORTH_A_MENTION = 0.15  # of the lost time
_LONGEST_NAME = 60


def growth_in_work(good: Profile, slow: Profile) -> float:
    """Of the time in kernels, or on a CPU in operators."""
    before, after = (
        sum(seconds for seconds, _ in (side.kernels or side.operators).values())
        for side in (good, slow)
    )
    return after - before


def _by_name(sites: Sequence[Site], clock: str) -> dict[str, float]:
    totals = defaultdict[str, float](float)
    for site in sites:
        totals[site.name] += getattr(site, clock)
    return totals


def _drift(before: Mapping[str, float], after: Mapping[str, float], apart: str) -> float:
    """By how all the other functions fared."""
    old, new = (sum(own.values()) - own.get(apart, 0.0) for own in (before, after))
    return min(max(new / old, _DRIFTS[0]), _DRIFTS[1]) if old > before.get(apart, 0) / 4 else 1.0


def _functions(good: Profile, slow: Profile, clock: str, lost: float) -> Iterator[Call]:
    before, after = (_by_name(side.sites, clock) for side in (good, slow))
    earlier = {(site.name, site.where): getattr(site, clock) for site in good.sites}
    for name, seconds in after.items():
        drift = _drift(before, after, name) if clock == "host" else 1.0
        if seconds >= _SURELY_GREW[clock] * (was := before.get(name, 0.0) * drift):
            own = (site for site in slow.sites if site.name == name)
            most = max(own, key=lambda s: getattr(s, clock) - earlier.get((s.name, s.where), 0))
            share, on = (seconds - was) / lost, clock if slow.kernels else None
            yield Call(name, "profiled", (was, seconds), (1, 1), share, most.where, clock=on)


def _short(kernel: str) -> str:
    return re.split(r"(?<=\w)[<(]", kernel.removeprefix("void "))[0][:_LONGEST_NAME].rstrip("_")


def _works(works: Sequence[Work], clock: str, on: str | None, lost: float) -> Iterator[Call]:
    """Those that only one cell runs are taken together, since they stand in for each other."""
    swapped = list(filter(are_swapped, works))
    kept = ((work.name, work.seconds, None) for work in works if work not in swapped)
    found: list[tuple[str, tuple[float, float], str | None]] = list(kept)
    if swapped:
        gone, *_, new = sorted([*swapped, *swapped], key=lambda w: w.seconds[1] - w.seconds[0])
        before, after = (sum(work.seconds[side] for work in swapped) for side in (0, 1))
        is_gone = gone.seconds[0] > gone.seconds[1]
        found.append((new.name, (before, after), _short(gone.name) if is_gone else None))
    for name, (before, after), replaced in found:
        if after >= _SURELY_GREW[clock] * before:
            times, share = (before, after), (after - before) / lost
            yield Call(_short(name), "profiled", times, (1, 1), share, clock=on, replaces=replaced)


def profiled_calls(good: Profile, slow: Profile, lost: float) -> list[Call]:
    """torch's functions where they could be watched, or else its kernels or operators."""
    if slow.is_whole:
        return []
    clock = "device" if slow.kernels and growth_in_work(good, slow) > lost / 2 else "host"
    own = (side.kernels if clock == "device" else side.operators for side in (good, slow))
    functions = _functions(good, slow, clock, lost) if good.sites and slow.sites else iter(())
    for calls in (functions, _works(work_diff(*own), clock, clock if slow.kernels else None, lost)):
        if large := [call for call in calls if call.share >= _WORTH_A_MENTION]:
            return sorted(large, key=lambda call: -call.share)
    return []

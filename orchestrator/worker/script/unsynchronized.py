"""Which reads of the clock a printed time came from, and whether they waited for the GPU. Pure."""

from __future__ import annotations

import bisect
from typing import Sequence

from ..protocol import Figures
from .pipes import ClockReads

_LEAST_BACKLOG = 50e-6  # seconds. A kernel that was only just launched does no harm
_SHARE = 0.02  # of the timing, below which a backlog can't change a verdict
_SLIP = 50e-6  # seconds between a read as we noted it and as the script got it
_TRIED = 5  # samples


def _is_early(line: ClockReads, least: float) -> bool:
    backlogs = line.backlogs
    # A loop's first read may follow its set-up, and that step counts as warm-up.
    later = backlogs[1:] if len(backlogs) > 2 else backlogs
    return bool(later) and sum(later) / len(later) > least


def _lies_between(seconds: float, times: Sequence[float], tolerance: float) -> bool:
    for start in times:
        end = bisect.bisect_left(times, start + seconds - tolerance)
        if end < len(times) and start < times[end] <= start + seconds + tolerance:
            return True
    return False


def early_read(lines: Sequence[ClockReads], metric: Figures) -> str | None:
    """The line at fault."""
    times = sorted(at for line in lines for at in line.times)
    if len(times) < 2:  # whatever it printed, it didn't come from these reads
        return None
    gaps = sorted(later - earlier for earlier, later in zip(times, times[1:]))
    timing = (metric["mean"] or 0) if metric["is_time"] else gaps[len(gaps) // 2]
    early = [line for line in lines if _is_early(line, max(_LEAST_BACKLOG, _SHARE * timing))]
    if not early:
        return None
    # A script may time one thing with care, and log others without it.
    sound = sorted(at for line in lines if line not in early for at in line.times)
    if metric["is_time"] and all(
        _lies_between(seconds, sound, _SLIP + seconds * max(metric["rounding"], _SHARE / 2))
        for seconds in metric["samples"][:_TRIED]
    ):
        return None
    return str(max(early, key=lambda line: max(line.backlogs)).where)


def timed_between(lines: Sequence[ClockReads], metric: Figures) -> list[str]:
    """The lines that start and stop the clock. For a rate or a mean, the first and the last."""
    reads = sorted((at, line.where) for line in lines for at in line.times)
    times = [at for at, _ in reads]
    for seconds in metric["samples"][_TRIED::-1] if metric["is_time"] else ():
        near = (
            (abs(times[end] - start - seconds), first, reads[end][1])
            for place, (start, first) in enumerate(reads)
            for after in [bisect.bisect_left(times, start + seconds)]
            for end in (after - 1, after)
            if place < end < len(reads)
        )
        miss, starts, stops = min(near, default=(seconds, "", ""))
        if miss < _SLIP + seconds * max(metric["rounding"], _SHARE / 2):
            return [starts, stops]
    return [reads[0][1], reads[-1][1]] if reads[1:] else []

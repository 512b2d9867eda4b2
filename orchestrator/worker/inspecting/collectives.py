"""The time that each rank of a job spends in collectives, from the profiler's trace."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, Iterable, Sequence

from ..results import Profile, Rank
from ..script.ranks import rank_and_count
from .kernels import Event

_MARK = "end of a step"
_NCCL_KERNEL = re.compile(r"nccl(?:Dev)?(?:Kernel_)?([A-Za-z]+)")


def _name_of(event: Event) -> str | None:
    """NCCL's work is its kernels. gloo's runs on threads of its own, within a range."""
    name = event.get("name", "")
    if event.get("cat") in ("kernel", "Kernel") and (kernel := _NCCL_KERNEL.match(name)):
        return "nccl:" + re.sub(r"(?<=.)([A-Z])", r"_\1", kernel[1]).lower()
    is_a_range = event.get("cat") in ("user_annotation", "cpu_op", "Operator")
    return name if is_a_range and name.startswith(("gloo:", "mpi:", "ucc:")) else None


def _covered(events: Iterable[Event]) -> float:
    """In seconds. Those that overlap count once."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted((event["ts"], event["ts"] + event["dur"]) for event in events):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total / 1e6


def mark_a_step(torch: Any) -> None:
    if rank_and_count(torch)[1] > 1:
        with torch.profiler.record_function(_MARK):
            pass


def of_a_rank(number: int, events: Sequence[Event], steps: int) -> Rank:
    """Without the first step, in which it waits for the other ranks' profilers to start."""
    marks = sorted(
        e["ts"] for e in events if e.get("name") == _MARK and e.get("cat") != "gpu_user_annotation"
    )
    by_name = defaultdict(list)
    for event in events:
        if name := _name_of(event):
            by_name[name].append(event)
    # By their count, since a GPU runs them long after the host has ended that step.
    for own in by_name.values():
        own[:] = sorted(own, key=lambda event: event["ts"])[len(own) // steps :]
    whole, steps = _covered(event for own in by_name.values() for event in own), steps - 1
    each = {name: [_covered(own) / steps, len(own) / steps] for name, own in by_name.items()}
    return Rank(number, (marks[-1] - marks[0]) / 1e6 / steps if marks else 0, whole / steps, each)


def of_the_job(profiles: Sequence[Profile]) -> Profile:
    """That of the rank which the others wait for, since it sets the pace."""
    own = [profile for profile in profiles if profile.ranks]
    if len(own) < 2:
        return profiles[0]._replace(ranks=())
    last = min(own, key=lambda profile: profile.ranks[0].in_collectives)
    return last._replace(ranks=tuple(sorted(profile.ranks[0] for profile in own)))

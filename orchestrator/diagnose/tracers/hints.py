"""What tells, from one process, which side of a slowdown a cell is on."""

from collections.abc import Callable

from ...spec.expand import AxisValues
from ...worker.protocol import Ask
from ..calls.behaviour import TRAITS
from ..calls.works import telling_names
from ..search.steering import PLAIN_RATIO, Hint, by_kernels, by_time
from .tracer import Tracer


def _by_the_call(tracer: Tracer) -> Callable[[AxisValues], Hint] | None:
    found = tracer.testbed.answer.explanation
    call = found.calls[0] if found and found.calls else None
    is_plain = call and call.status == "proved" and (call.ratio or 1) >= PLAIN_RATIO
    if not (call and is_plain and call.program and call.share > 0.5):
        return None

    def hint(cell: AxisValues) -> Hint:
        (own,) = tracer.testbed.ask_each([cell], Ask("screen", {"sources": {"": call.program}}))
        clock = "time" if call.replay_seconds else "device"
        return by_time(call.replay_seconds or call.seconds, own[""][clock]) if own else None

    return hint


def _by_a_profile(tracer: Tracer) -> Callable[[AxisValues], Hint] | None:
    """By a trait such as its dtype, or else by kernels that only one side runs."""
    if not ((seen := tracer.seen) and tracer.lost > 0):
        return None
    task, how = tracer.asked
    traits = ((read, read(seen.good), read(seen.slow)) for read in TRAITS.values())
    trait = next((each for each in traits if all(each) and each[1] != each[2]), None)
    telling = telling_names(seen.good.works, seen.slow.works)

    def hint(cell: AxisValues) -> Hint:
        if not (own := tracer.testbed.observe(cell, [task], how).profiles.get(task.name)):
            return None
        if not trait:
            return by_kernels(telling, own.works)
        read, good, bad = trait
        return "good" if read(own) == good else "bad" if read(own) == bad else None

    return hint if trait or any(telling) else None


def hint_for(tracer: Tracer) -> Callable[[AxisValues], Hint] | None:
    return _by_the_call(tracer) or _by_a_profile(tracer)

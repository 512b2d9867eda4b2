"""What can be said before any search: the gap, the place, and the likeliest cause."""

from ...model.answer import Likely
from ...report import why as wording
from ..differences.difference import Differences
from ..differences.likely import likely_causes
from ..subject import Subject
from ..testbed import Testbed
from ..tracers import tracer_for
from .first_look import FirstLook


def give_a_first_answer(
    testbed: Testbed, found: Differences, look: FirstLook, subject: Subject
) -> Likely | None:
    """Returns the likeliest cause, where one stands out."""
    gap, tracer = subject.gap, tracer_for(testbed, subject)
    testbed.conclude_why(benchmark=gap.benchmark, detail=gap.detail)
    if gap.is_provisional:
        testbed.conclude(gaps=(gap,))
        testbed.expect(gap)
    testbed.tell("gap", wording.gap_lines(testbed.run, testbed.why, gap))
    place = tracer.look() if tracer.seen else None
    if place:
        testbed.conclude(explanation=place)
        is_placed = place.calls or place.diverges or place.parts
        testbed.tell("where" if is_placed else None, wording.where_lines(place, is_first=True))
    profiles = (tracer.seen.good, tracer.seen.slow) if tracer.seen else ()
    likely, stands_out = likely_causes(
        found, look.sides, profiles, tracer.lost, testbed.on_gpu, place
    )
    testbed.conclude_why(likely=tuple(likely))
    testbed.tell(None, wording.likely_lines(likely))
    return likely[0] if stands_out else None

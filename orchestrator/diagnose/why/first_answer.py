"""What can be said before any search: the gap, the place, and the likeliest cause."""

from ...model.answer import Likely
from ...report import why as wording
from ..calls.shrinking import Shrinker
from ..differences.difference import Differences
from ..differences.likely import likely_causes
from ..explain import locate
from ..subject import Subject
from ..testbed import Testbed
from .first_look import FirstLook


def give_a_first_answer(
    testbed: Testbed, found: Differences, look: FirstLook, subject: Subject
) -> Likely | None:
    """Returns the likeliest cause, where one stands out."""
    gap, shrinker = subject.gap, Shrinker(testbed, subject)
    testbed.conclude_why(benchmark=gap.benchmark, detail=gap.detail)
    if gap.is_provisional:
        testbed.conclude(gaps=(gap,))
        testbed.expect(gap)
    testbed.tell("gap", wording.gap_lines(testbed.run, testbed.why, gap))
    seen = shrinker.inspect() if shrinker.is_about_time else None
    if seen:
        testbed.conclude(explanation=(place := locate(testbed, subject, shrinker, seen)))
        testbed.tell("where", wording.where_lines(place) if place.calls else ())
    profiles, lost = ((seen.good, seen.slow), shrinker.lost(seen)) if seen else ((), 0.0)
    likely, stands_out = likely_causes(found, look.sides, profiles, lost, testbed.on_gpu)
    testbed.conclude_why(likely=tuple(likely))
    testbed.tell(None, wording.likely_lines(likely))
    return likely[0] if stands_out else None

"""What the search has already shown about undoing each cause, and what else is worth a try."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...model.answer import Cause, Cure
from ...model.axes import family
from ...model.axis_kinds import LIBRARIES
from ...spec.values import numbers
from ..differences.difference import Side
from ..differences.groups import ruling_out
from ..differences.ranges import range_of
from ..explain import Established
from ..remedies import Remedy
from ..search.cures import share_recovered
from ..testbed import Testbed
from .since import Proved


def with_its_pin_checked(cause: Cause, good: Side, bad: Side) -> Cause:
    """Packages that rule out the last good release go back too, if their good versions allow."""
    name, version = cause.axis.removeprefix("pip."), cause.last_good or cause.good
    if family(cause.axis) not in ("pip", "torch") or not numbers(version):
        return cause
    against, earlier = (ruling_out(name, version, side.packages) for side in (bad, good))
    back = [other for other in against if other in good.packages and other not in earlier]
    # Each of torch's companions fits one release, which pip finds by itself.
    back = against if name == "torch" and set(against) <= good.packages.keys() else back
    return replace(cause, pin_with=tuple(back), pin_breaks=tuple(sorted({*against} - {*back})))


def _undone(proved: Proved, cause: Cause) -> Iterator[Cure]:
    """The bad side without it was measured beside the two ends."""
    whole, left = proved.account.ratio, proved.account.after_undoing
    is_a_switch = family(cause.axis) in ("env", "set", *LIBRARIES) and "***" not in cause.good
    if is_a_switch and proved.account.cured and whole and left and left.ratio and left.interval:
        ratios = (left.ratio, *left.interval[::-1])
        recovers, least, most = (share_recovered(ratio / whole, whole) for ratio in ratios)
        yield Cure(cause.axis, cause.good, "cures", recovers, (least, most))


def _later_release(testbed: Testbed, proved: Proved, cause: Cause) -> Iterator[Remedy]:
    difference = proved.found.by_axis.get(cause.axis)
    if difference and not any(difference.unpublished + difference.built_by_conda):
        releases = range_of(
            testbed, cause.axis, (cause.good, cause.bad), proved.found.sides[1], False
        )
        if newest := releases.newest():
            yield Remedy(cause.axis, newest, "it is the newest release")


def check_the_pins(testbed: Testbed, sides: Sequence[Side]) -> None:
    causes = tuple(with_its_pin_checked(c, sides[0], sides[1]) for c in testbed.why.causes)
    testbed.conclude_why(causes=causes)


def established(testbed: Testbed, proved: Proved) -> Established:
    if len(causes := testbed.why.causes) != 1:
        return Established(proved.account.cleared)
    later = _later_release(testbed, proved, causes[0])
    return Established(proved.account.cleared, list(_undone(proved, causes[0])), list(later))

"""A search's results in the terms that every report uses."""

from collections.abc import Collection

from ..analysis.observed import Observed
from ..model.answer import Change
from ..model.cell import Cell
from ..model.findings import Finding, Verdict
from ..search.survey import Ends


def verdict_of(ends: Ends) -> Verdict:
    if any(gap.estimate > 0 for gap in ends.gaps.values()):
        return "regression"
    return "none" if ends.same or ends.gaps else "unclear"


def finding_of(
    change: Change,
    old: Cell,
    new: Cell,
    axes: Collection[str],
    confounded: bool,
    observed: Observed,
    share: float | None = None,
) -> Finding:
    was = {axis: value for axis, value in old.axes.items() if axis in axes}
    finding = Finding(
        benchmark=change.benchmark,
        metric=change.metric,
        ratio=change.ratio,
        interval=change.interval,
        cause={axis: value for axis in was if (value := new.axes[axis]) is not None},
        old=was,
        confounded=confounded,
        ends=(old.id, new.id),
        pairs=((old.id, new.id),),
        pairs_agreeing=1,
        ratios=(change.ratio, change.ratio),
        share=share,
    )
    return observed.completed(finding)

"""Tries settings as cures within one process of the bad cell, which takes no new start for each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...model.answer import Cure
from ...model.axes import family
from ...stats.contrast import Contrast
from ...stats.rates import CONFIDENCE
from ...worker.protocol import Profiled
from ..remedies import Remedy
from ..search.cures import CURES_LITTLE, recovered
from .tracer import Tracer

_FEWEST_PASSES = 4
_CACHED = ("set.cudnn_benchmark",)  # a process keeps the plans that it has made


def judged(
    remedies: Sequence[Remedy], passes: Sequence[Sequence[float]], ratio: float
) -> list[Cure]:
    """Each pass has a step's seconds as it is, and then with each remedy."""
    if len(passes) < _FEWEST_PASSES:
        return []
    logs, found = np.log(passes), []
    for remedy, gains in zip(remedies, (logs[:, 1:] - logs[:, :1]).T, strict=True):
        figures = gains.mean(), gains.std(ddof=1) / len(gains) ** 0.5, len(gains) - 1, 1, 0.0
        gain = Contrast(*map(np.asarray, figures))
        recovers, interval = recovered(gain, ratio, (1 - CONFIDENCE) / len(remedies))
        cure = Cure(remedy.axis, remedy.value, "cures", recovers, interval, in_one_process=True)
        cure = replace(cure, why=remedy.why, source=remedy.source)
        if interval[0] > CURES_LITTLE:
            found.append(cure)
        elif recovers < CURES_LITTLE and remedy.axis not in _CACHED:
            found.append(replace(cure, status="no effect" if interval[1] < 0.5 else "unclear"))
    return sorted(found, key=lambda cure: -(cure.recovers or 0))


def cures_by_switching(tracer: Tracer, remedies: Sequence[Remedy]) -> list[Cure]:
    """Without those that seem to help but not plainly, which are left to fresh processes."""
    switches = [remedy for remedy in remedies if family(remedy.axis) == "set"]
    seen, task, gap = tracer.seen, tracer.task, tracer.gap
    has_an_output = any(result and result.output for result in tracer.results)  # which may change
    is_in_reach = seen and seen.slow.is_complete and not seen.slow.graphs and not has_an_output
    if not (
        switches
        and is_in_reach
        and getattr(task, "steps", None)
        and gap.ratio
        and gap.metric == "time"
    ):
        return []
    how = Profiled("switches", switches=[(r.axis.removeprefix("set."), r.value) for r in switches])
    tried = tracer.testbed.observe(tracer.subject.ends[1], [task], how).profiles.get(task.name)
    return judged(switches, tried.switched, gap.ratio) if tried else []

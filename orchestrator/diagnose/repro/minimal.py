"""minimal.py: the guilty call by itself, if it shows the slowdown in both cells."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ...model.answer import Call, Gap, Quantity, Work
from ...model.benchmark import CommandTask, Task
from ...spec.expand import AxisValues
from ...worker.protocol import Profiled
from ..calls import programs
from ..calls.shrinking import replay_of
from ..calls.works import work_diff, worth_showing
from ..search.costs import Costs
from ..search.symptom import compare_ends
from ..testbed import Testbed

MINIMAL = "minimal.py"


@dataclass(frozen=True)
class Minimal:
    script: str
    call: Call
    gap: Gap  # of the script itself
    works: tuple[Work, ...]  # its kernels, or on a CPU its operators
    packages: frozenset[str]  # that it needs


def minimal_for(
    call: Call, testbed: Testbed, ends: Sequence[AxisValues], like: Task
) -> Minimal | None:
    assert call.program
    testbed.progress.say(f"running {MINIMAL} in both cells")
    script = programs.minimal_script(call.program, call.seconds[1], testbed.on_gpu)
    # The file itself runs, with none of the user's beside it.
    command = f'cd "$(mktemp -d)" && printf %s {shlex.quote(script)} >{MINIMAL} && python {MINIMAL}'
    task = CommandTask(
        MINIMAL,
        {MINIMAL: None},
        cores=like.cores,
        command=command,
        metric=programs.MINIMAL_METRIC,
        unit="us",
    )
    symptom = Costs(testbed.measurer(ends.__getitem__, [task]), testbed.options)
    gaps = compare_ends(symptom, 0, 1, [Quantity(MINIMAL)], is_expected=True).only("slower").gaps
    # It must hold a good part of the call's own slowdown, and not some other small change.
    if not gaps or (gaps[0].ratio or 0) < math.sqrt(call.ratio or 1):
        return None
    replay = replay_of([(call.program, 1)], like)
    both = testbed.observe_each(ends, [replay], Profiled())
    good, slow = (seen.profiles.get(replay.name) for seen in both)
    if not (good and slow):
        return None
    works = work_diff(good.kernels or good.operators, slow.kernels or slow.operators)
    return Minimal(
        script, call, gaps[0], worth_showing(works), frozenset([*good.required, *slow.required])
    )

"""minimal.py: the guilty call by itself, if it shows the change in both cells."""

import base64
import gzip
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...model.answer import MINIMAL, Call, Explanation, Gap, Quantity, Shown, Work
from ...model.benchmark import Task
from ...report.calls import call_title
from ...report.wording import direction, with_unit
from ...worker.protocol import Profiled, Timed
from ..calls import programs
from ..calls.works import work_diff, worth_showing
from ..search.costs import Costs
from ..search.symptom import compare_ends
from ..subject import Subject
from ..testbed import Testbed
from ..tracers.replays import replay_of
from ..tracers.small_scripts import Ends, conditions_to_try, script_task, with_variables

_SIDES = ("good", "bad")


@dataclass(frozen=True)
class Minimal:
    shown: Shown
    gap: Gap | None = None  # of the script itself, where that is timed
    call: Call | None = None
    works: tuple[Work, ...] = ()  # its kernels, or on a CPU its operators
    files: Mapping[str, str] = field(default_factory=dict)  # its traces and logs


def _timed(
    call: Call, testbed: Testbed, subject: Subject, ends: Ends, like: Task
) -> Minimal | None:
    assert call.program
    testbed.progress.say(f"running {MINIMAL} in both cells")
    plain = programs.minimal_script(
        call.program, (call.replay_seconds or call.seconds)[1], testbed.on_gpu
    )
    for own, variables in conditions_to_try(testbed, subject, ends):
        script = with_variables(plain, variables)
        task = replace(script_task(script, like), metric=programs.MINIMAL_METRIC, unit="us")
        symptom = Costs(testbed.measurer(own.__getitem__, [task]), testbed.options)
        gaps = (
            compare_ends(symptom, 0, 1, [Quantity(MINIMAL)], is_expected=True).only("slower").gaps
        )
        # It must hold a good part of the call's own slowdown, and not some other small change.
        if gaps and (gaps[0].ratio or 0) >= math.sqrt(call.ratio or 1):
            break
    else:
        return None
    replay, costs = replay_of([(call.program, 1)], like), gaps[0].costs
    both = testbed.observe_each(ends, [replay], Profiled())
    good, slow = (seen.profiles.get(replay.name) for seen in both)
    if not (good and slow and costs):
        return None
    works = work_diff(good.works, slow.works)
    title = f"{call_title(call)} is {direction(gaps[0].ratio)}"
    times = [f"{with_unit(cost, None, min(costs))} a call" for cost in costs]
    packages = tuple(sorted({*good.required, *slow.required}))
    traces = zip(_SIDES, (good.trace, slow.trace), strict=True)
    files = {
        f"{side}/trace.json": gzip.decompress(base64.b64decode(trace)).decode()
        for side, trace in traces
        if trace
    }
    shown = Shown(script, title, (times[0], times[1]), packages, variables)
    return Minimal(shown, gaps[0], call, worth_showing(works), files)


def _compile_logs(testbed: Testbed, ends: Ends, script: str, like: Task) -> dict[str, str]:
    """As TORCH_TRACE writes them, for tlparse."""
    line = f"TORCH_TRACE=logs python {MINIMAL} >/dev/null 2>&1; cat logs/*"
    both = testbed.observe_each(ends, [script_task(script, like, line)], Timed(), at_once=True)
    logs = (seen.log.partition("\n")[2] for seen in both)
    return {
        f"{side}/compile.log": log
        for side, log in zip(_SIDES, logs, strict=True)
        if "dynamo" in log
    }


def minimal_for(
    found: Explanation, testbed: Testbed, subject: Subject, ends: Sequence[Mapping[str, str]]
) -> Minimal | None:
    like = testbed.task_of(subject.benchmark)
    call = next(
        (call for call in found.calls[:1] if call.status == "proved" and call.program), None
    )
    minimal = (
        Minimal(found.shown)
        if found.shown
        else _timed(call, testbed, subject, ends, like)
        if call
        else None
    )
    if not (minimal and "torch.compile(" in minimal.shown.script):
        return minimal
    logs = _compile_logs(testbed, ends, minimal.shown.script, like)
    return replace(minimal, files={**minimal.files, **logs})

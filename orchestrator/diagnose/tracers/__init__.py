"""From a change between two cells to its place in the program. Each symptom has its own way."""

from ...model.benchmark import ServeTask
from ...model.metrics import FAILURE, METRICS, OUTPUT
from ..subject import Subject
from ..testbed import Testbed
from .crash import CrashTracer
from .memory import MemoryTracer
from .numbers import NumbersTracer
from .start import StartTracer
from .steps import StepTracer
from .tracer import Tracer

_BY_METRIC: dict[str, type[Tracer]] = {
    FAILURE: CrashTracer,
    OUTPUT: NumbersTracer,
    **dict.fromkeys(("first_call", "startup", "set_up", "first_step"), StartTracer),
    **{name: MemoryTracer for name, metric in METRICS.items() if metric.unit == "bytes"},
}


def tracer_for(testbed: Testbed, subject: Subject) -> Tracer:
    if isinstance(testbed.task_of(subject.benchmark), ServeTask):  # which is watched in one way
        return StepTracer(testbed, subject)
    return _BY_METRIC.get(subject.gap.metric, StepTracer)(testbed, subject)

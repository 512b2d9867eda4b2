"""Times small programs in both cells, in rounds, as any benchmark is."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ...model.answer import Gap, Quantity
from ...model.benchmark import BuiltinTask, Task
from ...model.text import digest
from ..search.costs import CostExperiment
from ..testbed import Testbed
from .small_scripts import Ends

_MOST_ROUNDS = 8  # One that needs more has lost too little to matter


@dataclass(frozen=True, kw_only=True)
class ReplayTask(BuiltinTask):
    @property
    def asks_for_pinning(self) -> bool:
        return bool(self.cores)


def replay_of(calls: Iterable[tuple[str, int]], like: Task) -> ReplayTask:
    """On the cores that the benchmark had. Each call is a program, and how often to run it."""
    params = {"calls": list(map(list, calls))}
    name, cores = f"replay-{digest(params, 8)}", like.cores or int(like.asks_for_pinning) or None
    own = {"file": "replay.py", "function": "bench_replay", "params": params}
    return ReplayTask(name, {name: None}, name, cores=cores, **own)  # type: ignore[arg-type]


def replayed(
    testbed: Testbed, ends: Ends, tasks: Iterable[Task], within: Mapping[Quantity, float]
) -> dict[Quantity, Gap]:
    """`within` has the log ratio that is negligible in each. The first is the likeliest."""
    measure = testbed.measurer(ends.__getitem__, [*{task.name: task for task in tasks}.values()])
    options = replace(testbed.options, max_rounds=min(testbed.options.max_rounds, _MOST_ROUNDS))
    experiment, (first, *others) = CostExperiment(measure, [0, 1], options), within
    are_beside = all(math.isinf(within[each]) for each in others)
    if not (are_beside and experiment.splits(first, [1], beside=others)):
        experiment.settle(within, [(0, 1)])
    return {each: experiment.gap(each, 0, 1) for each in within if experiment.has(each, 0, 1)}

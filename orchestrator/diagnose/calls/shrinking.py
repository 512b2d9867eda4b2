"""Looks into both cells' steps, screens their calls, and replays the suspects in both."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...analysis.observed import Observed
from ...model.answer import Gap, Quantity
from ...model.benchmark import BuiltinTask, CommandTask, Task
from ...model.metrics import METRICS
from ...model.text import counted, digest
from ...spec import values
from ...worker.protocol import Ask, Profiled
from ...worker.results import RecordedCall
from ..search.costs import CostExperiment
from ..subject import Inspected, Subject, failures_in
from ..testbed import Testbed
from . import programs, shares, suspects
from .profiled import profiled_calls
from .shares import Replay
from .suspects import Suspect

Ends = Sequence[Mapping[str, str]]  # the good cell's values, then the slow cell's

MOST_ROUNDS = 8  # of replays. One that needs more has lost too little to matter
_MOST_OF_IT = 0.8
_GPU_BOUND = 0.7  # of a step spent in kernels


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


class Shrinker:
    def __init__(self, testbed: Testbed, subject: Subject) -> None:
        self._testbed, self._ends, self._gap = testbed, subject.ends, subject.gap
        self._task = testbed.task_of(subject.benchmark)
        observed = Observed(subject.run)
        self._results = [observed.result(cell.id, subject.benchmark) for cell in subject.cells]
        self.conditions: tuple[dict[str, str], dict[str, str]] = {}, {}
        self.problem: str | None = None
        self._known = subject.inspected
        metric = METRICS[subject.gap.metric]
        self._is_of_the_whole_job = bool(metric.of_whole_run) and metric.unit == "seconds"
        self.is_about_time = subject.gap.metric == "time" or self._is_of_the_whole_job

    def _inspect_as(self, task: Task) -> Inspected | None:
        self._testbed.progress.show("profiling both cells", 0, 1)
        both = self._testbed.observe_each(self._ends, [task], Profiled())
        if not all(
            seen.profiles for seen in both
        ):  # a profiler now and then takes its process down
            both = self._testbed.observe_each(self._ends, [task], Profiled())
        for side, seen in zip(("good", "slow"), both, strict=True):
            failures = failures_in(seen)
            if not seen.profiles and failures and self._gap.ratio:
                self.problem = (
                    f"The {side} cell's steps could not be looked into: {failures[0].text}"
                )
            if not seen.profiles or any(failure.kind == "no steps" for failure in failures):
                return None
        return Inspected.of(both, task.name)

    @property
    def _is_timed_by_steps(self) -> bool:
        return not isinstance(self._task, CommandTask) or bool(self._task.steps)

    def inspect(self) -> Inspected | None:
        """By steps where they hold the slowdown, so that set-up doesn't count."""
        task, ratio = self._task, self._gap.ratio
        if self._known and self._gap.metric == "time":
            return self._known
        if isinstance(task, CommandTask) and self._is_of_the_whole_job:
            return self._inspect_as(replace(task, steps=None))
        if isinstance(task, CommandTask) and not task.steps and ratio and self.is_about_time:
            seen = self._inspect_as(replace(task, steps="auto", metric=None, output=None))
            if seen and seen.slow.step_seconds > seen.good.step_seconds * math.sqrt(ratio):
                return seen
        return self._inspect_as(task)

    def lost(self, seen: Inspected) -> float:
        """In seconds a step, from the benchmark's own costs in the two cells."""
        costs = self._gap.costs
        assert costs
        has_metric = isinstance(self._task, CommandTask) and self._task.metric
        if self._is_timed_by_steps or (seen.slow.is_whole and not has_metric):
            return costs[1] - costs[0]
        # What it prints covers a part of its work that we can't see.
        work = sum(seconds for seconds, _ in (seen.slow.kernels or seen.slow.operators).values())
        covered = work if seen.slow.is_whole else seen.slow.step_seconds
        grown = seen.slow.step_seconds - seen.good.step_seconds
        by_ratio = covered * (1 - costs[0] / costs[1])
        return by_ratio if has_metric and not seen.slow.is_whole else max(grown, by_ratio)

    def _note_conditions(self) -> dict[str, str]:
        """What the benchmark sets in one cell alone. Returns the settings that both have."""
        good, slow = (result.settings if result else {} for result in self._results)
        for own, result, other in zip(self.conditions, self._results, (slow, good), strict=True):
            if result:
                own.update({f"env.{n}": v for n, v in result.variables.items() if "***" not in v})
                for name, value in result.settings.items():
                    axis, differs = f"set.{name}", other.get(name, value) != value
                    if differs and not (
                        values.axis_problem(axis) or values.value_problem(axis, value)
                    ):
                        own[axis] = value
        first, second = map(values.settings_of, self._ends)
        shared = dict(sorted(first.items() & second.items()))
        is_on_a_cpu, threads = not self._testbed.on_gpu, good.get("threads")
        if is_on_a_cpu and threads and threads == slow.get("threads"):
            shared["threads"] = threads
        return shared

    def _program(self, call: RecordedCall) -> str:
        settings = {**self._shared, **call.settings}
        apart = self.conditions[0].keys() | self.conditions[1].keys()
        return programs.program_for(
            call, {n: v for n, v in settings.items() if f"set.{n}" not in apart}
        )

    def _replay(
        self, ends: Ends, chosen: Sequence[Suspect], lost: float
    ) -> tuple[list[Replay], Gap | None]:
        def task_for(suspect: Suspect) -> BuiltinTask:
            calls = zip(map(self._program, suspect.calls), shares.repeats(suspect), strict=True)
            return replay_of(calls, self._task)

        bare = replay_of([(programs.BARE_BACKWARD, 1)], self._task)
        tasks, options = list(map(task_for, chosen)), self._testbed.options
        measure = self._testbed.measurer(
            ends.__getitem__, [*{t.name: t for t in tasks}.values(), bare]
        )
        quantities = [Quantity(t.name, s.metric) for t, s in zip(tasks, chosen, strict=True)]
        margins = [math.log1p(suspects.NEGLIGIBLE * lost / each.good_seconds) for each in chosen]
        within = dict(zip(quantities, margins, strict=True))
        if any(programs.has_backward(call) for each in chosen for call in each.calls):
            within[Quantity(bare.name)] = math.inf
        options = replace(options, max_rounds=min(options.max_rounds, MOST_ROUNDS))
        experiment = CostExperiment(measure, [0, 1], options)
        if len(within) > 1 or not experiment.splits(quantities[0], [1]):
            experiment.settle(within, [(0, 1)])
        gaps = {q: experiment.gap(q, 0, 1) for q in within if experiment.has(q, 0, 1)}
        replays = [
            Replay(suspect, gaps[quantity], self._program(suspect.calls[0]))
            for suspect, quantity in zip(chosen, quantities, strict=True)
            if quantity in gaps
        ]
        return replays, gaps.get(Quantity(bare.name))

    def replays(self, seen: Inspected, lost: float) -> tuple[list[Replay], Gap | None]:
        """Those of the suspects, and that of a backward pass with no work in it."""
        if not seen.slow.torch_calls:
            return [], None
        testbed, self._shared = self._testbed, self._note_conditions()
        ends = [{**end, **own} for end, own in zip(self._ends, self.conditions, strict=True)]
        grown = {c.name: c.share for c in profiled_calls(seen.good, seen.slow, lost) if c.where}
        is_plain = sum(grown.values()) > _MOST_OF_IT  # then others could only seem slower by chance
        calls = suspects.to_screen(seen.good, seen.slow)
        sources = {c.id: self._program(c) for c in calls if c.name in grown or not is_plain}
        testbed.progress.show(f"timing {counted(len(sources), 'distinct call')} in each cell", 0, 1)
        screened = [
            own or {} for own in testbed.ask_each(ends, Ask("screen", {"sources": sources}))
        ]
        in_kernels = sum(seconds for seconds, _ in seen.slow.kernels.values())
        metric = "device" if in_kernels > _GPU_BOUND * seen.slow.step_seconds else "time"
        if not (chosen := suspects.choose(seen.good, seen.slow, screened, lost, metric)):
            return [], None
        testbed.progress.say(f"replaying {counted(len(chosen), 'suspect')} in both cells")
        return self._replay(ends, chosen, lost)

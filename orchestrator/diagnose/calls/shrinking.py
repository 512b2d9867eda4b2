"""Looks into both cells' steps, screens their calls, and replays the suspects in both."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...analysis.observed import Observed
from ...model.answer import Gap, Quantity
from ...model.benchmark import BuiltinTask, CommandTask, Task
from ...model.errors import MatrixError
from ...model.text import counted
from ...spec import values
from ..asides import builtin, replay_of
from ..search.experiment import Experiment
from ..session import SearchSession
from ..subject import Subject
from . import programs, shares, suspects
from .profile import Profile, RecordedCall, profile_from
from .shares import Replay
from .suspects import Screened, Suspect

Ends = Sequence[Mapping[str, str]]  # the good cell's values, then the slow cell's

MOST_ROUNDS = 8  # of replays. One that needs more has lost too little to matter
_TRIES = 2  # since a profiler now and then takes its process down
_GPU_BOUND = 0.7  # of a step spent in kernels


@dataclass(frozen=True)
class Inspected:
    good: Profile
    slow: Profile
    opened: tuple[str, ...] | None  # the user's files. None where they could not be watched


class Shrinker:
    def __init__(self, session: SearchSession, subject: Subject, ends: Ends) -> None:
        self._session, self._ends, self._name = session, ends, subject.benchmark
        self._task = session.task_of(self._name)
        observed = Observed(subject.run)
        self._results = [observed.result(cell.id, self._name) for cell in subject.cells]
        self.conditions: tuple[dict[str, str], dict[str, str]] = {}, {}
        self.problem: str | None = None

    @property
    def cycle(self) -> int:
        return 0

    def _look_into(self, side: str, typed: Mapping[str, str], task: Task) -> Mapping[str, Any]:
        self._session.progress.say(f"looking into the {side} cell")
        for _ in range(_TRIES):
            try:
                whole = self._session.inspect(typed, [task], cycle=self.cycle).result
            except MatrixError as error:
                whole = {"reason": str(error)}
            result = whole.get("results", {}).get(self._name, whole)
            if "functions" in result or "steps were found" in (result.get("reason") or ""):
                return {**result, "opened": whole.get("opened")}
        self.problem = f"The {side} cell's steps could not be looked into: {result.get('reason')}"
        self._session.progress.say(f"FAILED   {self.problem}")
        return {}

    def _inspect_as(self, task: Task) -> Inspected | None:
        profiles, opened = [], []
        for side, typed in zip(("good", "slow"), self._ends, strict=True):
            result = self._look_into(side, typed, task)
            if "steps were found" in (result.get("reason") or "") or not (
                profile := profile_from(result)
            ):
                return None
            profiles.append(profile)
            opened.append(result["opened"])
        files = None if None in opened else tuple(sorted({f for own in opened for f in own or ()}))
        return Inspected(profiles[0], profiles[1], files)

    @property
    def _is_timed_by_steps(self) -> bool:
        return not isinstance(self._task, CommandTask) or bool(self._task.steps)

    def inspect(self, ratio: float | None) -> Inspected | None:
        """By steps where they hold a slowdown of this `ratio`, so that set-up doesn't count."""
        task = self._task
        if isinstance(task, CommandTask) and not task.steps and ratio:
            seen = self._inspect_as(replace(task, steps="auto", metric=None, output=None))
            if seen and seen.slow.step_seconds > seen.good.step_seconds * math.sqrt(ratio):
                return seen
        return self._inspect_as(task)

    def lost(self, seen: Inspected, costs: Sequence[float]) -> float:
        """In seconds a step, from the benchmark's own costs in the two cells."""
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
        is_on_a_cpu, threads = self._session.options.device == "cpu", good.get("threads")
        if is_on_a_cpu and threads and threads == slow.get("threads"):
            shared["threads"] = threads
        return shared

    def _screen(self, typed: Mapping[str, str], sources: Mapping[str, str]) -> Screened:
        task = builtin("replay.py", "screen", self._task, sources=sources)
        try:
            results = self._aside.inspect(typed, [task]).result.get("results", {})
        except MatrixError as error:
            results = {task.name: {"reason": str(error)}}
        if "answer" not in (result := results.get(task.name, {})):
            self._session.progress.say(f"FAILED   to time the calls: {result.get('reason')}")
        screened: Screened = result.get("answer", {})
        return screened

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
        tasks, aside = list(map(task_for, chosen)), self._aside
        aside.change_header(tasks=(*{task.name: task for task in tasks}.values(), bare))
        quantities = [Quantity(t.name, s.metric) for t, s in zip(tasks, chosen, strict=True)]
        margins = [math.log1p(suspects.NEGLIGIBLE * lost / each.good_seconds) for each in chosen]
        within = dict(zip(quantities, margins, strict=True))
        if any(programs.has_backward(call) for each in chosen for call in each.calls):
            within[Quantity(bare.name)] = math.inf
        experiment = Experiment(aside.measurer(ends.__getitem__), [0, 1], aside.options)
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
        session, self._shared = self._session, self._note_conditions()
        ends = [{**end, **own} for end, own in zip(self._ends, self.conditions, strict=True)]
        self._aside = session.aside(
            "replays",
            ends,
            pin=session.options.pin and self._task.asks_for_pinning,
            max_rounds=min(session.options.max_rounds, MOST_ROUNDS),
        )
        sources = {
            call.id: self._program(call) for call in suspects.to_screen(seen.good, seen.slow)
        }
        session.progress.say(f"timing {counted(len(sources), 'distinct call')} in each cell")
        screened = [self._screen(typed, sources) for typed in ends]
        in_kernels = sum(seconds for seconds, _ in seen.slow.kernels.values())
        metric = "device" if in_kernels > _GPU_BOUND * seen.slow.step_seconds else "time"
        if not (chosen := suspects.choose(seen.good, seen.slow, screened, lost, metric)):
            return [], None
        session.progress.say(f"replaying {counted(len(chosen), 'suspect')} in both cells")
        return self._replay(ends, chosen, lost)

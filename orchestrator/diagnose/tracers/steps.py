"""Slower steps: the calls, kernels or Python functions that lost the time, and their replays."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...model.answer import Call, Explanation, Gap, Quantity
from ...model.benchmark import CommandTask
from ...model.metrics import METRICS
from ...model.text import counted
from ...spec import values
from ...worker.protocol import Ask, Profiled, Timed
from ...worker.results import RecordedCall
from ..calls import programs, sequences, shares, suspects, works
from ..calls.profiled import profiled_calls
from ..calls.shares import Replay
from ..calls.suspects import Suspect
from ..subject import Inspected, timed_parts
from .replays import replay_of, replayed
from .small_scripts import Ends
from .start import with_its_import_shown
from .tracer import Tracer

_MOST_OF_IT = 0.8
_GPU_BOUND = 0.7  # of a step spent in kernels
_MANY_FIGURES = 8  # that a script prints, which are then those of its steps


class StepTracer(Tracer):
    _conditions: tuple[dict[str, str], dict[str, str]]
    _shared: dict[str, str]

    @property
    def _is_of_the_whole_job(self) -> bool:
        return bool(METRICS[self.gap.metric].of_whole_run)

    @property
    def _is_timed_by_steps(self) -> bool:
        return not isinstance(self.task, CommandTask) or bool(self.task.steps)

    @property
    def _is_of_a_part(self) -> bool:
        """Of a step or a request, such as its first token."""
        return METRICS[self.gap.metric].goes_with_time or METRICS[self.gap.metric].echoes_time

    def _by_its_steps(self, task: CommandTask) -> Inspected | None:
        """If they hold the slowdown."""
        seen = self._inspect(replace(task, steps="auto", metric=None, output=None), Profiled())
        least = math.sqrt(self.gap.ratio or 1)
        return seen if seen and seen.slow.step_seconds > seen.good.step_seconds * least else None

    def _watch(self) -> Inspected | None:
        """Only what was timed, so that set-up doesn't count."""
        task, subject = self.task, self.subject
        if subject.inspected and (self.gap.metric == "time" or self._is_of_a_part):
            return subject.inspected
        if not isinstance(task, CommandTask) or (task.steps and not self._is_of_the_whole_job):
            return self._inspect(task, Profiled())
        whole = replace(task, steps=None, metric=None, output=None)
        if self._is_of_the_whole_job:
            return self._inspect(whole, Profiled())
        parts = subject.timed_parts
        if task.metric and parts is None:
            parts = timed_parts(self.testbed.observe_each(subject.ends, [task], Timed()))
        is_once = parts and parts.figures < _MANY_FIGURES
        if not (is_once or subject.has_no_slow_steps) and (seen := self._by_its_steps(task)):
            return seen
        return self._inspect(whole, Profiled(between=parts.between if parts else ()))

    @property
    def lost(self) -> float:
        """From the benchmark's own costs in the two cells."""
        seen, costs = self.seen, self.gap.costs
        if seen and costs and self._is_of_a_part:
            tokens = self.results[1].tokens if self.results[1] else None
            times = {"first_token": 1, "per_token": tokens or 1}.get(self.gap.metric)
            return (
                times * (costs[1] - costs[0])
                if times
                else seen.slow.step_seconds - seen.good.step_seconds
            )
        if not (seen and costs and (self.gap.metric == "time" or self._is_of_the_whole_job)):
            return 0.0
        has_metric = isinstance(self.task, CommandTask) and self.task.metric
        if self._is_timed_by_steps or (seen.slow.is_whole and not has_metric):
            return costs[1] - costs[0]
        # What it prints may be in any unit, and of any number of steps.
        by_ratio = shares.own_seconds(seen.slow) * (1 - costs[0] / costs[1])
        grown = seen.slow.step_seconds - seen.good.step_seconds
        return by_ratio if has_metric else max(grown, by_ratio)

    def _placed(
        self,
        found: Explanation,
        seen: Inspected,
        replays: Sequence[Replay] = (),
        bare_backward: Gap | None = None,
    ) -> Explanation:
        if (lost := self.lost) <= 0:
            return found
        kernels = works.work_diff(seen.good.kernels, seen.slow.kernels)
        operators = works.work_diff(seen.good.operators, seen.slow.operators)
        calls, left = shares.share_out(seen.good, seen.slow, replays, bare_backward, lost)
        slower = [replay.suspect for replay in replays if replay.gap.state == "slower"]
        profiled = {call.name for call in calls if call.status == "profiled"}
        self.guilty = [each.calls[0] for each in sorted(slower, key=lambda each: -each.lost)]
        self.guilty += [call for call in seen.slow.torch_calls or () if call.name in profiled]
        return replace(
            found,
            kind=works.kind_of_slowdown(kernels if self.testbed.on_gpu else operators, lost),
            kernels=works.worth_showing(kernels),
            operators=works.worth_showing(operators),
            calls=calls,
            unexplained=left,
            leads=tuple(shares.other_leads(seen.good, seen.slow)),
            is_whole=seen.slow.is_whole,
        )

    def _note_conditions(self) -> None:
        """What the benchmark sets in one cell alone, and the settings that both have."""
        self._conditions = {}, {}
        good, slow = (result.settings if result else {} for result in self.results)
        for own, result, other in zip(self._conditions, self.results, (slow, good), strict=True):
            if result:
                own.update({f"env.{n}": v for n, v in result.variables.items() if "***" not in v})
                for name, value in result.settings.items():
                    axis, differs = f"set.{name}", other.get(name, value) != value
                    if differs and not (
                        values.axis_problem(axis) or values.value_problem(axis, value)
                    ):
                        own[axis] = value
        first, second = map(values.settings_of, self.subject.ends)
        self._shared = dict(sorted(first.items() & second.items()))
        is_on_a_cpu, threads = not self.testbed.on_gpu, good.get("threads")
        if is_on_a_cpu and threads and threads == slow.get("threads"):
            self._shared["threads"] = threads

    @property
    def _ends(self) -> Ends:
        return [
            {**end, **own} for end, own in zip(self.subject.ends, self._conditions, strict=True)
        ]

    def _settings_for(self, call: RecordedCall) -> dict[str, str]:
        apart = self._conditions[0].keys() | self._conditions[1].keys()
        return {
            n: v for n, v in {**self._shared, **call.settings}.items() if f"set.{n}" not in apart
        }

    def _program(self, call: RecordedCall) -> str:
        return programs.program_for(call, self._settings_for(call))

    def _replay(self, chosen: Sequence[Suspect]) -> tuple[list[Replay], Gap | None]:
        """Those of the suspects, and that of a backward pass with no work in it."""
        tasks = [
            replay_of(
                zip(map(self._program, own.calls), shares.repeats(own), strict=True), self.task
            )
            for own in chosen
        ]
        bare = replay_of([(programs.BARE_BACKWARD, 1)], self.task)
        quantities = [Quantity(t.name, s.metric) for t, s in zip(tasks, chosen, strict=True)]
        margins = [math.log1p(suspects.NEGLIGIBLE * self.lost / own.good_seconds) for own in chosen]
        within = dict(zip(quantities, margins, strict=True))
        if any(programs.has_backward(call) for each in chosen for call in each.calls):
            within[Quantity(bare.name)] = math.inf
        gaps = replayed(self.testbed, self._ends, [*tasks, bare], within)
        replays = [
            Replay(suspect, gaps[quantity], self._program(suspect.calls[0]))
            for suspect, quantity in zip(chosen, quantities, strict=True)
            if quantity in gaps
        ]
        return replays, gaps.get(Quantity(bare.name))

    def _eager_calls(self, found: Explanation, seen: Inspected) -> Explanation:
        testbed, lost = self.testbed, self.lost
        grown = {c.name: c.share for c in profiled_calls(seen.good, seen.slow, lost) if c.where}
        is_plain = sum(grown.values()) > _MOST_OF_IT  # then others could only seem slower by chance
        calls = suspects.to_screen(seen.good, seen.slow)
        sources = {c.id: self._program(c) for c in calls if c.name in grown or not is_plain}
        testbed.progress.show(f"timing {counted(len(sources), 'distinct call')} in each cell", 0, 1)
        asked = Ask("screen", {"sources": sources})
        screened = [own or {} for own in testbed.ask_each(self._ends, asked)]
        in_kernels = sum(seconds for seconds, _ in seen.slow.kernels.values())
        metric = "device" if in_kernels > _GPU_BOUND * seen.slow.step_seconds else "time"
        if not (chosen := suspects.choose(seen.good, seen.slow, screened, lost, metric)):
            return found
        testbed.progress.say(f"replaying {counted(len(chosen), 'suspect')} in both cells")
        return self._placed(found, seen, *self._replay(chosen))

    def _by_a_program(
        self, call: Call, program: str, beside: str | None = None
    ) -> tuple[Call, list[Gap]]:
        """The call, proved if that is surely slower; and the gaps of both programs."""
        tasks = [replay_of([(each, 1)], self.task) for each in filter(None, (program, beside))]
        within = {Quantity(task.name): math.inf for task in tasks} | {Quantity(tasks[0].name): 0.0}
        gaps = replayed(self.testbed, self._ends, tasks, within)
        gap = gaps.get(Quantity(tasks[0].name))
        if not (gap and gap.state == "slower" and gap.costs):
            return call, []
        # It must hold a good part of what was lost, and not some other small change.
        if (gap.ratio or 1) < min(1.5, (self.gap.ratio or 1) ** (call.share / 2)):
            return call, []
        proved = replace(
            call, status="proved", ratio=gap.ratio, interval=gap.interval, program=program
        )
        return replace(proved, replay_seconds=gap.costs), list(gaps.values())

    def _compiled_kernel(self, call: Call) -> Call:
        log = self._eager_log(1)
        if not (log and (calls := sequences.first_stretch(log, call.lines))):
            return call
        self.testbed.progress.say("compiling those lines by themselves in both cells")
        options = log.compile_options[calls[0].region - 1]
        compiled, eager = (
            sequences.timed(sequences.function_for(log, calls, o)) for o in (options, None)
        )
        call, gaps = self._by_a_program(call, compiled, eager)
        if gaps[1:] and gaps[0].ratio and gaps[1].interval:
            shows, (low, high) = (gaps[1].ratio or 1) ** 2 > gaps[0].ratio, gaps[1].interval
            is_sure = low > 1 if shows else high < gaps[0].ratio
            call = replace(call, in_eager=shows if is_sure else None)
        if call.replay_seconds and call.is_generated:
            trial = programs.with_its_time(compiled, call.replay_seconds[1], self.testbed.on_gpu)
            self._trial = trial, math.sqrt(math.prod(call.replay_seconds))
        return call

    def _on_new_shapes(self, call: Call, seen: Inspected) -> Call:
        own = [each for each in seen.slow.torch_calls or () if each.name == call.name]
        if not (own and (program := programs.on_new_shapes(own, self._settings_for(own[0])))):
            return call
        self.testbed.progress.say("replaying it on ever new shapes in both cells")
        call, gaps = self._by_a_program(call, program)
        return replace(call, needs_new_shapes=bool(gaps))

    def prove(self, found: Explanation) -> Explanation:
        if not (seen := self.seen) or self.lost <= 0:
            return found
        self._note_conditions()
        found = replace(found, conditions=self._conditions)
        first = found.calls[0] if found.calls else None
        if first and first.status == "profiled":
            if first.fused:
                first = self._compiled_kernel(first)
            elif first.clock != "device" and shares.has_new_shapes(seen.slow):
                first = self._on_new_shapes(first, seen)
            if first.status == "proved":
                return replace(found, calls=(first, *found.calls[1:]))
        is_in_python = first and first.status == "sampled" and first.share > _MOST_OF_IT
        is_in_a_collective = first and first.is_a_collective and first.share > _MOST_OF_IT
        if seen.slow.torch_calls and not (is_in_python or is_in_a_collective):
            found = self._eager_calls(found, seen)
        return with_its_import_shown(self, found)

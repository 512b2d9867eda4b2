"""What all ways of finding a place share."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ...analysis.observed import Observed
from ...model.answer import TRACES, Explanation
from ...model.axes import family
from ...model.axis_kinds import REWRITE
from ...model.benchmark import CommandTask, Task
from ...model.fingerprint import ChangedFacts, ranked
from ...model.metrics import METRICS
from ...report.wording import sentence
from ...worker.protocol import Ask, Profiled
from ...worker.results import CallLog, Outcome, RecordedCall
from ..calls.behaviour import changed_options, differences_in_behaviour
from ..calls.ranks import ranks_of
from ..calls.requests import parts_of
from ..remedies import Remedy
from ..subject import Inspected, Subject, failures_in
from ..testbed import Testbed

_FEW_OPTIONS = 2  # that differ, and so are each worth a trial on the workload


def _has_broken(seen: Outcome) -> bool:
    has_raised = any(profile.raised for profile in seen.profiles.values())
    return bool(failures_in(seen)) and (has_raised or not seen.profiles)


class Tracer:
    """`look` takes one process of each cell. `prove` then tests what that showed."""

    def __init__(self, testbed: Testbed, subject: Subject) -> None:
        self.testbed, self.subject, self.gap = testbed, subject, subject.gap
        self.task, observed = testbed.task_of(subject.benchmark), Observed(subject.run)
        self.results = [observed.result(cell.id, subject.benchmark) for cell in subject.cells]
        self.asked = self.task, Profiled()  # for what was `seen`
        self.guilty: list[RecordedCall] = []  # the likeliest first
        # A small compiled program that shows the change, and the least `symptom` that does.
        self._trial: tuple[str, float | str] | None = None
        self._problem: str | None = None

    def _watch(self) -> Inspected | None:
        raise NotImplementedError

    @cached_property
    def seen(self) -> Inspected | None:
        return self._watch()

    @property
    def lost(self) -> float:
        """Seconds of a profile's step, where the change is one of time."""
        return 0.0

    def _unread(self) -> Task:
        """A watch may end it before it has printed what is looked for."""
        is_a_command = isinstance(self.task, CommandTask)
        return replace(self.task, metric=None, output=None) if is_a_command else self.task  # type: ignore[call-arg]

    def _inspect(self, task: Task, how: Profiled) -> Inspected | None:
        testbed, ends, self.asked = self.testbed, self.subject.ends, (task, how)
        testbed.progress.show("looking into both cells", 0, 1)
        at_once = how.subject in ("numbers", "memory")  # which time nothing
        both = testbed.observe_each(ends, [task], how, at_once)
        # Memory may have run short, and a profiler now and then takes its process down.
        if how.subject != "crash" and any(map(_has_broken, both)):
            both = testbed.observe_each(ends, [task], how)
        for side, seen in zip(("good", "slow"), both, strict=True):
            failures = failures_in(seen)
            if _has_broken(seen) and how.subject != "crash":
                self._problem = f"The {side} cell could not be looked into: {failures[0].text}"
                return None
            has_no_steps = any(failure.kind == "no steps" for failure in failures)
            if not seen.profiles or (has_no_steps and how.follows_steps):
                return None
        return Inspected.of(both, task.name)

    def _eager_log(self, side: int, steps: int = 1) -> CallLog | None:
        """Of the calls within compiled code, by a run in which nothing is compiled."""
        how = Profiled("calls", steps, eager=True)
        seen = self.testbed.observe(self.subject.ends[side], [self._unread()], how)
        return next((profile.log for profile in seen.profiles.values()), None)

    def changed_facts(self) -> ChangedFacts:
        good, bad = self.subject.cells
        moved = Observed(self.subject.run).moved_with((good.id, bad.id), {}, self.subject.benchmark)
        for axis, value in good.axes.items():
            if family(axis) == "env" and value != bad.axes[axis]:
                moved.setdefault(axis, (value, bad.axes[axis]))
        return ranked(moved, self.testbed.on_gpu)

    def _keep_the_traces(self, traces: Sequence[str]) -> None:
        for name, trace in zip(TRACES, traces, strict=True) if all(traces) else ():
            (file := self.testbed.folder.path / name).parent.mkdir(exist_ok=True)
            file.write_bytes(base64.b64decode(trace))

    def look(self) -> Explanation:
        seen, subject = self.seen, self.subject
        found = Explanation(
            subject.benchmark,
            subject.run.header.id,
            kind=METRICS[self.gap.metric].slowdown,
            differences=dict(self.changed_facts()),
            leads=(sentence(self._problem),) if self._problem else (),
            parts=parts_of((seen.good, seen.slow) if seen else (None, None), self.results),
        )
        if not seen:
            return found
        self._keep_the_traces([seen.good.trace, seen.slow.trace])
        found = replace(
            found,
            behaviour=tuple(differences_in_behaviour(seen.good, seen.slow)),
            ranks=ranks_of(seen.good, seen.slow),
            opened=seen.opened,
            imported=tuple(sorted({*seen.good.imported, *seen.slow.imported})),
            unpublished=(seen.good.unpublished, seen.slow.unpublished),
        )
        return self._placed(found, seen)

    def _placed(self, found: Explanation, seen: Inspected) -> Explanation:
        raise NotImplementedError

    def prove(self, found: Explanation) -> Explanation:
        return found

    def inductor_remedies(self) -> Iterator[Remedy]:
        """The few options that differ, or else the one that cures the small program."""
        if not (seen := self.seen) or not seen.slow.inductor_options:
            return
        options, why = changed_options(seen.good, seen.slow), "the good cell has it so"
        if self._trial and not 0 < len(options) <= _FEW_OPTIONS:
            self.testbed.progress.say("trying Inductor's options on the small program")
            own, earlier = seen.slow.inductor_options, seen.good.inductor_options
            new = {
                name: False for name, value in own.items() if value is True and name not in earlier
            }
            asked = {"source": self._trial[0], "likely": {**options, **new}, "sign": self._trial[1]}
            (found,) = self.testbed.ask_each(self.subject.ends[1:], Ask("curing_option", asked))
            options, why = dict([found] if found else []), "it cures the small program"
        for name, value in list(options.items())[:_FEW_OPTIONS]:
            yield Remedy(REWRITE, f"inductor {name}={value}", why)

"""More memory: the lines that hold it, and whether they leak."""

from dataclasses import replace

from ...model.answer import Explanation
from ...model.benchmark import CommandTask
from ...report.calls import short_name
from ...worker.protocol import Profiled
from ..calls import programs
from ..calls.allocations import grown_lines
from ..subject import Inspected
from .small_scripts import figures_in, shown_by
from .tracer import Tracer

_SECONDS, _FEWEST_STEPS, _MOST_STEPS = 8.0, 12, 100  # enough for a leak to show
_LEAST_MEGABYTES = 4


class MemoryTracer(Tracer):
    def _watch(self) -> Inspected | None:
        seconds = max((own.seconds for own in self.results if own and own.samples), default=1.0)
        steps = min(max(round(_SECONDS / seconds), _FEWEST_STEPS), _MOST_STEPS)
        runs_to_its_end = isinstance(self.task, CommandTask) and not self.task.steps
        return self._inspect(self._unread(), Profiled("memory", 0 if runs_to_its_end else steps))

    def _placed(self, found: Explanation, seen: Inspected) -> Explanation:
        on_the_gpu = self.testbed.on_gpu and self.gap.metric != "host_memory"
        devices = {"cuda" if on_the_gpu else "cpu", *["cpu"] * (self.gap.metric == "memory_growth")}
        good, slow = (
            [a for a in s.allocations if a.device in devices] for s in (seen.good, seen.slow)
        )
        grown = grown_lines(good, slow)
        self.guilty = [own.call for _, own in grown[:1] if own.call]
        calls = tuple(call for call, _ in grown)
        left = 1 - sum(call.share for call in calls) if slow else None
        return replace(found, calls=calls, unexplained=left)

    def prove(self, found: Explanation) -> Explanation:
        if not self.guilty:
            return found

        def shows(*printed: str) -> bool:
            sizes = figures_in(printed, "MB")
            return bool(sizes and sizes[1] > max(1.2 * sizes[0], sizes[0] + _LEAST_MEGABYTES))

        (call,), first = self.guilty, found.calls[0]
        program = programs.program_for(call, call.settings)
        script = programs.memory_script(program, on_gpu=first.clock == "device")
        title = f"{short_name(call.name)} {'leaks' if first.leaks else 'takes more'} memory"
        if not (shown := shown_by(self.testbed, self.subject, script, title, shows)):
            return found
        return replace(
            found, shown=shown, calls=(replace(first, status="proved"), *found.calls[1:])
        )

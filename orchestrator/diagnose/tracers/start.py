"""A slower start: the import, the Python call or the phase of compiling that lost the time."""

from dataclasses import replace

from ...model.answer import COMPILING, Call, Explanation
from ...model.benchmark import CommandTask
from ...worker.protocol import Profiled
from ...worker.results import Profile
from ..calls import shares
from ..subject import Inspected
from .small_scripts import figures_in, shown_by
from .tracer import Tracer

_WORTH_A_MENTION = 0.2  # of the lost time
_SURELY_GREW = 1.5
_IMPORT = """import time

began = time.perf_counter()
{}
print(f"It took {{time.perf_counter() - began:.3f}} s")
"""


def grown_phases(good: Profile, slow: Profile, lost: float) -> list[Call]:
    found = []
    for phase, after in slow.compile_phases.items():
        before = good.compile_phases.get(phase, 0.0)
        if (
            after >= _SURELY_GREW * before
            and (share := (after - before) / lost) >= _WORTH_A_MENTION
        ):
            found.append(Call(COMPILING, "profiled", (before, after), (1, 1), share, text=phase))
    return shares.scaled_to(sorted(found, key=lambda call: -call.share), 1)


def with_its_import_shown(tracer: Tracer, found: Explanation) -> Explanation:
    """Where that lost the time, by the import of a library that leads to it."""
    call = next((call for call in found.calls[:1] if call.name.startswith("import ")), None)
    if not (call and call.text):
        return found

    def shows(*printed: str) -> bool:
        seconds = figures_in(printed, "s")
        lost = call.seconds[1] - call.seconds[0]
        return bool(seconds and seconds[1] > max(seconds[0] + lost / 2, 1.3 * seconds[0]))

    script, title = _IMPORT.format(call.text), f"`{call.text}` is slower"
    return replace(found, shown=shown_by(tracer.testbed, tracer.subject, script, title, shows))


class StartTracer(Tracer):
    def _watch(self) -> Inspected | None:
        task, how = self._unread(), Profiled("start", steps=1)
        if self.gap.metric != "startup":
            return self._inspect(task, how)
        # A function's process has imported torch before anything can watch it.
        importing = CommandTask(task.name, {task.name: None}, command="python -c 'import torch'")
        seen = self._inspect(importing, how)
        has_lost_it = seen and seen.slow.step_seconds - seen.good.step_seconds > self.lost / 2
        return seen if has_lost_it else self._inspect(task, how)

    @property
    def lost(self) -> float:
        return self.gap.costs[1] - self.gap.costs[0] if self.gap.costs else 0.0

    def _placed(self, found: Explanation, seen: Inspected) -> Explanation:
        if self.lost <= 0:
            return found
        calls = tuple(grown_phases(seen.good, seen.slow, self.lost))
        if (left := 1 - sum(call.share for call in calls)) > 0.5:
            calls, left = shares.share_out(seen.good, seen.slow, [], None, self.lost)
        return replace(found, calls=calls, unexplained=left, is_whole=True)

    def prove(self, found: Explanation) -> Explanation:
        return with_its_import_shown(self, found)

"""A failure: the line that raises, and the call or the import that does so by itself."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ...model.answer import Call, Explanation
from ...report.calls import short_name
from ...worker.protocol import Ask, Profiled
from ...worker.results import COMPILED, CallLog
from ..calls import sequences
from ..subject import Inspected
from ..symptoms.printed import is_the_same_failure
from .small_scripts import shown_by
from .tracer import Tracer

_WORKS = "It works."
_STEPS = 3  # within which the good cell's compiled code has all been called, as a rule


class CrashTracer(Tracer):
    def _watch(self) -> Inspected | None:
        surveyed = self.subject.surveyed
        return (
            surveyed
            if surveyed and surveyed.slow.raised
            else self._inspect(self._unread(), Profiled("crash"))
        )

    def _placed(self, found: Explanation, seen: Inspected) -> Explanation:
        if not (raised := seen.slow.raised):
            return replace(found, behaviour=())
        name = COMPILED if (raised.within or "").startswith("torch/_dynamo/") else raised.name
        within = raised.within if raised.where not in (None, raised.within) else None
        call = Call(name, "raised", (0, 0), (1, 1), 1, raised.where or raised.within, within)
        return replace(found, calls=(call,), behaviour=())  # one of the two did not get far

    def _compiled(self, log: CallLog, region: int) -> Iterator[str]:
        """The smallest part of that compiled code that still raises, and then all of it."""
        eager = self._eager_log(0, _STEPS)
        if not (eager and (calls := sequences.in_region(eager, region))):
            return
        spans, options = sequences.windows(len(calls)), log.compile_options[region - 1]
        parts = [sequences.function_for(eager, calls[low:high], options) for low, high in spans]
        trial = "\ndef symptom():\n    run(*make_inputs())\n    return 0\n"
        windows = [(*span, part + trial) for span, part in zip(spans, parts, strict=True)]
        sign = re.split(r"[: ]", self.gap.detail or "")[0].rpartition(".")[2]
        asked = Ask("smallest", {"windows": windows, "sign": sign})
        (path,) = self.testbed.ask_each(self.subject.ends[1:], asked)
        for place in dict.fromkeys([*path[-1:], *path[:1]] if path else []):
            self._trial = windows[place][2], sign
            yield sequences.called(parts[place])

    def _scripts(self, seen: Inspected) -> Iterator[tuple[str, str]]:
        """Each with what it calls."""
        if seen.slow.raised and (statement := seen.slow.raised.statement):
            yield f'{statement}\n\nprint("{_WORKS}")\n', f"`{statement}`"
            return
        log = seen.slow.log
        if not log and "torch" in seen.slow.imported:
            watched = self.testbed.observe(
                self.subject.ends[1], [self._unread()], Profiled("crash")
            )
            log = next((profile.log for profile in watched.profiles.values()), None)
        if log and (call := log.raised) and call.name == COMPILED:
            yield from ((script, COMPILED) for script in self._compiled(log, call.region))
        elif log and call and call.described is not None:
            yield sequences.called(sequences.function_for(log, [call])), short_name(call.name)

    def prove(self, found: Explanation) -> Explanation:
        def shows(good: str, bad: str) -> bool:
            return good.endswith(_WORKS) and is_the_same_failure(self.gap.detail or "", bad)

        for script, name in self._scripts(self.seen) if self.seen else ():
            if shown := shown_by(self.testbed, self.subject, script, f"{name} fails", shows):
                return replace(found, shown=shown)
        return found

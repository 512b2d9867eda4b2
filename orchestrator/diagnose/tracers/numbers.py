"""A changed output: the first call whose result differs on the same input, and why."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace

from ...analysis.outputs import rounding_in
from ...model.answer import Divergence, Explanation, Shown
from ...report.calls import short_name
from ...worker.protocol import Ask, Profiled
from ...worker.results import COMPILED, CallLog, LoggedCall
from ..calls import sequences
from ..calls.divergence import Suspect, suspects_in
from ..subject import Inspected
from .small_scripts import shown_by
from .tracer import Tracer

_STEPS = 8
_MOST_REPLAYS = 3
_FAR = 10  # times the other cell's error, or times rounding
_LINE = re.compile(r"^(.+): norm (\S+), checksum (\S+), off (.+) by (\S+)$", re.MULTILINE)


def _differing(good: str, bad: str, rounding: float) -> list[tuple[re.Match[str], re.Match[str]]]:
    """The lines of a script's results that differ by more than rounding."""

    def differ(old: re.Match[str], new: re.Match[str]) -> bool:
        (size, total), (new_size, new_total) = ((float(m[2]), float(m[3])) for m in (old, new))
        if (old[2], old[3]) == (new[2], new[3]):
            return False
        return not (
            math.isclose(size, new_size, rel_tol=rounding) and abs(total - new_total) <= rounding
        )

    return [pair for pair in zip(*map(_LINE.finditer, (good, bad)), strict=False) if differ(*pair)]


def _rounding(log: CallLog, calls: Sequence[LoggedCall]) -> float:
    dtypes = {log.values[n].dtype for call in calls for n in (*call.inputs, *call.outputs)}
    return max(map(rounding_in, {"float64", *dtypes}))


def _divergence(suspect: Suspect) -> Divergence:
    call = suspect.call
    return Divergence(
        call.name,
        call.where or call.within,
        "forward" if call.forward is None else "backward",
        suspect.error if math.isfinite(suspect.error) else None,
        suspect.reason,
        call.within if call.where not in (None, call.within) else None,
    )


class NumbersTracer(Tracer):
    def _watch(self) -> Inspected | None:
        return self._inspect(self._unread(), Profiled("numbers", _STEPS))

    def _suspects(self, seen: Inspected | None) -> list[Suspect]:
        if not (seen and seen.good.log and seen.slow.log):
            return []
        return list(itertools.islice(suspects_in(seen.good.log, seen.slow.log), _MOST_REPLAYS))

    def _placed(self, found: Explanation, seen: Inspected) -> Explanation:
        if not (log := seen.slow.log) or not log.calls:
            return found
        if not (suspects := self._suspects(seen)):
            count = f"the first {len(log.calls):,}" if log.is_cut else "its"
            return replace(found, leads=(f"None of {count} calls to torch gives another result.",))
        if (first := _divergence(suspects[0])).reason != "rounding":
            return replace(found, diverges=first)
        lead = (
            "No call differs by more than rounding, which later calls then make grow. The first "
            f"that rounds otherwise is {short_name(first.name)}, at {first.where}."
        )
        return replace(found, leads=(lead,))

    def _shown(self, function: str, name: str, rounding: float) -> Shown | None:
        def shows(good: str, bad: str) -> bool:
            return bool(_differing(good, bad, rounding))

        title, script = f"{name} gives another result", sequences.checked(function)
        return shown_by(self.testbed, self.subject, script, title, shows)

    def _proved(
        self, found: Explanation, at: Divergence, shown: Shown, rounding: float
    ) -> Explanation:
        lines = _differing(*shown.printed, rounding)
        errors = [max(float(pair[side][5]) for pair in lines) for side in (0, 1)]
        good, bad = (error if math.isfinite(error) else None for error in errors)
        is_telling = lines[0][0][4] == "float64" and not max(errors) < _FAR * min(errors) + rounding
        is_of_gradients = all(pair[0][1].startswith("gradient") for pair in lines)
        at = replace(
            at,
            direction="backward" if is_of_gradients else at.direction,
            is_proved=True,
            from_float64=(good, bad) if is_telling else None,
        )
        if is_of_gradients:
            shown = replace(shown, title=shown.title.replace("result", "gradient"))
        return replace(found, diverges=at, shown=shown)

    def _replayed(self, found: Explanation, log: CallLog, suspect: Suspect) -> Explanation | None:
        call = suspect.call if suspect.call.forward is None else log.calls[suspect.call.forward]
        if suspect.reason != "result" or not sequences.can_be_written(call):
            return None
        rounding, name = _rounding(log, [call]), short_name(call.name)
        if not (shown := self._shown(sequences.function_for(log, [call]), name, rounding)):
            return None
        self.guilty = [log.described[call.described or 0]]
        return self._proved(found, _divergence(suspect), shown, rounding)

    def _within_compiled_code(self, found: Explanation, suspect: Suspect) -> Explanation:
        """By both cells' eager runs, and then by ever smaller parts of it, compiled."""
        at = _divergence(suspect)
        eager = self._inspect(self._unread(), Profiled("numbers", _STEPS, eager=True))
        if not (eager and (log := eager.slow.log)):
            return found
        for inner in self._suspects(eager)[:1]:
            if inner.reason != "rounding" and inner.call.region:
                own = self._replayed(found, log, inner) or replace(
                    found, diverges=_divergence(inner)
                )
                return replace(own, diverges=own.diverges and replace(own.diverges, in_eager=True))
        at, region = replace(at, in_eager=False), suspect.call.region
        if not (calls := sequences.in_region(log, region)):
            return replace(found, diverges=at)
        spans, rounding = sequences.windows(len(calls)), _rounding(log, calls)
        options = log.compile_options[region - 1]
        parts = [sequences.function_for(log, calls[low:high], options) for low, high in spans]
        windows = [(*s, sequences.with_its_error(p)) for s, p in zip(spans, parts, strict=True)]
        self.testbed.progress.say("compiling ever smaller parts of it")
        asked = Ask("smallest", {"windows": windows, "sign": 3 * rounding})
        (path,) = self.testbed.ask_each(self.subject.ends[1:], asked)
        for place in dict.fromkeys([*(path or [])[-1:], 0]):
            if shown := self._shown(parts[place], "A compiled function", rounding):
                part = calls[slice(*spans[place])]
                lines = tuple(dict.fromkeys(filter(None, (call.within for call in part))))
                names = tuple(dict.fromkeys(short_name(call.name) for call in part))
                at = replace(at, where=part[0].where or at.where, lines=lines, calls=names)
                self._trial = windows[place][2], 3 * rounding
                return self._proved(found, at, shown, rounding)
        return replace(found, diverges=at)

    def prove(self, found: Explanation) -> Explanation:
        suspects = self._suspects(self.seen) if found.diverges else []
        if suspects and suspects[0].call.name == COMPILED:
            return self._within_compiled_code(found, suspects[0])
        for suspect in suspects:
            assert self.seen and self.seen.slow.log
            if proved := self._replayed(found, self.seen.slow.log, suspect):
                return proved
            # A fault that needs the real values shows in no replay, and still comes first.
            if suspect.reason != "result" or suspect.is_on_equal_inputs:
                break
        return found

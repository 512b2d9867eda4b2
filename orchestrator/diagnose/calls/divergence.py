"""Two cells' logs of calls -> the first whose result differs on the same input. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...analysis.outputs import rounding_in
from ...model.answer import Reason
from ...worker.results import CallLog, LoggedCall, Value

_AMPLIFIED = 30  # times the error of its inputs, which a well-behaved call doesn't pass
_MOST_TWINS = 8
_PLAINLY_OTHER = 0.05


@dataclass(frozen=True)
class Suspect:
    call: LoggedCall  # of the bad cell
    reason: Reason
    error: float
    is_on_equal_inputs: bool = False  # bit for bit, so that no rounding can have grown into it


def distance(old: Value, new: Value) -> float:
    """Relative to the larger of the two."""
    if (old.shape, old.not_finite) != (new.shape, new.not_finite):
        return math.inf
    return math.dist(old.sums, new.sums) / (max(math.hypot(*v.sums) for v in (old, new)) or 1)


def _tolerance(*values: Value) -> float:
    return max((rounding_in(v.dtype) for v in values if _is_float(v.dtype)), default=0.0)


def _is_float(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


class _Reference:
    """The good cell's calls and values, to look the bad cell's up in."""

    def __init__(self, log: CallLog) -> None:
        self.log = log
        calls, values = defaultdict(list), defaultdict(list)
        for call in log.calls:
            calls[self.kind_of(call, log)].append(call)
        for value in set(log.values):
            values[value.shape].append(value)
        self._calls = {
            k: (own, np.array([self._row(c, log) for c in own])) for k, own in calls.items()
        }
        self._values = {k: (own, np.array([v.sums for v in own])) for k, own in values.items()}

    @staticmethod
    def kind_of(call: LoggedCall, log: CallLog) -> tuple[object, ...]:
        return call.name, call.forward is None, *(log.values[n].shape for n in call.inputs)

    @staticmethod
    def _row(call: LoggedCall, log: CallLog) -> list[float]:
        """Its inputs, each scaled so that none outweighs the others."""
        sums = [log.values[n].sums for n in call.inputs]
        return [each / (math.hypot(*own) or 1) for own in sums for each in own]

    def twins(self, call: LoggedCall, log: CallLog) -> list[LoggedCall]:
        """The calls of that kind whose inputs are nearest to its own."""
        own, rows = self._calls.get(self.kind_of(call, log), ([], np.empty((0, 0))))
        if not own or not call.inputs:
            return own
        distances = np.abs(rows - self._row(call, log)).sum(axis=1)
        nearest = np.argsort(distances, kind="stable")
        ties = int((distances <= distances[nearest[0]] + 1e-6).sum())
        return [own[n] for n in nearest[: max(ties, _MOST_TWINS)]]

    def nearest(self, value: Value) -> Value | None:
        own, rows = self._values.get(value.shape, ([], np.empty((0, 0))))
        return own[int(np.abs(rows - value.sums).sum(axis=1).argmin())] if own else None

    def has(self, value: Value) -> bool:
        near = self.nearest(value)
        return bool(near and distance(near, value) <= _tolerance(near, value))


class _Comparison:
    def __init__(self, good: CallLog, bad: CallLog) -> None:
        self._good, self._bad = _Reference(good), bad
        self._calls = bad.calls[: len(good.calls) if good.is_cut else None]

    def _pairs(self, old: Sequence[int], new: Sequence[int]) -> list[tuple[Value, Value]]:
        values = self._good.log.values, self._bad.values
        return [(values[0][a], values[1][b]) for a, b in zip(old, new, strict=False)]

    def _arguments(self, call: LoggedCall, log: CallLog) -> Sequence[str]:
        return log.described[call.described].arguments if call.described is not None else ()

    def _against_its_twin(self, call: LoggedCall) -> Suspect | None:
        """None where the good cell never makes that call on those inputs."""
        found = []
        for place, twin in enumerate(self._good.twins(call, self._bad)):
            inputs, outputs = (
                self._pairs(twin.inputs, call.inputs),
                self._pairs(twin.outputs, call.outputs),
            )
            if all(distance(*pair) <= _tolerance(*pair) for pair in inputs):
                error = max((distance(*pair) for pair in outputs), default=0.0)
                given = max((distance(*pair) for pair in inputs), default=0.0)
                found.append((error, given, place, twin, outputs))
        if not found:
            return None
        error, given, _, twin, outputs = min(found)
        reason: Reason = "rounding"
        if any(old.dtype != new.dtype for old, new in outputs):
            reason = "dtype" if error > rounding_in("float32") else reason
        elif any(distance(*pair) > max(_tolerance(*pair), _AMPLIFIED * given) for pair in outputs):
            is_exact = not any(_is_float(new.dtype) for _, new in outputs)
            are_alike = self._arguments(twin, self._good.log) == self._arguments(call, self._bad)
            reason = "random numbers" if call.is_random else "result" if are_alike else "arguments"
            reason = "rounding" if is_exact and given else reason  # as where argmax meets a tie
        return Suspect(call, reason, error, not given)

    def _is_undone(self, place: int) -> bool:
        """Whether all that is made from its result is as in the good cell, or it was only drawn."""
        call, values = self._calls[place], self._bad.values
        tainted, unused = set(call.outputs), set(call.outputs)
        for later in self._calls[place + 1 :]:
            if later.forward is None and not tainted.isdisjoint(later.inputs):
                if not later.outputs:  # it has left torch
                    return False
                new = {n for n in later.outputs if not self._good.has(values[n])}
                tainted, unused = tainted | new, (unused - set(later.inputs)) | new
        return not unused or (call.is_random and tainted == set(call.outputs))

    def _is_another_call(self, call: LoggedCall) -> bool:
        values = self._bad.values
        has_a_new_result = any(
            _is_float(values[n].dtype) and not self._good.has(values[n]) for n in call.outputs
        )
        is_of_known = call.inputs and all(self._good.has(values[n]) for n in call.inputs)
        return bool(call.forward is None and is_of_known and has_a_new_result)

    def _first_other_input(self) -> Suspect | None:
        made = {n for call in self._calls for n in call.outputs}
        for call in self._calls:
            for value in (self._bad.values[n] for n in call.inputs if n not in made):
                near = self._good.nearest(value)
                if (error := distance(near, value) if near else math.inf) > _PLAINLY_OTHER:
                    return Suspect(call, "input", error)
        return None

    def suspects(self) -> Iterator[Suspect]:
        others, rounded = [], None
        for place, call in enumerate(self._calls):
            if not (found := self._against_its_twin(call)):
                others.append(place)
            elif found.reason == "rounding":
                rounded = rounded or (found if found.error and found.is_on_equal_inputs else None)
            elif not self._is_undone(place):
                # Its result may have been too small a part of what followed to be noticed there.
                forward = call.forward is not None and self._against_its_twin(
                    self._calls[call.forward]
                )
                yield forward if forward and forward.reason != "rounding" else found
        for place in others:
            if self._is_another_call(call := self._calls[place]) and not self._is_undone(place):
                near = self._good.nearest(value := self._bad.values[call.outputs[0]])
                reason: Reason = "random numbers" if call.is_random else "call"
                yield Suspect(call, reason, distance(near, value) if near else math.inf)
                return
        yield from filter(None, [self._first_other_input(), rounded])


def suspects_in(good: CallLog, bad: CallLog) -> Iterator[Suspect]:
    """The likeliest first: a call that both make, another call, other data, and mere rounding."""
    return _Comparison(good, bad).suspects()

"""One host against another. They share no rounds, so each one's drift counts as noise."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..model.answer import Gauge
from ..model.findings import CONFIDENCE, DEVIATIONS_A_MAD, ERROR_RATE, Comparison, Finding, State
from ..model.run import Run
from .design import Design, Move
from .judge import LEAST_DIFFERENCE, MIN_ROUNDS
from .levels import LEAST_VARIANCE, critical
from .series import Floats, costs_of

_GROSS = 5.0  # deviations


def _without_slow_outliers(logs: Floats) -> Floats:
    """At most one in four, as within a host."""
    ordered, middle = np.sort(logs), np.median(logs)
    spread = max(DEVIATIONS_A_MAD * float(np.median(np.abs(logs - middle))), 0.01)
    gross = int((ordered > middle + _GROSS * spread).sum())
    return ordered[: len(logs) - min(gross, len(logs) // 4)]


@dataclass(frozen=True)
class _Welch:
    estimate: float
    error: float
    degrees: float
    rounds: int

    @classmethod
    def of(cls, old: Floats, new: Floats) -> "_Welch":
        rounds, kept = min(len(old), len(new)), [_without_slow_outliers(s) for s in (old, new)]
        estimate = float(kept[1].mean() - kept[0].mean())
        if rounds < MIN_ROUNDS:
            return cls(estimate, math.inf, 1, rounds)
        parts = [max(float(s.var(ddof=1)), LEAST_VARIANCE) / len(s) for s in kept]
        degrees = sum(parts) ** 2 / sum(
            p**2 / (len(s) - 1) for p, s in zip(parts, kept, strict=True)
        )
        return cls(estimate, math.sqrt(sum(parts)), degrees, rounds)

    def interval(self, alpha: float) -> tuple[float, float]:
        margin = min(self.error * critical(self.degrees, alpha), 50)
        return self.estimate - margin, self.estimate + margin


class AcrossHosts:
    """A host is a cause by itself only where every pair of cells across the two shows it."""

    def __init__(self, run: Run, within: Sequence[Finding]) -> None:
        self._run, self._within, self._options = run, within, run.header.options
        self._logs: dict[Gauge, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.findings: list[Finding] = []
        self.comparisons: list[Comparison] = []
        if len({cell.host for cell in run.header.cells}) < 2:
            return
        for process in run.counted_processes():
            for gauge, cost, _ in costs_of(process):
                result = process.results.get(gauge.benchmark)
                if gauge.metric in ("time", *self._options.check) and not (
                    result and result.profiled
                ):
                    self._logs[gauge][process.cell].append(math.log(cost))
        for gauge, by_cell in self._logs.items():
            cells = [cell for cell in run.header.cells if cell.id in by_cell]
            design = Design([cell.axes for cell in cells], run.header.axes)
            moves = [m for m in design.moves if cells[m.old[0]].host != cells[m.new[0]].host]
            for move in moves:
                self._judge(
                    gauge, design, move, [cell.id for cell in cells], len(self._logs) * len(moves)
                )

    def _judge(self, gauge: Gauge, design: Design, move: Move, ids: list[str], tests: int) -> None:
        pairs = tuple((ids[old], ids[new]) for old, new in zip(move.old, move.new, strict=True))
        logs, threshold = self._logs[gauge], math.log1p(self._options.threshold)
        each = [_Welch.of(np.array(logs[old]), np.array(logs[new])) for old, new in pairs]
        old = design.named({axis: was for axis, was, _ in move.changes})
        new = design.named({axis: now for axis, _, now in move.changes})
        first, sign = each[0], math.copysign(1, each[0].estimate)
        alpha = ERROR_RATE / 2 / tests / self._options.looks
        lost = math.exp(min(logs[pairs[0][0]])) * math.expm1(first.estimate)
        changed = abs(lost) >= LEAST_DIFFERENCE[gauge.metric] and all(
            sign * w.estimate > threshold and min(sign * end for end in w.interval(alpha)) > 0
            for w in each
        )
        if changed:
            low, high = first.interval((1 - CONFIDENCE) / tests)
            ratios = [math.exp(w.estimate) for w in each]
            cause = {axis: value for axis, value in new.items() if value is not None}
            self.findings.append(
                Finding(
                    *gauge,
                    ratio=ratios[0],
                    interval=(math.exp(low), math.exp(high)),
                    cause=cause,
                    old=old,
                    confounded=len(old) > 1,
                    ends=pairs[0],
                    pairs=pairs,
                    pairs_agreeing=len(pairs),
                    ratios=(min(ratios), max(ratios)),
                )
            )
        involved = any("host" in f.cause and (f.benchmark, f.metric) == gauge for f in self._within)
        widest = max(each, key=lambda w: max(map(abs, w.interval(1 - CONFIDENCE))))
        low, high = widest.interval(1 - CONFIDENCE)
        bound = max(-low, high)
        state: State = (
            "changed" if changed or involved else "same" if bound <= threshold else "unclear"
        )
        self.comparisons.append(
            Comparison(
                *gauge,
                old=old,
                new=new,
                state=state,
                ratio=math.exp(widest.estimate),
                pairs=len(pairs),
                rounds=widest.rounds,
                ends=pairs[0],
                interval=(math.exp(low), math.exp(high)) if bound < 10 else None,
                ruled_out=math.expm1(bound) if state != "changed" and bound < 10 else None,
                why=None if state != "unclear" else "noise" if bound < 10 else "rounds",
            )
        )

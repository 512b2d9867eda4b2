"""The cells of a run, the fastest first, over the benchmarks that all of them ran."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ..model.findings import Analysis
from ..model.run import Run
from .cells import CellSummary
from .observed import Observed
from .outputs import movement, steady_output

_FEWEST_ROUNDS = 3
_ERRORS_APART = 3  # the best of many was picked by looking, so it must lead by a wide margin


@dataclass(frozen=True)
class Ranked:
    summary: CellSummary
    ratio: float  # the geometric mean of its costs over the baseline's
    error: float  # of that ratio's logarithm. Infinite where the rounds are too few
    memory: float | None  # the highest peak, in bytes
    same_output: bool | None  # None where no output could be compared
    largest_loss: tuple[str, float] | None  # among the benchmarks that a finding names
    has_failed: bool


@dataclass(frozen=True)
class Ranking:
    cells: Sequence[Ranked] = ()
    baseline: CellSummary | None = None
    benchmarks: Sequence[str] = ()
    left_out: Sequence[str] = ()  # benchmarks that some cell lacks
    threshold: float = 0.0

    @property
    def best(self) -> Ranked | None:
        """The fastest that ran everything, and changed no output."""
        usable = (c for c in self.cells if not c.has_failed and c.same_output is not False)
        return next(usable, None)

    def are_alike(self, one: Ranked, other: Ranked) -> bool:
        noise = _ERRORS_APART * math.hypot(one.error, other.error)
        return abs(math.log(one.ratio / other.ratio)) <= max(noise, math.log1p(self.threshold))


def shown_seconds(analysis: Analysis, summary: CellSummary, benchmark: str) -> float | None:
    """The time that ratios are taken between, so that a table agrees with its sentence."""
    measured = summary.benchmarks.get(benchmark)
    fitted = analysis.fitted_seconds.get((summary.cell.id, benchmark))
    return fitted or (measured.seconds if measured else None)


def _error(summary: CellSummary, names: Sequence[str]) -> float:
    """One slow process slows all of its benchmarks, so their errors don't average out."""
    own = [summary.benchmarks[name] for name in names]
    if any(each.rounds < _FEWEST_ROUNDS for each in own):
        return math.inf
    return fmean((each.spread or 0) / math.sqrt(each.rounds) for each in own)


def rank_cells(run: Run, analysis: Analysis, cells: Sequence[CellSummary]) -> Ranking:
    """The baseline is the first cell that was measured."""
    every = [
        (c, {n: s for n in c.benchmarks if (s := shown_seconds(analysis, c, n))}) for c in cells
    ]
    timed = [(summary, costs) for summary, costs in every if costs]
    anywhere = dict.fromkeys(name for _, costs in timed for name in costs)
    names = [name for name in anywhere if all(name in costs for _, costs in timed)]
    if len(timed) < 2 or not names:
        return Ranking()
    (baseline, base), observed = timed[0], Observed(run)
    outputs = {n: steady_output(observed.processes(baseline.cell.id), n) for n in base}
    changed = {f.benchmark for f in analysis.findings if f.metric == "time"}.intersection(base)
    threshold, found = run.header.options.threshold, []
    for summary, costs in timed:
        processes, own = observed.processes(summary.cell.id), summary.benchmarks.values()
        pairs = [(old, steady_output(processes, n)) for n, old in outputs.items() if old]
        moved = [bool(movement(old, new)) for old, new in pairs if new]
        loss = max(((costs[n] / base[n], n) for n in changed if n in costs), default=(1.0, ""))
        found.append(
            Ranked(
                summary,
                math.exp(fmean(math.log(costs[name] / base[name]) for name in names)),
                _error(summary, names),
                max((m.others["memory"] for m in own if "memory" in m.others), default=None),
                False if any(moved) else True if moved and len(moved) == len(pairs) else None,
                (loss[1], loss[0]) if loss[0] > 1 + threshold else None,
                summary.status == "failed" or any(m.status == "failed" for m in own),
            )
        )
    left_out = sorted(anywhere.keys() - set(names))
    return Ranking(sorted(found, key=lambda c: c.ratio), baseline, names, left_out, threshold)

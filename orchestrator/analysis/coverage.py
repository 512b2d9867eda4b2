"""What was asked for and never compared. Any of it rules out an all-clear."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ..model.answer import Quantity
from ..model.axes import describe_some
from ..model.benchmark import benchmark_names
from ..model.cell import Cell
from ..model.findings import NotCompared
from ..model.metrics import METRICS, OUTPUT, costs_in, quantities_of
from ..model.run import SAMPLES_NEEDED, Run
from ..model.text import listed
from ..stats.budget import Decision
from .cells import NOT_REACHED, CellSummary
from .outputs import steady_output
from .pairs import DecidedSeries
from .series import comparison_sets

Problem = tuple[str, str | None]  # what happened, and the cell's own words for why

_FAILED = "failed"


def _problem(summary: CellSummary, quantity: Quantity, has_value: bool) -> Problem | None:
    if summary.reason == NOT_REACHED:
        return "not reached before the run ended", None
    for part in (summary, summary.benchmarks.get(quantity.benchmark)):
        if part and part.status in ("failed", "skipped"):
            return part.status, part.reason
    if quantity.metric == OUTPUT and not has_value:
        return "not measured", "it has no output that repeats; seed it, or give it an `output`"
    needed = SAMPLES_NEEDED.get(quantity.metric)
    why = f"it takes {needed} samples in a process, each of one step or request" if needed else None
    return None if has_value else ("not measured", why)


def _is_skipped_everywhere(summaries: Sequence[CellSummary], benchmark: str) -> bool:
    """A cell that failed whole is an omission in every other benchmark, so it needs no say here."""
    states = {s.benchmarks[benchmark].status for s in summaries if benchmark in s.benchmarks}
    return states == {"skipped"} and all(
        benchmark in s.benchmarks or s.status != "ok" for s in summaries
    )


def _where(some: Sequence[Cell], every: Sequence[Cell]) -> str:
    names = describe_some([cell.axes for cell in some], [cell.axes for cell in every])
    return f" with {listed(names, most=3)}" if names else ""


def _missing_cells(run: Run, summaries: Sequence[CellSummary]) -> Iterator[NotCompared]:
    by_id, header = {summary.cell.id: summary for summary in summaries}, run.header
    check, sets = header.options.check, comparison_sets(header)
    # A failure counts even where only figures of the whole process are checked.
    of_benchmarks = any(METRICS[metric].of_result for metric in check)
    quantities = quantities_of(
        benchmark_names(header.tasks), check if of_benchmarks else ("time", *check)
    )
    is_nightly = header.kind == "nightly"  # on most nights, nothing has moved
    every = list({cell.id: cell for cells in sets for cell in cells}.values())
    has: dict[tuple[str, str], set[str]] = defaultdict(set)
    for process in run.counted_processes():
        for metric in check:
            has[process.cell, metric].update(costs_in(process, metric))
    for cell in every if OUTPUT in check else ():
        own_processes = [p for p in run.counted_processes() if p.cell == cell.id]
        names = benchmark_names(header.tasks)
        has[cell.id, OUTPUT].update(name for name in names if steady_output(own_processes, name))
    for quantity in quantities:
        problems: dict[Problem, dict[str, Cell]] = defaultdict(dict)
        for cells in sets:
            own = [by_id[cell.id] for cell in cells]
            if _is_skipped_everywhere(own, quantity.benchmark):
                continue
            for cell, summary in zip(cells, own, strict=True):
                problem = _problem(
                    summary, quantity, quantity.benchmark in has[cell.id, quantity.metric]
                )
                is_asked = len(cells) > 1 and quantity.metric in check
                if problem and (is_asked or problem[0] == _FAILED):
                    problems[problem][cell.id] = cell
            if len(cells) == 1 and quantity.metric in check and not is_nightly:
                problems["measured in only one cell", None] = {cells[0].id: cells[0]}
        for (what, why), some in problems.items():
            reason = what + _where(list(some.values()), every) + (f": {why}" if why else "")
            yield NotCompared(*quantity, reason, tuple(some), failed=what == _FAILED)


def _pairs_never_met(decided: DecidedSeries) -> Iterator[NotCompared]:
    series, pairs = decided.series, decided.decisions.pairs
    apart = "never measured on both sides in the same round"
    if METRICS[series.metric].depends_on_order:
        apart += ", after the same other benchmarks"
    for reason, chosen in (
        (str(decided.doubt), decided.doubted),
        (apart, (decided.decisions.contrast.rounds == 0) & ~decided.inert),
    ):
        if chosen.any():
            rows = np.unique([pairs.old[chosen], pairs.new[chosen]])
            cells = tuple(series.cells[row].id for row in rows)
            yield NotCompared(series.benchmark, series.metric, reason, cells)


def hidden_by_the_allocator(every: Sequence[DecidedSeries]) -> list[NotCompared]:
    """We settle the allocator, and the user's program may not, so that must not decide it."""
    slower: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for each in (each for each in every if (each.decisions.decision == Decision.SLOWER).any()):
        slower[each.series.metric][each.series.benchmark] = each.ids
    reason = (
        "slower only while the allocator returned its memory on every call, which a program that "
        "has run for a while seldom does; time your real script with `steps: auto`"
    )
    return [
        NotCompared(name, "time", reason, tuple(cells))
        for name, cells in slower["fresh_heap"].items()
        if name not in slower["time"]
    ]


def not_compared(
    run: Run, summaries: Sequence[CellSummary], checked: Sequence[DecidedSeries]
) -> list[NotCompared]:
    """Cells that `plan` skips, and benchmarks that every cell skips, were never going to be."""
    never_met = (omission for decided in checked for omission in _pairs_never_met(decided))
    return sorted(
        [*_missing_cells(run, summaries), *never_met], key=lambda omission: not omission.failed
    )

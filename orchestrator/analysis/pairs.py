"""A run -> a decision on every pair of cells, for each benchmark and metric.

The verdict, the clearing of axes and the stopping of rounds all come from here.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..model.metrics import METRICS, OF_THE_WHOLE_JOB, counts
from ..model.run import Run
from ..stats.arrays import Bools, Floats
from ..stats.budget import Budget, Decision
from ..stats.pairs import Decisions, decide_pairs
from .design import Design
from .observed import Observed
from .series import Series, series_of

_CHECKED_SHARE = 0.9  # of the error budget. The other metrics can't make a regression

_Frozen = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class DecidedSeries:
    series: Series
    design: Design
    decisions: Decisions
    inert: Bools  # over pairs: the change of value changed nothing that was loaded or set
    doubted: Bools  # a cell's figure can't be trusted, as under a profiler
    doubt: str | None  # why

    @property
    def ids(self) -> list[str]:
        return [cell.id for cell in self.series.cells]

    @property
    def is_settled(self) -> bool:
        decision, no_slower = self.decisions.decision, self.decisions.no_slower
        cleared = no_slower & (decision != Decision.UNDECIDED)
        return bool((cleared | (decision == Decision.SLOWER) | self.inert).all())


@lru_cache(maxsize=16)  # every look of a run has the same few
def _design(
    cells: tuple[_Frozen, ...], values: tuple[tuple[str, tuple[str, ...]], ...], along: str | None
) -> Design:
    return Design(list(map(dict, cells)), dict(values), along)


def design_of(series: Series, run: Run) -> Design:
    cells = tuple(tuple(cell.axes.items()) for cell in series.cells)
    along = "project" if run.header.options.against else None
    return _design(cells, tuple(run.header.axes.items()), along)


def _stacked(each: Sequence[Floats], filling: float) -> Floats:
    tables = np.full((len(each), len(each[0]), max(own.shape[1] for own in each)), filling)
    for table, own in zip(tables, each, strict=True):
        table[:, : own.shape[1]] = own
    return tables


def with_what_was_observed(
    series: Series, design: Design, decisions: Decisions, observed: Observed
) -> DecidedSeries:
    ids, name, pairs = [cell.id for cell in series.cells], series.benchmark, design.pairs
    doubts = [observed.doubt(cell, name, series.metric) for cell in ids]
    has_doubt = np.array(list(map(bool, doubts)))
    doubted = has_doubt[pairs.old] | has_doubt[pairs.new]
    decision = np.where(doubted, Decision.UNDECIDED, decisions.decision)
    inert = np.zeros_like(doubted)
    # A fingerprint can't hold everything, so a measured change outranks it.
    for move in (m for m in design.moves if (decision[m.places] <= Decision.SAME).all()):
        ends = ((ids[old], ids[new]) for old, new in zip(move.old, move.new, strict=True))
        axes = [design.axes[axis] for axis, _, _ in move.changes]
        inert[move.places] = observed.changed_nothing(ends, axes, name)
    decisions = replace(
        decisions,
        decision=decision,
        no_slower=inert | (decisions.no_slower & ~doubted),
        bound=np.where(doubted, np.inf, decisions.bound),
        worth_more_rounds=decisions.worth_more_rounds & ~(inert | doubted),
    )
    return DecidedSeries(
        series, design, decisions, inert, doubted, next(filter(None, doubts), None)
    )


def decide(run: Run, observed: Observed, checked: bool) -> list[DecidedSeries]:
    """For the metrics under `check`, or for all the others."""
    options, metrics = run.header.options, [m for m in METRICS if m not in OF_THE_WHOLE_JOB]
    servers = {task.name for task in run.header.tasks if getattr(task, "requests", None)}
    metrics = [m for m in metrics if counts(m, options.check) == checked]
    metrics = [m for m in metrics if checked or servers or not METRICS[m].echoes_time]
    every = series_of(run, metrics)
    every = [
        s for s in every if checked or s.benchmark in servers or not METRICS[s.metric].echoes_time
    ]
    share = _CHECKED_SHARE if checked else 1 - _CHECKED_SHARE
    budget = Budget.of(options).part(share / max(len(every), 1))
    batches: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for i, series in enumerate(every):
        batches[(series.metric, *(cell.id for cell in series.cells))].append(i)
    decided = {}
    for (metric, *_), places in batches.items():
        batch = [every[i] for i in places]
        design = design_of(batch[0], run)
        if not design.moves:  # one side is missing in every pair, which coverage.py tells of
            continue
        logs = _stacked([series.logs for series in batch], np.nan)
        rounding = _stacked([series.rounding for series in batch], 0.0)
        found = decide_pairs(logs, design.pairs, budget, METRICS[metric].least_difference, rounding)
        for i, decisions in zip(places, found, strict=True):
            decided[i] = with_what_was_observed(every[i], design, decisions, observed)
    return [decided[i] for i in sorted(decided)]


def to_be_cleared(run: Run, checked: Sequence[DecidedSeries]) -> list[DecidedSeries]:
    """The times that an all-clear would rest on. A nightly gives one to each cell by itself."""
    slower = [each for each in checked if (each.decisions.decision == Decision.SLOWER).any()]
    blamed = {each.ids[-1] for each in slower}
    timed = [each for each in checked if each.series.metric == "time"]
    if run.header.kind == "nightly":
        return [each for each in timed if each.ids[-1] not in blamed]
    return [] if slower else timed

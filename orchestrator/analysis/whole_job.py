"""What an all-clear on a script needs beyond its timed steps: that the rest of the job agrees.

Each cell runs undisturbed, first for a short while and then for the script's whole `watch`.
A part of the job that disagrees is run again, until it agrees or is a finding.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..model.benchmark import CommandTask
from ..model.findings import Finding, NotCompared
from ..model.metrics import METRICS, OF_THE_WHOLE_JOB
from ..model.run import FIRST_LOOK, Options, Run, WholeRun
from ..stats.budget import Budget, Decision
from ..stats.pairs import decide_pairs
from ..stats.rates import PLAINLY_BEYOND
from .attribution import Attribution
from .observed import Observed
from .pairs import DecidedSeries, design_of, with_what_was_observed
from .series import Series, series_of

MOST_ROUNDS = 10
_MOST_WATCHES = 5  # of time for each cell, since a round may take minutes
_GLANCE = 1 / 8  # of the watch. A slowdown that shows so soon is confirmed at that length
_JOB_AT_A_GLANCE = 2.5  # watches, so that only a plain difference counts then
_SHARE = 0.25  # of the error budget. A part is tested only where no timed step showed a change


@dataclass
class WholeJob:
    """The parts of the scripts' jobs, compared."""

    decided: list[DecidedSeries] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    omissions: list[NotCompared] = field(default_factory=list)
    # By benchmark: the cells that need an undisturbed round, and for how many seconds.
    open_cells: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    watches: dict[str, float] = field(default_factory=dict)


def tolerance_of(options: Options) -> float:
    """As a fraction. Whole runs share no drift, so they can't be told apart as finely as turns."""
    return options.threshold * PLAINLY_BEYOND


def longest_runs(run: Run) -> Run:
    """Without the undisturbed runs that longer ones have replaced."""
    longest: dict[str, float] = defaultdict(float)
    for name, whole in (item for p in run.counted_processes() for item in p.undisturbed.items()):
        longest[name] = max(longest[name], whole.watch)
    processes = (
        replace(p, undisturbed={n: w for n, w in p.undisturbed.items() if w.watch == longest[n]})
        if p.undisturbed
        else p
        for p in run.processes
    )
    return replace(run, processes=tuple(processes)) if longest else run


class _Script:
    """One benchmark's undisturbed runs."""

    def __init__(self, run: Run, name: str) -> None:
        task = next(task for task in run.header.tasks if name in task.reports)
        processes = run.counted_processes()
        self.watch = task.watch if isinstance(task, CommandTask) and task.steps else 0.0
        self.runs: dict[str, list[WholeRun]] = defaultdict(list)  # by cell
        for process in (process for process in processes if name in process.undisturbed):
            self.runs[process.cell].append(process.undisturbed[name])
        every = [whole for own in self.runs.values() for whole in own]
        self.is_cut = any(whole.is_cut for whole in every)
        self.watched = every[0].watch if every else self.watch * _GLANCE
        self.is_a_glance = self.is_cut and self.watched < self.watch
        printed = (r for p in processes if (r := p.results.get(name)) and r.warm_up_cost)
        seconds = [(r.warm_up_cost or 0) + sum(r.samples) for r in printed]
        seconds += [whole.whole_run for whole in every]
        self.size = {
            "seconds": _JOB_AT_A_GLANCE * self.watch
            if self.is_a_glance
            else min(seconds, default=0),
            "bytes": min((whole.memory for whole in every), default=0),
        }

    def may_repeat(self, cells: Sequence[str]) -> bool:
        rounds = min(len(self.runs[cell]) for cell in cells)
        seconds = max(sum(whole.whole_run for whole in self.runs[cell]) for cell in cells)
        has_time = seconds < (1 if self.is_a_glance else _MOST_WATCHES) * self.watch
        return bool(self.watch) and rounds < MOST_ROUNDS and (rounds < FIRST_LOOK or has_time)


@dataclass(frozen=True)
class _Suspect:
    series: Series
    least_difference: float
    places: list[int]  # of the pairs that disagree


def _suspects(
    run: Run, scripts: dict[str, _Script], asked: set[tuple[str, str]]
) -> Iterator[_Suspect]:
    """Other work only adds time, so each cell's best run stands for it."""
    tolerance = tolerance_of(run.header.options)
    for series in series_of(run, OF_THE_WHOLE_JOB):
        pairs, metric = design_of(series, run).pairs, METRICS[series.metric]
        if not all((series.benchmark, cell.id) in asked for cell in series.cells):
            continue
        job = scripts[series.benchmark].size[metric.unit]
        least = max(metric.least_difference, (metric.share_of_the_job or 0) * tolerance * job)
        best, runs = np.exp(np.nanmin(series.logs, axis=1)), np.isfinite(series.logs).sum(axis=1)
        before, after = best[pairs.old], best[pairs.new]
        is_apart = np.abs(after - before) > np.maximum(tolerance * np.minimum(before, after), least)
        # A baseline that had bad luck in its only run could hide a slowdown.
        is_unsure = np.minimum(runs[pairs.old], runs[pairs.new]) < 2
        is_unsure &= not scripts[series.benchmark].is_a_glance
        if places := np.flatnonzero(is_apart & ((after > before) | is_unsure)).tolist():
            yield _Suspect(series, least, places)


def _tested(suspect: _Suspect, run: Run, among: int, observed: Observed) -> DecidedSeries:
    options, series = run.header.options, suspect.series
    plan = replace(options, rounds=None, max_rounds=MOST_ROUNDS, threshold=tolerance_of(options))
    budget, design = Budget.of(plan).part(_SHARE / among), design_of(series, run)
    (decisions,) = decide_pairs(
        series.logs[None], design.pairs, budget, suspect.least_difference, series.rounding[None]
    )
    return with_what_was_observed(series, design, decisions, observed)


def _omission(suspect: _Suspect, decided: DecidedSeries) -> NotCompared:
    series, pairs = suspect.series, decided.decisions.pairs
    old, new = pairs.old[suspect.places], pairs.new[suspect.places]
    before, after = np.exp(np.nanmin(series.logs, axis=1)[[old[0], new[0]]])
    is_time = METRICS[series.metric].unit == "seconds"
    size = f"{after / before:.2f}x slower" if is_time else f"{(after - before) / 1e6:,.0f} MB more"
    runs = int(np.isfinite(series.logs[new[0]]).sum())
    reason = f"{size} in the best of {runs} runs, which are too few or too noisy to be sure"
    if after < before:
        reason = "run once on each side, and the two runs were too far apart"
    cells = tuple(decided.ids[row] for row in np.unique([old, new]))
    return NotCompared(series.benchmark, series.metric, reason, cells)


def without_echoes(findings: Sequence[Finding], run: Run) -> list[Finding]:
    """A part of the steps is news only where it moved by more than they all did."""
    ratios = {(f.benchmark, f.ends, f.metric): f.ratio or 0 for f in findings}
    margin = (1 + tolerance_of(run.header.options)) ** 2

    def is_news(f: Finding) -> bool:
        of_the_steps = ratios.get((f.benchmark, f.ends, "all_steps"), 0)
        if f.metric in ("last_steps", "in_model"):
            return (f.ratio or 0) > of_the_steps * margin
        # The whole of an endless script is only as much of it as we watched.
        is_cut = _Script(run, f.benchmark).is_cut
        if f.metric == "whole_run":
            return not (is_cut and of_the_steps)
        return f.metric != "all_steps" or is_cut or (f.benchmark, f.ends, "whole_run") not in ratios

    return list(filter(is_news, findings))


def compare_whole_jobs(run: Run, timed: Sequence[DecidedSeries], observed: Observed) -> WholeJob:
    """`timed` holds the times that are to be cleared."""
    found, run = WholeJob(), longest_runs(run)
    timed = [each for each in timed if not each.inert.all()]
    if not (run.header.options.covers_whole_jobs and timed):
        return found
    scripts = {name: _Script(run, name) for name in {each.series.benchmark for each in timed}}
    asked = {(each.series.benchmark, cell) for each in timed for cell in each.ids}
    suspects = list(_suspects(run, scripts, asked))
    tested = [(each, _tested(each, run, len(suspects), observed)) for each in suspects]
    for suspect, each in tested:
        if (each.decisions.decision[suspect.places] == Decision.SLOWER).any():
            found.decided.append(each)
            found.findings += [f for f in Attribution(each).findings() if f.kind == "slower"]
    blamed = {(f.benchmark, f.ends[1]) for f in found.findings}
    placed = {(f.benchmark, f.ends[1]) for f in found.findings if f.metric != "whole_run"}
    for suspect, each in tested:
        name, omission = suspect.series.benchmark, _omission(suspect, each)
        # A part that was very short varies more than the whole does, so it's decided later.
        settled = blamed if suspect.series.metric == "whole_run" else placed
        if not any((name, cell) in settled for cell in each.ids):
            found.omissions.append(omission)
            if scripts[name].may_repeat(omission.cells):
                found.open_cells[name].update(omission.cells)
                found.watches[name] = scripts[name].watched
    for each in timed:
        name, script = each.series.benchmark, scripts[each.series.benchmark]
        is_short = script.is_a_glance or not all(script.runs[cell] for cell in each.ids)
        if script.watch and is_short and not any((name, cell) in blamed for cell in each.ids):
            reason = "not yet run undisturbed for long, so only its first steps were seen"
            found.omissions.append(NotCompared(name, "time", reason, tuple(each.ids)))
            watch = script.watch if script.is_a_glance else script.watched
            if found.watches.setdefault(name, watch) == watch:
                found.open_cells[name].update(each.ids)
    found.findings = without_echoes(found.findings, run)
    return found

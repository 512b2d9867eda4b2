"""A run -> its analysis: first the verdict, from the pairs alone, and then its description."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from ..model.findings import Analysis, Finding, NotCompared, OftenSlow, OutputChange, Verdict
from ..model.metrics import METRICS, OUTPUT, counts
from ..model.run import Run
from ..stats.budget import Decision
from .attribution import Attribution
from .cells import CellSummary, summarize
from .comparisons import comparisons_of
from .coverage import hidden_by_the_allocator, not_compared
from .nightly import nightly_findings
from .observed import Observed
from .occasional import tallies, too_few_processes
from .output_changes import output_changes, output_findings
from .pairs import DecidedSeries, decide, to_be_cleared
from .whole_job import compare_whole_jobs

_ECHO = 1 / 3  # of a first call's change. Where the step explains less, the rest is news


def verdict_of(checked: Sequence[DecidedSeries], omissions: Sequence[NotCompared]) -> Verdict:
    if any((each.decisions.decision == Decision.SLOWER).any() for each in checked):
        return "regression"
    tested_something = not all(each.inert.all() for each in checked)
    all_clear = all(each.decisions.no_slower.all() for each in checked)
    return "none" if tested_something and all_clear and not omissions else "unclear"


def _only_echoes_the_step(finding: Finding, observed: Observed) -> bool:
    """A first call includes a step, so it is news only where it moved by much more."""
    costs = []
    for cell in finding.ends:
        results = [p.results.get(finding.benchmark) for p in observed.processes(cell)]
        both = [(r.first_call, r.seconds) for r in results if r and r.first_call]
        costs.append([median(figures) for figures in zip(*both, strict=True)])
    first_call, step = (new - old for old, new in zip(*costs, strict=True))
    return step / first_call > _ECHO if first_call else True


def _without_echoes(findings: list[Finding], run: Run, observed: Observed) -> list[Finding]:
    """A checked one goes only where a checked finding about the step says the same."""
    check = run.header.options.check
    said = [(f.benchmark, f.cause, f.kind) for f in findings if f.metric == "time" in check]
    # On a fresh heap, a change is news only where the benchmark's own time shows none.
    changed = {f.benchmark for f in findings if f.metric == "time"} if "time" in check else set()
    timed = [(f.benchmark, f.cause, f.kind) for f in findings if f.metric == "time"]
    return [
        f
        for f in findings
        if f.metric in check
        or not METRICS[f.metric].echoes_time
        or (f.benchmark, f.cause, f.kind) not in timed
        if f.metric != "fresh_heap" or f.benchmark not in changed
        if f.metric != "first_call"
        or ("first_call" in check and (f.benchmark, f.cause, f.kind) not in said)
        or not _only_echoes_the_step(f, observed)
    ]


def _unclear_pairs(each: DecidedSeries) -> set[tuple[str, str]]:
    found, ids = each.decisions, each.ids
    places = np.flatnonzero((found.decision == Decision.UNDECIDED) & ~each.inert & ~each.doubted)
    return {(ids[found.pairs.old[place]], ids[found.pairs.new[place]]) for place in places}


def _same_on_the_gpu(
    every: Sequence[DecidedSeries], unclear: Mapping[str, set[tuple[str, str]]]
) -> Iterator[str]:
    """Where only the host's noise stands in the way."""
    for each in (each for each in every if each.series.metric == "device"):
        found, ids, pairs = each.decisions, each.ids, unclear.get(each.series.benchmark)
        is_same = found.decision == Decision.SAME
        ends = zip(found.pairs.old[is_same], found.pairs.new[is_same], strict=True)
        if pairs and pairs <= {(ids[old], ids[new]) for old, new in ends}:
            yield each.series.benchmark


def _fitted_seconds(timed: Sequence[DecidedSeries]) -> dict[tuple[str, str], float]:
    found = {}
    for each in reversed(timed):  # a nightly's first reference has the last word
        fit, alone = each.decisions.fit, each.decisions.unpaired_levels
        level = np.where(fit.count > 0, fit.level, alone.estimate if alone else np.nan)
        for cell, seconds in zip(each.ids, np.exp(level).tolist(), strict=True):
            if math.isfinite(seconds):
                found[cell, each.series.benchmark] = seconds
    return found


def analyse(run: Run, summaries: Sequence[CellSummary] | None = None) -> Analysis:
    observed, check = Observed(run), run.header.options.check
    checked = decide(run, observed, checked=True)
    every = [*checked, *decide(run, observed, checked=False)]
    omissions = not_compared(run, summaries or summarize(run), checked)
    omissions += hidden_by_the_allocator(every) if "time" in check else []
    cleared = to_be_cleared(run, checked)
    whole = compare_whole_jobs(run, cleared, observed)
    # Where the timed part is unclear anyway, what else an all-clear would need goes without saying.
    all_but = [each for each in cleared if each.decisions.no_slower.all()]
    wanting = [*whole.omissions, *too_few_processes(all_but, run.header.options)]
    names = {each.series.benchmark for each in all_but} - {f.benchmark for f in whole.findings}
    omissions += [each for each in wanting if each.benchmark in names or each.metric != "time"]
    verdict = "regression" if whole.findings else verdict_of(checked, omissions)

    timed = [each for each in every if each.series.metric == "time"]
    findings = [f for each in timed if OUTPUT in check for f in output_findings(each, observed)]
    if findings:
        verdict = "regression"
    elif check == (OUTPUT,) and not omissions and not all(each.inert.all() for each in timed):
        verdict = "none"
    rebounds: list[Finding] = []
    changed_outputs: list[OutputChange] = []
    for each in every:
        attribution = Attribution(each)
        findings += (own := attribution.findings())
        rebounds += attribution.rebounds() if each.series.metric in check else []
        if each.series.metric == "time" and run.fingerprints:
            changed_outputs += output_changes(each, own, observed)
    unclear: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for each in timed:
        unclear[each.series.benchmark] |= _unclear_pairs(each)
    if "device" not in check:  # it is news only where the whole time could not be settled
        findings = [f for f in findings if f.metric != "device" or f.ends in unclear[f.benchmark]]
    findings = [*whole.findings, *_without_echoes(findings, run, observed)]
    findings = list(map(observed.completed, findings))
    findings.sort(
        key=lambda f: (
            not counts(f.metric, check),
            f.kind != "slower",
            f.metric != "whole_run",
            -f.size,
        )
    )
    if run.header.kind == "nightly":
        findings = nightly_findings(findings, run)
    return Analysis(
        verdict=verdict,
        findings=tuple(findings),
        comparisons=tuple(
            comparison
            for each in (*every, *whole.decided)
            if each.series.metric == "time" or counts(each.series.metric, check)
            for comparison in comparisons_of(each)
        ),
        not_compared=tuple(omissions),
        rebounds=tuple(rebounds),
        output_changes=tuple(changed_outputs),
        set_aside=frozenset(
            (each.series.cells[row].id, each.series.benchmark, each.series.rounds[column])
            for each in timed
            for row, column in np.argwhere(each.decisions.fit.set_aside).tolist()
        ),
        often_slow=tuple(
            OftenSlow(each.series.benchmark, each.series.cells[row].id)
            for each in timed
            for row in np.flatnonzero(each.decisions.fit.lopsided)
        ),
        same_on_the_gpu=tuple(dict.fromkeys(_same_on_the_gpu(every, unclear))),
        tallies=tuple(tallies(timed)) if run.header.kind == "nightly" else (),
        fitted_seconds=_fitted_seconds(timed),
    )

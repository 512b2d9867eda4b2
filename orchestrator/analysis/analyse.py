"""A run -> its analysis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import median

from ..model.findings import CONFIDENCE, ERROR_RATE, Analysis, Comparison, Finding, OutputChange
from ..model.run import METRICS, Run
from .design import Design, Move
from .hosts import AcrossHosts
from .judge import Judge, Standard
from .levels import OutlierRate, estimate_levels, limit_borrowing
from .nights import in_resolved_terms
from .observed import Observed
from .outputs import movement, steady_output
from .series import Series, series_of

_CHECKED_WEIGHT = 12  # how much more of it a metric under `check` gets than another
_PAIRS_READ_FOR_OUTPUTS = 4


def _standard(run: Run, series: Series, every: Sequence[Series]) -> Standard:
    options = run.header.options

    def weight(series: Series) -> int:
        return _CHECKED_WEIGHT if series.metric in options.check else 1

    share = weight(series) / sum(map(weight, every))
    alpha, interval_alpha = ERROR_RATE * share / options.looks, (1 - CONFIDENCE) * share
    return Standard(math.log1p(options.threshold), alpha, interval_alpha, options.max_rounds)


def _with_shares(findings: list[Finding]) -> list[Finding]:
    """Causes that have no axis in common multiply, so their logs add up to the whole."""
    shared = []
    for kind in ("slower", "faster"):
        alike = [finding for finding in findings if finding.kind == kind]
        axes = [axis for finding in alike for axis in finding.cause]
        if len(alike) > 1 and len(set(axes)) == len(axes):
            whole = sum(math.log(finding.ratio) for finding in alike)
            alike = [replace(finding, share=math.log(finding.ratio) / whole) for finding in alike]
        shared += alike
    return shared


def _only_echoes_the_step(finding: Finding, observed: Observed) -> bool:
    """A first call includes a step, so it is news only where it moved by much more."""
    costs = []
    for cell in finding.ends:
        results = [
            p.results[finding.benchmark]
            for p in observed.processes(cell)
            if finding.benchmark in p.results
        ]
        results = [result for result in results if result.first_call]
        costs.append(
            (median(r.first_call or 0 for r in results), median(median(r.samples) for r in results))
        )
    first_call, step = (new - old for old, new in zip(*costs, strict=True))
    return step / first_call > 1 / 3 if first_call else True


class _Analyser:
    def __init__(self, run: Run) -> None:
        self._run, self.observed = run, Observed(run)
        self._design = cache(
            lambda rows: Design([run.header.cells[i].axes for i in rows], run.header.axes)
        )
        self._steady_output = cache(
            lambda cell, name: steady_output(self.observed.processes(cell), name)
        )
        self.findings: list[Finding] = []
        self.comparisons: list[Comparison] = []
        self.output_changes: list[OutputChange] = []
        self.set_aside = 0

    def _output_changes(
        self, series: Series, ids: list[str], findings: list[Finding]
    ) -> Iterator[OutputChange]:
        design, name = self._design(series.cells), series.benchmark
        # A finding's own ends first, since it may hold in only some pairs of its move.
        candidates = [
            (f.old, {axis: f.cause.get(axis) for axis in f.old}, [f.ends]) for f in findings
        ]
        for move in design.moves:
            old = design.named({axis: was for axis, was, _ in move.changes})
            new = design.named({axis: now for axis, _, now in move.changes})
            pairs = list(zip(move.old[:_PAIRS_READ_FOR_OUTPUTS], move.new, strict=False))
            if not any(old.keys() <= finding.cause.keys() for finding in findings):
                candidates.append((old, new, [(ids[a], ids[b]) for a, b in pairs]))
        for old, new, cells in candidates:
            outputs = [[self._steady_output(cell, name) for cell in pair] for pair in cells]
            errors = [movement(*pair) for pair in outputs]
            if all(errors) and errors[0] and outputs[0][0]:
                yield OutputChange(name, old, new, errors[0], outputs[0][0].dtype)

    def judge_hosts(self) -> None:
        across = AcrossHosts(self._run, self.findings)
        self.comparisons += across.comparisons
        self.findings += map(self.observed.completed, across.findings)

    def judge_metric(self, chosen: list[Series], every: list[Series]) -> None:
        all_levels = limit_borrowing([estimate_levels(series.logs) for series in chosen])
        outliers, check = OutlierRate(all_levels), self._run.header.options.check
        for series, levels in zip(chosen, all_levels, strict=True):
            design, name = self._design(series.cells), series.benchmark
            ids = [self._run.header.cells[i].id for i in series.cells]

            def is_inert(
                move: Move, design: Design = design, ids: list[str] = ids, name: str = name
            ) -> bool:
                pairs = ((ids[old], ids[new]) for old, new in zip(move.old, move.new, strict=True))
                axes = [design.axes[axis] for axis, _, _ in move.changes]
                return self.observed.changed_nothing(pairs, axes, name)

            judge = Judge(
                series, design, levels, _standard(self._run, series, every), outliers, is_inert
            )
            findings = judge.findings(ids)
            if series.metric == "first_call" and ("time" in check or "first_call" not in check):
                findings = [f for f in findings if not _only_echoes_the_step(f, self.observed)]
            self.findings += map(self.observed.completed, _with_shares(findings))
            if series.metric in ("time", *check):
                self.comparisons += judge.comparisons(ids)
            if series.metric == "time":
                self.set_aside += int((levels.observed & ~levels.kept).sum()) // (
                    2 if len(ids) == 2 else 1
                )
                if self._run.fingerprints:
                    self.output_changes += self._output_changes(series, ids, findings)


def analyse(run: Run, only_checked: bool = False) -> Analysis:
    """`only_checked` leaves out the metrics that have no say in the verdict."""
    every, analyser, check = series_of(run), _Analyser(run), run.header.options.check
    for metric in check if only_checked else METRICS:
        if chosen := [series for series in every if series.metric == metric]:
            analyser.judge_metric(chosen, every)
    if run.header.kind != "nightly":
        analyser.judge_hosts()
    findings = sorted(
        analyser.findings,
        key=lambda f: (f.metric not in check, f.kind != "slower", -abs(math.log(f.ratio))),
    )
    if run.header.kind == "nightly":
        findings = [in_resolved_terms(finding, run) for finding in findings]
    states = {c.state for c in analyser.comparisons if c.metric in check} - {"inert"}
    regression = any(f.metric in check and f.kind == "slower" for f in findings)
    return Analysis(
        verdict="regression"
        if regression
        else "none"
        if states and "unclear" not in states
        else "unclear",
        findings=tuple(findings),
        comparisons=tuple(analyser.comparisons),
        output_changes=tuple(analyser.output_changes),
        set_aside=analyser.set_aside,
    )

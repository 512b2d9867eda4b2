"""The verdict of a run in sentences: failures, then findings, then what is cleared or open."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..model.findings import Analysis, Comparison, Finding
from ..model.metrics import OUTPUT, counts, subject_of
from ..model.run import Run
from ..model.text import counted, listed
from .scripts import coverage_lines
from .statements import effect, statement
from .unsettled import failure_lines, unclear_lines
from .wording import changes, settings

_MOST_STATEMENTS = 10
_MOST_ASIDE = 5
_MOST_CLEARINGS = 4
_MOST_REBOUNDS = 3


def _axes_by_state(comparisons: Sequence[Comparison]) -> dict[str, set[str]]:
    states: dict[str, set[str]] = defaultdict(set)
    for comparison in comparisons:
        for axis in comparison.old:
            states[axis].add(comparison.state)
    return states


def cleared_axes(analysis: Analysis, benchmark: str, metric: str) -> list[str]:
    """Those along which every pair is the same. A cell that is missing may hide a pair."""
    if any(
        (omission.benchmark, omission.metric) == (benchmark, metric)
        for omission in analysis.not_compared
    ):
        return []
    own = [c for c in analysis.comparisons if (c.benchmark, c.metric) == (benchmark, metric)]
    return [axis for axis, states in _axes_by_state(own).items() if states - {"inert"} == {"same"}]


def inert_changes(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """One comparison for each change of value that was inert for every benchmark."""
    by_change: dict[str, list[Comparison]] = defaultdict(list)
    for comparison in comparisons:
        by_change[repr((comparison.old, comparison.new))].append(comparison)
    return [alike[0] for alike in by_change.values() if all(c.state == "inert" for c in alike)]


def _cleared(analysis: Analysis, findings: Sequence[Finding]) -> Iterator[str]:
    by_axes: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, metric in dict.fromkeys((f.benchmark, f.metric) for f in findings):
        if axes := cleared_axes(analysis, name, metric):
            by_axes[tuple(axes)].append(subject_of(name, metric))
    for cleared, names in list(by_axes.items())[:_MOST_CLEARINGS]:
        yield f"Cleared for {listed(names)}: {', '.join(cleared)}."


def _grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    groups: dict[str, list[Finding]] = defaultdict(list)
    for f in findings:
        groups[repr((f.metric, f.kind, f.cause, f.old))].append(f)
    return list(groups.values())


def _statements(findings: Sequence[Finding], most: int, explained: set[str]) -> Iterator[str]:
    """`explained` holds the changes whose context has been given, and grows."""
    groups = _grouped(findings)
    for group in groups[:most]:
        change = repr(changes(group[0].old, group[0].cause))
        yield from statement(group, with_context=change not in explained)
        explained.add(change)
    if len(groups) > most:
        more = counted(len(groups) - most, "smaller change")
        yield f"--format json lists {more} as well."


def _rebound_lines(rebounds: Sequence[Finding]) -> Iterator[str]:
    for group in _grouped(rebounds)[:_MOST_REBOUNDS]:
        first = group[0]
        conditions = settings({a: v for a, v in first.cause.items() if a not in first.old})
        yield (
            f"The speed-up does not last: {listed(changes(first.old, first.cause))} makes "
            f"{listed([effect(finding) for finding in group], most=4)}"
            + (f", with {listed(conditions)}" if conditions else "")
            + ". The verdict compares each value with the first one, so this does not count."
        )


def _all_clear(run: Run, checked: Sequence[Comparison]) -> str:
    if run.header.options.check == (OUTPUT,):
        return "No output changed."
    axes = [axis for axis, states in _axes_by_state(checked).items() if states != {"inert"}]
    benchmarks = counted(len({c.benchmark for c in checked}), "benchmark")
    threshold = f"{run.header.options.threshold * 100:g}%"
    return f"No regression of {threshold} or more across {listed(axes)}, in {benchmarks}."


def _unreached(checked: Sequence[Comparison]) -> Iterator[str]:
    """Changes that were inert for only some benchmarks, such as a setting for one without torch."""
    everywhere = {repr((c.old, c.new)) for c in inert_changes(checked)}
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for c in checked:
        if c.state == "inert" and repr((c.old, c.new)) not in everywhere:
            names[listed(list(c.old))][c.benchmark] = None
    for axes, some in names.items():
        yield f"Inert: {axes} changed nothing that {listed(list(some), most=4)} loaded or had set."


def _gpu_lines(analysis: Analysis, checked: Sequence[Comparison]) -> Iterator[str]:
    still_open = {c.benchmark for c in checked if c.is_open and c.metric == "time"}
    if names := [name for name in analysis.same_on_the_gpu if name in still_open]:
        yield (
            f"On the GPU itself, the time of {listed(names, most=6)} is the same. What is unclear "
            "is the host's part."
        )


def side_lines(run: Run, analysis: Analysis) -> list[str]:
    """Changes in the metrics that have no say in the verdict."""
    check = run.header.options.check
    explained = {
        repr(changes(f.old, f.cause)) for f in analysis.findings if counts(f.metric, check)
    }
    others = [finding for finding in analysis.findings if not counts(finding.metric, check)]
    return list(_statements(others, _MOST_ASIDE, explained))


def verdict_lines(run: Run, analysis: Analysis) -> list[str]:
    check, omissions = run.header.options.check, analysis.not_compared
    checked = [
        comparison for comparison in analysis.comparisons if counts(comparison.metric, check)
    ]
    counting = [finding for finding in analysis.findings if counts(finding.metric, check)]
    found = [
        *_statements(counting, _MOST_STATEMENTS, set()),
        *_rebound_lines(analysis.rebounds),
        *_cleared(analysis, counting),
    ]
    lines = failure_lines(run, omissions)
    if analysis.verdict == "none":
        lines += [_all_clear(run, checked), *coverage_lines(run, checked), *found]
    elif analysis.verdict == "regression":
        lines += [*found, *unclear_lines(run, omissions, checked, leads=False)]
    else:
        lines += unclear_lines(run, omissions, checked, leads=not lines)
        if not lines:
            why = "no axis changed anything" if checked else "no two cells could be measured"
            lines.append(f"Unclear: nothing was compared, since {why}.")
        lines += found
    if analysis.verdict != "none":
        lines += _gpu_lines(analysis, checked)
    if inert := [listed(changes(c.old, c.new)) for c in inert_changes(checked)]:
        lines.append(
            f"Inert: {listed(inert)} left the same libraries loaded and the same settings in "
            "force, so it was not really tested."
        )
    return [*lines, *_unreached(checked)]

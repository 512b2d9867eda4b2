"""The verdict in sentences: what changed, what was cleared, and what is still open."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..model.axes import Axes
from ..model.findings import Analysis, Comparison, Finding
from ..model.run import Run
from ..model.text import counted, listed, redact
from ..spec.values import numbers
from .wording import changes, direction, factor, figures, percent, settings, value_text

_MOST_STATEMENTS = 10
_MOST_ASIDE = 5
_SUBJECTS = {
    "time": "{}",
    "first_call": "the first call of {}",
    "startup": "start-up",
    "memory": "the peak memory of {}",
}
_MOVED_FIRST = (
    "env.",
    "set.",
    "torch",
    "cuda",
    "cudnn",
    "cublas",
    "python",
    "system",
    "gpu",
    "driver",
    "cpu",
)
_MOVED_NEXT = (
    "build.compiler",
    "build.onednn",
    "build.mkl",
    "build.has_",
    "build.arch_list",
    "nccl",
)


def effect(finding: Finding, share: float | None = None) -> str:
    low, high = sorted(max(end, 1 / end) for end in finding.interval)
    details = f"{figures(low)}..{figures(high)}"
    least, most = sorted(max(ratio, 1 / ratio) for ratio in finding.ratios)
    if most > least * 1.05:
        details += f"; {factor(least)} to {factor(most)} across pairs"
    if share := share or finding.share:
        details += f"; {share:.0%} of its whole change"
    subject = _SUBJECTS[finding.metric].format(finding.benchmark)
    return f"{subject} {direction(finding.ratio, finding.metric)} ({details})"


def moved_with(finding: Finding) -> str | None:
    moved = finding.moved_with
    telling = [f for stem in (*_MOVED_FIRST, *_MOVED_NEXT) for f in moved if f.startswith(stem)][:7]
    words = changes(
        {fact: moved[fact][0] for fact in telling}, {fact: moved[fact][1] for fact in telling}
    )
    packages = [fact for fact in moved if fact.startswith("pip.")]
    if len(packages) > 2:
        words.append(counted(len(packages), "package"))
    else:
        words += changes({p: moved[p][0] for p in packages}, {p: moved[p][1] for p in packages})
    return f"  Moved with it: {', '.join(words)}." if words else None


def _separation(finding: Finding) -> Iterator[str]:
    if finding.separating:
        yield "  No pair of cells separates these axes. These cells would (add them under include):"
    for cell in finding.separating:
        values = (f"{axis}: {json.dumps(redact(v))}" for axis, v in cell.items() if v is not None)
        yield f"    - {{{', '.join(values)}}}"


def _spelled_out(finding: Finding, values: Axes, side: int) -> Axes:
    """`bundled` or a folder says little without the version that it stood for."""
    vague = {
        axis: f"{value_text(value)} ({seen})"
        for axis, value in values.items()
        if value and not numbers(value) and (seen := finding.loaded.get(axis, (None, None))[side])
    }
    return {**values, **vague}


def statement(
    group: Sequence[Finding], with_context: bool, with_pairs: bool = True
) -> Iterator[str]:
    first = group[0]
    changed = changes(_spelled_out(first, first.old, 0), _spelled_out(first, first.cause, 1))
    effects = listed([effect(finding) for finding in group], most=4)
    conditions = settings({axis: v for axis, v in first.cause.items() if axis not in first.old})
    only = f", only with {listed(conditions)}" if conditions else ""
    if first.confounded:
        verb = "make" if len(changed) > 1 else "makes"
        yield f"Confounded: {listed(changed, most=12)} {verb} {effects}{only}."
        yield from _separation(first)
    else:
        pairs = f", in {first.pairs_agreeing} of {counted(len(first.pairs), 'matched pair')}"
        yield f"{' together with '.join(changed)} makes {effects}{only}{pairs * with_pairs}."
    if with_context and (moved := moved_with(first)):
        yield moved


def _axes_by_state(comparisons: Sequence[Comparison]) -> dict[str, set[str]]:
    states: dict[str, set[str]] = defaultdict(set)
    for comparison in comparisons:
        for axis in comparison.old:
            states[axis].add(comparison.state)
    return states


def cleared_axes(comparisons: Sequence[Comparison]) -> list[str]:
    return [
        axis
        for axis, states in _axes_by_state(comparisons).items()
        if states - {"inert"} == {"same"}
    ]


def inert_changes(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """One comparison for each change of value that was inert for every benchmark."""
    by_change: dict[str, list[Comparison]] = defaultdict(list)
    for comparison in comparisons:
        by_change[repr((comparison.old, comparison.new))].append(comparison)
    return [alike[0] for alike in by_change.values() if all(c.state == "inert" for c in alike)]


def _cleared(analysis: Analysis, checked: Sequence[Comparison]) -> Iterator[str]:
    by_axes: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, metric in dict.fromkeys((f.benchmark, f.metric) for f in analysis.findings):
        own = [c for c in checked if (c.benchmark, c.metric) == (name, metric)]
        if axes := cleared_axes(own):
            by_axes[tuple(axes)].append(name)
    for cleared, names in list(by_axes.items())[:4]:
        yield f"Cleared for {listed(names)}: {', '.join(cleared)}."


def unclear_lines(run: Run, unclear: Sequence[Comparison], leads: bool) -> Iterator[str]:
    start = "Unclear" if leads else "Also unclear"
    if names := list(dict.fromkeys(c.benchmark for c in unclear if c.why == "profiler")):
        yield f"{start}: {listed(names)} ran under a profiler, which distorts timings; remove it."
        start = "Also unclear"
    if few := [c for c in unclear if c.why == "rounds"]:
        largest = max(few, key=lambda c: max(c.ratio, 1 / c.ratio))
        yield (
            f"{start}: {counted(largest.rounds, 'round')} can't tell a change from noise. "
            f"The largest ratio is {largest.benchmark}, {direction(largest.ratio, largest.metric)} "
            f"with {listed(changes(largest.old, largest.new))}."
        )
    noisy = sorted((c for c in unclear if c.why == "noise"), key=lambda c: -(c.ruled_out or 1e9))
    worst = list({c.benchmark: c for c in reversed(noisy)}.values())
    worst.sort(key=lambda c: -(c.ruled_out or 1e9))
    if not worst:
        return
    bounds = [
        f"{percent(c.ruled_out) if c.ruled_out else 'any size'} for {c.benchmark}" for c in worst
    ]
    yield f"{start}: changes are ruled out only above {listed(bounds, most=4)}."
    needed = [
        c.rounds_needed for c in noisy if c.benchmark == worst[0].benchmark and c.rounds_needed
    ]
    if not needed:
        yield "  More rounds, a quieter machine or a higher threshold would settle it."
    elif run.header.kind == "bench":
        command = (
            f"matrix bench --benchmark {shlex.quote(worst[0].benchmark)} --rounds {max(needed)}"
        )
        yield f"  This should settle the first: {command}"
    else:
        yield f"  About {max(needed)} rounds should settle the first."


def _lead(run: Run, analysis: Analysis, checked: Sequence[Comparison]) -> str | None:
    """The first sentence, where no regression provides it."""
    if analysis.verdict == "none":
        axes = [axis for axis, states in _axes_by_state(checked).items() if states != {"inert"}]
        benchmarks = counted(len({c.benchmark for c in checked}), "benchmark")
        threshold = f"{run.header.options.threshold * 100:g}%"
        return f"No regression of {threshold} or more across {listed(axes)}, in {benchmarks}."
    if all(comparison.state == "inert" for comparison in checked):
        why = (
            "no axis changed anything"
            if checked
            else "no two cells were measured in the same round"
        )
        return f"Unclear: nothing was compared, since {why}."
    return None


def _statements(findings: Sequence[Finding], most: int, explained: set[str]) -> Iterator[str]:
    """`explained` holds the changes whose context has been given, and grows."""
    groups: dict[str, list[Finding]] = defaultdict(list)
    for f in findings:
        groups[repr((f.metric, f.kind, f.cause, f.old))].append(f)
    for group in list(groups.values())[:most]:
        change = repr(changes(group[0].old, group[0].cause))
        yield from statement(group, with_context=change not in explained)
        explained.add(change)
    if len(groups) > most:
        yield f"And {counted(len(groups) - most, 'smaller change')}; --format json lists them."


def side_lines(run: Run, analysis: Analysis) -> list[str]:
    """Changes in the metrics that have no say in the verdict."""
    check = run.header.options.check
    explained = {repr(changes(f.old, f.cause)) for f in analysis.findings if f.metric in check}
    others = [finding for finding in analysis.findings if finding.metric not in check]
    return list(_statements(others, _MOST_ASIDE, explained))


def verdict_lines(run: Run, analysis: Analysis) -> list[str]:
    check = run.header.options.check
    checked = [comparison for comparison in analysis.comparisons if comparison.metric in check]
    counting = [finding for finding in analysis.findings if finding.metric in check]
    found = [*_statements(counting, _MOST_STATEMENTS, set()), *_cleared(analysis, checked)]
    leads = analysis.verdict == "unclear" and not counting
    unclear = list(unclear_lines(run, [c for c in checked if c.state == "unclear"], leads))
    lines = [
        *filter(None, [_lead(run, analysis, checked)]),
        *(unclear + found if leads else found + unclear),
    ]
    if inert := [listed(changes(c.old, c.new)) for c in inert_changes(checked)]:
        lines.append(
            f"Inert: {listed(inert)} changed nothing that was loaded or set, so nothing was tested."
        )
    return lines

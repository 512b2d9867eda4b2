"""Findings as sentences: what changed, by how much, and what moved along with it."""

import json
from collections.abc import Iterator, Sequence

from ..model.axes import Axes
from ..model.findings import Finding
from ..model.fingerprint import could_matter, ranked
from ..model.metrics import subject_of
from ..model.text import counted, listed, redact
from ..spec.values import numbers
from .wording import changes, direction, fact_text, factor, interval_text, settings, value_text

_MOST_FACTS = 9


def effect(finding: Finding, share: float | None = None) -> str:
    subject = subject_of(finding.benchmark, finding.metric)
    if not (finding.ratio and finding.interval and finding.ratios):
        return f"{subject} {direction(None, finding.metric)} ({finding.detail})"
    details = interval_text(finding.ratio, finding.interval)
    least, most = sorted(max(ratio, 1 / ratio) for ratio in finding.ratios)
    if most > least * 1.05:
        details += f"; {factor(least)} to {factor(most)} across pairs"
    if share := share or finding.share:
        details += f"; {share:.0%} of its whole change"
    return f"{subject} {direction(finding.ratio, finding.metric)} ({details})"


def moved_with(finding: Finding) -> str | None:
    moved = ranked(finding.moved_with, finding.on_gpu)
    packages = [fact for fact in moved if fact.startswith("pip.")]
    telling = [f for f in moved if could_matter(f, finding.on_gpu) and f not in packages][
        :_MOST_FACTS
    ]
    words = [
        fact_text(fact, moved[fact])
        for fact in (telling if packages[2:] else [*telling, *packages])
    ]
    if packages[2:]:
        words.append(counted(len(packages), "package"))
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
        claim = f"{' together with '.join(changed)} makes {effects}{only}"
        yield f"{claim}{pairs}." if with_pairs else f"{claim}."
    if with_context and (moved := moved_with(first)):
        yield moved

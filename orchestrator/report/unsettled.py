"""What stands in the way of an all-clear, in sentences: failures, omissions and noise."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..model.benchmark import benchmark_names
from ..model.findings import Comparison, NotCompared
from ..model.metrics import subject_of
from ..model.run import Run
from ..model.text import counted, listed
from .untested import are_untested, median_lines
from .wording import bound_text, changes, direction, sentence

_MOST_REASONS = 3
_MOST_BOUNDS = 3


def _by_reason(omissions: Iterable[NotCompared]) -> dict[str, list[str]]:
    subjects: dict[str, dict[str, None]] = defaultdict(dict)
    for omission in omissions:
        subject = (
            omission.benchmark
            if omission.failed
            else subject_of(omission.benchmark, omission.metric)
        )
        subjects[omission.reason][subject] = None
    return {reason: list(names) for reason, names in subjects.items()}


def _at_most(lines: Sequence[str]) -> list[str]:
    if len(lines) <= _MOST_REASONS + 1:
        return list(lines)
    more = len(lines) - _MOST_REASONS
    return [*lines[:_MOST_REASONS], f"There are {more} more like these; --format json lists them."]


def failure_lines(run: Run, omissions: Sequence[NotCompared]) -> list[str]:
    every, lines = set(benchmark_names(run.header.tasks)), []
    for reason, names in _by_reason(omission for omission in omissions if omission.failed).items():
        is_all = len(every) > 1 and every <= set(names)
        own = [name for name in names if name in every] or names
        lines.append(sentence(f"{'Every benchmark' if is_all else listed(own, most=4)} {reason}"))
    return _at_most(lines)


def _omission_clauses(omissions: Sequence[NotCompared]) -> list[str]:
    return _at_most(
        [
            sentence(
                f"{listed(names, most=4)} could not be compared, "
                f"since {'they were' if len(names) > 1 else 'it was'} {reason}"
            )
            for reason, names in _by_reason(
                omission for omission in omissions if not omission.failed
            ).items()
        ]
    )


def _few_rounds_clause(run: Run, comparisons: Sequence[Comparison]) -> str:
    c = max(comparisons, key=lambda each: abs(math.log(each.ratio)))
    where = "" if run.header.kind == "nightly" else f" with {listed(changes(c.old, c.new))}"
    why = (
        f"with {counted(c.rounds, 'timing')} a side, the ratios are untested"
        if run.header.kind == "import"
        else f"a change can't be told from noise in {counted(c.rounds, 'round')}"
    )
    return (
        f"{why}. The largest gap is "
        f"in {subject_of(c.benchmark, c.metric)}, which looks "
        f"{direction(c.ratio, c.metric)}{where}."
    )


def _bound(c: Comparison) -> str:
    return f"by up to {bound}" if (bound := bound_text(c.ruled_out)) else "by any amount"


def _noise_clause(worst: Sequence[Comparison]) -> str:
    names = [subject_of(c.benchmark, c.metric) for c in worst]
    if len(worst) == 1:
        return f"{names[0]} is too noisy to tell: it may have changed {_bound(worst[0])}."
    if len(names) > _MOST_BOUNDS + 1:
        names = [*names[:_MOST_BOUNDS], f"the other {len(names) - _MOST_BOUNDS}"]
    by_bound = defaultdict(list)
    for name, c in zip(names, worst, strict=False):
        by_bound[_bound(c)].append(name)
    parts = [
        f"{listed(own)}{'' if place else ' may have changed'} {bound}"
        for place, (bound, own) in enumerate(by_bound.items())
    ]
    return f"{counted(len(worst), 'benchmark')} are too noisy to tell: {listed(parts)}."


def _digits_clause(coarse: Sequence[Comparison]) -> str:
    names = list(dict.fromkeys(c.benchmark for c in coarse))
    size = _bound(max(coarse, key=lambda c: c.ruled_out or math.inf))
    verb, they = ("prints", "it") if len(names) == 1 else ("print", "they")
    return (
        f"{listed(names, most=4)} {verb} too few digits to tell: {they} may have changed {size}. "
        "Print more digits, or use `steps: auto`."
    )


def _advice(run: Run, name: str, noisy: Sequence[Comparison]) -> str:
    needed = [c.rounds_needed for c in noisy if c.benchmark == name]
    if not all(needed):
        return f"  To settle {name}, use a quieter machine or a higher threshold."
    rounds = max(filter(None, needed))
    if run.header.kind != "bench":
        return f"  About {rounds} rounds should settle {name}."
    return (
        f"  To settle {name}, run: matrix bench --benchmark {shlex.quote(name)} --rounds {rounds}"
    )


def unclear_lines(
    run: Run, omissions: Sequence[NotCompared], comparisons: Sequence[Comparison], leads: bool
) -> Iterator[str]:
    """`leads` says whether these open the report."""
    still_open = [c for c in comparisons if c.is_open]
    clauses, untested = _omission_clauses(omissions), are_untested(run, comparisons)
    if few := [c for c in still_open if c.why == "rounds"]:
        clauses.insert(0 if untested else len(clauses), _few_rounds_clause(run, few))
    if coarse := [c for c in still_open if c.why == "digits"]:
        clauses.append(_digits_clause(coarse))
    noisy = [c for c in still_open if c.why == "noise"]
    noisy.sort(key=lambda c: -(c.ruled_out or math.inf))
    worst: dict[tuple[str, str], Comparison] = {}
    for comparison in noisy:
        worst.setdefault((comparison.benchmark, comparison.metric), comparison)
    if worst:
        clauses.append(_noise_clause(list(worst.values())))
    for i, clause in enumerate(clauses):
        yield f"{'Unclear' if leads and not i else 'Also unclear'}: {clause}"
        yield from median_lines(run, comparisons) if untested and not i else ()
    if worst:
        yield _advice(run, noisy[0].benchmark, noisy)

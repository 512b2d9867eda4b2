"""The changes of value that moved a benchmark's output."""

from collections.abc import Iterator, Sequence
from functools import cache

from ..model.findings import Finding, OutputChange
from ..model.metrics import OUTPUT
from .observed import Observed
from .outputs import first_difference, movement, output_movement, steady_output
from .pairs import DecidedSeries

_PAIRS_READ = 4  # of one change of value. An output is exact, so more would add nothing


def output_changes(
    decided: DecidedSeries, findings: Sequence[Finding], observed: Observed
) -> Iterator[OutputChange]:
    design, name, ids = decided.design, decided.series.benchmark, decided.ids
    output_of = cache(lambda cell: steady_output(observed.processes(cell), name))
    # A finding's own ends first, since it may hold in only some pairs of its move.
    candidates = [(f.old, {axis: f.cause.get(axis) for axis in f.old}, [f.ends]) for f in findings]
    for move in design.moves:
        old, new = design.ends_of(move)
        if not any(old.keys() <= finding.cause.keys() for finding in findings):
            pairs = zip(move.old[:_PAIRS_READ], move.new, strict=False)
            candidates.append((old, new, [(ids[a], ids[b]) for a, b in pairs]))
    for old, new, cells in candidates:
        outputs = [list(map(output_of, pair)) for pair in cells]
        errors = [movement(*pair) for pair in outputs]
        before, after = outputs[0]
        if all(errors) and errors[0] and before and after:
            values = first_difference(before, after)
            yield OutputChange(name, old, new, errors[0], before.dtype, values)


def output_findings(decided: DecidedSeries, observed: Observed) -> Iterator[Finding]:
    """For `check: [output]`, where a change in any one pair of cells is a regression."""
    design, name, ids = decided.design, decided.series.benchmark, decided.ids
    output_of = cache(lambda cell: steady_output(observed.processes(cell), name))
    for move in design.moves:
        pairs = [(ids[old], ids[new]) for old, new in zip(move.old, move.new, strict=True)]
        errors = {pair: error for pair in pairs if (error := movement(*map(output_of, pair)))}
        if (ends := next(iter(errors), None)) and (output := output_of(ends[0])):
            old, new = design.ends_of(move)
            yield Finding(
                name,
                OUTPUT,
                ratio=None,
                interval=None,
                cause={axis: value for axis, value in new.items() if value is not None},
                old=dict(old),
                confounded=len(old) > 1,
                ends=ends,
                pairs=tuple(pairs),
                pairs_agreeing=len(errors),
                ratios=None,
                detail=output_movement(errors[ends], output.dtype),
            )

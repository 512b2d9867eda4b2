"""Which cells a pivot may average. The page's script applies the same rules to its own layouts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..analysis.cells import CellSummary
from ..analysis.ranking import shown_seconds
from ..model.axes import Axes
from ..model.findings import Analysis

_WIDEST_AVERAGE = 1.5  # between the cells behind one figure, which would be true of neither
MOST_LEFT_OUT = 0.25  # of a benchmark's cells, to keep an average matched

Timed = Sequence[tuple[Axes, float]]


def _key(axes: Axes, names: Iterable[str]) -> tuple[str | None, ...]:
    return tuple([axes[name] for name in names])


def _spans(timed: Timed, apart: Sequence[str]) -> list[float]:
    groups = defaultdict(list)
    for axes, seconds in timed:
        groups[_key(axes, apart)].append(seconds)
    return [max(group) / min(group) for group in groups.values()]


def axes_kept_apart(
    analysis: Analysis, cells: Sequence[CellSummary], varying: Sequence[str], benchmark: str
) -> list[str]:
    """Those that a finding names, and as many more as keep unlike times out of one average."""
    findings = (f for f in analysis.findings if (f.benchmark, f.metric) == (benchmark, "time"))
    named = {axis for finding in findings for axis in (*finding.cause, *finding.old)}
    apart = [axis for axis in varying if axis in named]
    timed = [(c.cell.axes, s) for c in cells if (s := shown_seconds(analysis, c, benchmark))]

    def width_with(axis: str) -> float:
        spans = _spans(timed, [*apart, axis])
        return sum(map(math.log, spans)) / len(spans)

    while max(_spans(timed, apart), default=1) > _WIDEST_AVERAGE and len(apart) < len(varying):
        apart.append(min((axis for axis in varying if axis not in apart), key=width_with))
    return [axis for axis in varying if axis in apart]


def matched_cells(
    measured: Mapping[str, Axes], shown: Sequence[str], hidden: Sequence[str]
) -> set[str] | None:
    """Those whose hidden values every place in the table has. None where too few are."""
    places = defaultdict(set)
    for axes in measured.values():
        places[_key(axes, shown)].add(_key(axes, hidden))
    if all(len(contexts) == 1 for contexts in places.values()):  # nothing is averaged
        return set(measured)
    common = set.intersection(*places.values())
    matched = {cell for cell, axes in measured.items() if _key(axes, hidden) in common}
    return matched if len(matched) >= (1 - MOST_LEFT_OUT) * len(measured) else None

"""The verdict of a nightly run in sentences."""

from collections import defaultdict
from collections.abc import Iterator

from ..model.axes import describe
from ..model.cell import Cell
from ..model.findings import Analysis, Finding
from ..model.metrics import counts
from ..model.nightly import ANCHOR, NIGHT, as_typed
from ..model.run import Run
from ..model.text import counted, listed
from .scripts import coverage_lines
from .statements import effect, moved_with
from .unsettled import failure_lines, unclear_lines
from .wording import changes


def cell_name(cell: Cell, run: Run) -> str:
    return describe(as_typed(cell), [a for a, values in run.header.axes.items() if len(values) > 1])


def what_moved(finding: Finding) -> str:
    if NIGHT in finding.old:
        return "The new build makes"
    moves = changes(finding.old, finding.cause)
    return f"{listed(moves)} {'together make' if len(moves) > 1 else 'makes'}"


def _finding_lines(run: Run, analysis: Analysis) -> Iterator[str]:
    cells = {cell.id: cell for cell in run.header.cells}
    groups: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in analysis.findings:
        groups[what_moved(finding), finding.metric, finding.kind].append(finding)
    for (moves, *_), group in groups.items():
        largest = {finding.benchmark: finding for finding in reversed(group)}
        effects = [effect(finding) for finding in group if largest[finding.benchmark] is finding]
        places = list(filter(None, dict.fromkeys(cell_name(cells[f.ends[1]], run) for f in group)))
        yield f"{moves} {listed(effects, most=4)}" + (
            f", in {listed(places, most=3)}." if places else "."
        )
        yield from filter(None, [moved_with(group[0])])
        if cells[group[0].ends[0]].axes[NIGHT] == ANCHOR:
            yield "  It built up over several nights, in steps that were each too small to report."


def nightly_lines(run: Run, analysis: Analysis) -> list[str]:
    options, omissions = run.header.options, analysis.not_compared
    checked = [c for c in analysis.comparisons if counts(c.metric, options.check)]
    lines, found = failure_lines(run, omissions), list(_finding_lines(run, analysis))
    if analysis.verdict == "regression":
        return [*lines, *found, *unclear_lines(run, omissions, checked, leads=False)]
    if analysis.verdict == "none":
        compared = counted(len({c.ends[1] for c in checked}), "cell")
        threshold = f"{options.threshold * 100:g}%"
        return [
            f"No regression of {threshold} or more in the {compared} with a new build.",
            *coverage_lines(run, checked),
            *found,
        ]
    lines += unclear_lines(run, omissions, checked, leads=not lines)
    nothing = (
        "Nothing was compared, since no cell has both an accepted build and a newer one. "
        "On a first night, tonight's builds become the accepted ones."
    )
    return [*(lines or [nothing]), *found]

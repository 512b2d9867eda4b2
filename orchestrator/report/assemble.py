"""A run -> its report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..analysis.analyse import analyse
from ..analysis.cells import CellSummary, summarize
from ..analysis.ranking import Ranking, rank_cells
from ..model.findings import Analysis
from ..model.metrics import FAILURE
from ..model.nightly import NIGHT
from ..model.run import SEARCHES, Run
from . import explanation, searches
from .model import Report
from .nightly import nightly_lines
from .notes import cell_notes, context_line, run_notes, varying_axes
from .pivot import Pivot, make_pivot, split_axes
from .ranking import ranking_table
from .unsettled import failure_lines, unclear_lines
from .untested import are_untested, in_a_screenful
from .verdict import side_lines, verdict_lines
from .why import why_lines

_RENDERERS = {
    "why": (why_lines, searches.cells_tables),
    "bisect": (searches.bisect_lines, searches.path_tables),
    "isolate": (searches.isolate_lines, searches.cells_tables),
    "explain": (explanation.explain_lines, explanation.explain_tables),
}


def analysis_of(run: Run, cells: Sequence[CellSummary] | None = None) -> Analysis:
    """A search's cells were chosen by looking at the data, so only its own answer counts."""
    if run.header.kind not in SEARCHES:
        return analyse(run, cells)
    if run.answer is None:
        return Analysis("unclear")
    return Analysis(run.answer.verdict, run.answer.findings, not_compared=run.answer.not_compared)


def _of_search(run: Run, cells: list[CellSummary], folder: Path) -> tuple[list[str], list[Pivot]]:
    kind, answer = run.header.kind, run.answer
    if not (answer and (answer.has_ended or answer.gaps or answer.explanation)):
        return ["Unclear: the search did not end."], []
    lines, tables = _RENDERERS[kind]
    return [*lines(run, answer, cells, folder), *answer.notes], tables(run, answer, cells)


def _with_telling_reference_first(run: Run, analysis: Analysis) -> Run:
    """A nightly's changes are shown against the build that its first finding is against."""
    ends = [finding.ends[0] for finding in analysis.findings[:1]]
    first = [str(cell.axes[NIGHT]) for cell in run.header.cells if cell.id in ends]
    axes = {**run.header.axes, NIGHT: tuple(dict.fromkeys([*first, *run.header.axes[NIGHT]]))}
    return replace(run, header=replace(run.header, axes=axes))


def _worth_a_note(run: Run, cells: list[CellSummary]) -> list[CellSummary]:
    """Once `why` has its cause, its own lines tell of any failure."""
    if not ((why := run.answer and run.answer.why) and why.causes):
        return cells
    return [] if why.symptom == FAILURE else cells[:2]


def make_report(
    run: Run, folder: Path, rows: Sequence[str] = (), cols: Sequence[str] = ()
) -> Report:
    cells, other_findings, ranking = summarize(run), [], Ranking()
    analysis = analysis_of(run, cells)
    if run.header.kind in SEARCHES:
        found, tables = _of_search(run, cells, folder)
        omissions = analysis.not_compared
        verdict = [
            *failure_lines(run, omissions),
            *found,
            *unclear_lines(run, omissions, (), leads=False),
        ]
    elif run.header.kind == "nightly":
        verdict = nightly_lines(run, analysis)
        others = [axis for axis in varying_axes(cells) if axis != NIGHT]
        layout = (rows, cols) if rows or cols else (others, [NIGHT])
        tables = [
            make_pivot(_with_telling_reference_first(run, analysis), analysis, cells, *layout)
        ]
    else:
        verdict, other_findings = verdict_lines(run, analysis), side_lines(run, analysis)
        tables = [make_pivot(run, analysis, cells, rows, cols)]
        ranking = rank_cells(run, analysis, cells)
        if are_untested(run, analysis.comparisons) and not (rows or cols):
            tables = list(map(in_a_screenful, tables))
    return Report(
        run=run,
        analysis=analysis,
        cells=cells,
        verdict=verdict,
        context=context_line(run, cells) if cells else "",
        tables=[table for table in tables if table.rows],
        notes=[*cell_notes(_worth_a_note(run, cells), folder), *run_notes(run, analysis)],
        folder=folder,
        other_findings=other_findings,
        rows=split_axes(rows, run),
        cols=split_axes(cols, run),
        ranking=ranking,
        ranking_table=ranking_table(ranking, analysis),
    )

"""A run -> its report."""

from collections.abc import Sequence
from pathlib import Path

from ..analysis.analyse import analyse
from ..model.findings import Analysis
from ..model.nightly import NIGHT
from ..model.run import SEARCHES, Run
from . import explanation, searches
from .cells import CellSummary, summarize
from .model import Report
from .nights import nightly_lines
from .notes import cell_notes, context_line, run_notes, varying_axes
from .pivot import Pivot, make_pivot
from .statements import side_lines, verdict_lines


def analysis_of(run: Run) -> Analysis:
    """A search's cells were chosen by looking at the data, so only its own answer counts."""
    if run.header.kind not in SEARCHES:
        return analyse(run)
    if run.answer is None:
        return Analysis("unclear", (), ())
    return Analysis(run.answer.verdict, run.answer.findings, ())


def _of_search(run: Run, cells: list[CellSummary]) -> tuple[list[str], list[Pivot]]:
    answer = run.answer
    if answer and answer.bisection:
        lines = searches.bisect_lines(run, answer, answer.bisection)
        return [*lines, *answer.notes], [searches.path_table(answer.bisection)]
    if answer and answer.isolation:
        lines = searches.isolate_lines(run, answer, answer.isolation)
        return list(lines), [searches.cells_table(run, answer, cells)] if cells else []
    if answer and answer.explanation:
        lines = explanation.explain_lines(answer, answer.explanation, cells)
        return list(lines), explanation.explain_tables(answer.explanation)
    return ["Unclear: the search did not end."], []


def make_report(
    run: Run, folder: Path, rows: Sequence[str] = (), cols: Sequence[str] = ()
) -> Report:
    analysis, cells, aside = analysis_of(run), summarize(run), []
    if run.header.kind in SEARCHES:
        verdict, tables = _of_search(run, cells)
    elif run.header.kind == "nightly":
        verdict, others = (
            list(nightly_lines(run, analysis)),
            [a for a in varying_axes(cells) if a != NIGHT],
        )
        layout = (rows, cols) if rows or cols else (others, [NIGHT])
        tables = [make_pivot(run, analysis, cells, *layout)]
    else:
        verdict, aside = verdict_lines(run, analysis), side_lines(run, analysis)
        tables = [make_pivot(run, analysis, cells, rows, cols)]
    return Report(
        run=run,
        analysis=analysis,
        cells=cells,
        verdict=verdict,
        context=context_line(run, cells) if cells else "",
        tables=[table for table in tables if table.rows],
        notes=[*cell_notes(cells, folder), *run_notes(run, analysis)],
        folder=folder,
        aside=aside,
    )

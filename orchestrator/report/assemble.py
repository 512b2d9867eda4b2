"""A run -> its report."""

from collections.abc import Sequence
from pathlib import Path

from ..analysis.analyse import analyse
from ..model.run import Run
from .cells import summarize
from .model import Report
from .notes import cell_notes, context_line, run_notes
from .pivot import make_pivot
from .statements import verdict_lines


def make_report(
    run: Run, folder: Path, rows: Sequence[str] = (), cols: Sequence[str] = ()
) -> Report:
    analysis, cells = analyse(run), summarize(run)
    return Report(
        run=run,
        analysis=analysis,
        cells=cells,
        verdict=verdict_lines(run, analysis),
        context=context_line(run, cells),
        pivot=make_pivot(run, analysis, cells, rows, cols),
        notes=[*cell_notes(cells, folder), *run_notes(run, analysis)],
        folder=folder,
    )

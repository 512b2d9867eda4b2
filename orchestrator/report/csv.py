"""CSV: a row for each cell and benchmark, ready for a spreadsheet's own pivot."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from ..analysis.cells import Measured
from ..model.benchmark import benchmark_names
from ..model.metrics import SIDE_FIGURES
from ..model.text import redact
from .model import Report

_FIRST_FIGURES = 4  # the others go at the end, so that no column ever moves


def _as_text(value: object) -> object:
    """A spreadsheet would run `=...` or `-O3` as a formula."""
    if not isinstance(value, str):
        return value
    return redact(f"'{value}" if re.match(r"\s*[=+\-@]|[\t\r]", value) else value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in (header, *rows))
    return text.getvalue()


def render(report: Report, width: int | None = None) -> str:
    header, rows = report.run.header, []
    first, later = SIDE_FIGURES[:_FIRST_FIGURES], SIDE_FIGURES[_FIRST_FIGURES:]
    ranks = {each.summary.cell.id: i for i, each in enumerate(report.ranking.cells, 1)}
    for summary in report.cells:
        for name in benchmark_names(header.tasks):
            if summary.status == "ok" and name not in summary.benchmarks:
                continue
            m = summary.benchmarks.get(name) or Measured(summary.status, summary.reason)
            figures = [m.seconds, m.spread, m.rounds, *map(m.others.get, first)]
            ending = [m.status, m.reason, *map(m.others.get, later)]
            rank = ranks.get(summary.cell.id)
            rows.append([*summary.cell.axes.values(), name, *figures, *ending, rank])
    names = ["benchmark", "seconds", "spread", "rounds", *first, "status", "reason", *later]
    return table([*header.axes, *names, "rank"], rows)

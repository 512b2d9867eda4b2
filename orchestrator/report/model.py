"""The one report that every format prints."""

from dataclasses import dataclass
from pathlib import Path

from ..model.errors import Exit
from ..model.findings import Analysis
from ..model.run import Run
from .cells import CellSummary, is_incomplete
from .pivot import Pivot


@dataclass(frozen=True)
class Report:
    run: Run
    analysis: Analysis
    cells: list[CellSummary]
    verdict: list[str]
    context: str
    pivot: Pivot
    notes: list[str]
    folder: Path

    def exit_code(self, check: bool, strict: bool) -> Exit:
        verdict, check = self.analysis.verdict, check or strict
        if check and verdict == "regression":
            return Exit.REGRESSION
        undecided = (check and not self.analysis.compared_anything) or (
            strict and verdict == "unclear"
        )
        return Exit.INCOMPLETE if undecided or is_incomplete(self.cells) else Exit.DONE

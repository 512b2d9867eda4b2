"""Imported tables with too few timings for a test: their ratios, ranked, in a screenful."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from ..model.findings import Comparison
from ..model.run import Run
from ..model.text import counted, listed
from .pivot import Pivot
from .wording import changes

_MOST_CHANGES, _MOST_ROWS = 3, 20
_FIRST_ROWS, _LAST_ROWS = 8, 4


def are_untested(run: Run, comparisons: Sequence[Comparison]) -> bool:
    is_imported = run.header.kind == "import"
    return is_imported and bool(comparisons) and all(c.why == "rounds" for c in comparisons)


def median_lines(run: Run, comparisons: Sequence[Comparison]) -> Iterator[str]:
    ratios, threshold = defaultdict(list), run.header.options.threshold
    for c in comparisons:
        ratios[listed(changes(c.old, c.new))].append(c.ratio)
    several = [(change, own) for change, own in ratios.items() if len(own) > 2]
    for change, own in several[:_MOST_CHANGES]:
        slower, faster = (sum(r**sign > 1 + threshold for r in own) for sign in (1, -1))
        yield (
            f"  With {change}, the median of {counted(len(own), 'benchmark')} takes "
            f"{median(own):.2f}x the time. Those that look {threshold * 100:g}% or more apart: "
            f"{slower} slower, and {faster} faster."
        )


def in_a_screenful(table: Pivot) -> Pivot:
    """The table is ranked, with the rows that compare nothing at its end."""
    notes = ["? means untested. The rows are ranked, with the largest slowdown first."]
    compared = [row for row in table.rows if any(text.startswith("?") for text in row[1:])]
    if len(table.rows) <= _MOST_ROWS or not compared:
        return replace(table, footnotes=[*notes, *table.footnotes[1:]])
    middle = compared[_FIRST_ROWS:-_LAST_ROWS]
    gap = [["...", *[""] * (len(table.header) - 1)]] if middle else []
    rows = [*compared[:_FIRST_ROWS], *gap, *compared[_FIRST_ROWS + len(middle) :]]
    left_out = len(table.rows) - len(rows) + len(gap)
    notes.append(f"{left_out:,} rows are left out. --format csv and the run's page have them all.")
    return replace(table, rows=rows, footnotes=[*notes, *table.footnotes[1:]])

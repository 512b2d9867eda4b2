"""A run -> one table for each benchmark and metric: cells by rounds, one log value a process."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..model.benchmark import benchmark_names
from ..model.cell import Cell
from ..model.metrics import METRICS, costs_in, quantities_of, rounding_of
from ..model.nightly import as_typed, is_reference
from ..model.run import Header, Run
from ..stats.arrays import Floats
from ..stats.linking import without_group_drift


@dataclass(frozen=True)
class Series:
    benchmark: str
    metric: str
    cells: tuple[Cell, ...]  # those that have a value
    logs: Floats  # NaN where a cell has none in a round
    rounding: Floats  # of each value, as a fraction
    rounds: tuple[str, ...]  # of the columns


def comparison_sets(header: Header) -> list[list[Cell]]:
    """The sets of cells within which pairs are formed, whether or not they were measured."""
    cells = list({cell.id: cell for cell in header.cells}.values())
    if header.kind != "nightly":
        return [[cell for cell in cells if cell.status != "skipped"]]
    # Tonight's build of a cell is compared with each of its references, and with no other cell.
    references = defaultdict(list)
    for cell in filter(is_reference, cells):
        references[repr(as_typed(cell))].append([cell])
    return [
        [*reference, cell]
        for cell in cells
        if not is_reference(cell) and cell.status != "skipped"
        for reference in references[repr(as_typed(cell))] or [[]]
    ]


def _tables(
    run: Run, metric: str, row_of: dict[str, int]
) -> Iterator[tuple[str, Floats, Floats, list[str]]]:
    entries: dict[str, list[tuple[int, tuple[str, str], float, float, int]]] = defaultdict(list)
    by_order = METRICS[metric].depends_on_order
    for process in run.counted_processes():
        row = row_of[process.cell]
        for name, cost in costs_in(process, metric).items():
            column = process.round, process.results[name].after if by_order else ""
            rounding = rounding_of(process, name, metric)
            entries[name].append((row, column, cost, rounding, process.group))
    for name, _ in quantities_of(benchmark_names(run.header.tasks), [metric]):
        if name in entries:
            rows, columns, costs, roundings, numbers = zip(*entries[name], strict=True)
            numbering = {column: i for i, column in enumerate(dict.fromkeys(columns))}
            logs = np.full((len(row_of), len(numbering)), np.nan)
            digits, places = np.zeros_like(logs), (rows, [numbering[c] for c in columns])
            groups = np.zeros(logs.shape, dtype=np.intp)
            logs[places], digits[places], groups[places] = np.log(costs), roundings, numbers
            yield name, without_group_drift(logs, groups), digits, [r for r, _ in numbering]


def series_of(run: Run, metrics: Iterable[str]) -> list[Series]:
    row_of = {name: i for i, name in enumerate(dict.fromkeys(c.id for c in run.header.cells))}
    sets, found = comparison_sets(run.header), []
    for metric in metrics:
        for name, logs, rounding, rounds in _tables(run, metric, row_of):
            has_value = np.asarray(np.isfinite(logs).any(axis=1)).tolist()
            for cells in sets:
                present = tuple(cell for cell in cells if has_value[row_of[cell.id]])
                if len(present) > 1:
                    rows = [row_of[cell.id] for cell in present]
                    columns = np.flatnonzero(np.isfinite(logs[rows]).any(axis=0))
                    own, named = np.ix_(np.array(rows), columns), tuple(rounds[c] for c in columns)
                    found.append(Series(name, metric, present, logs[own], rounding[own], named))
    return found

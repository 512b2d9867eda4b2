"""A run -> one table for each benchmark and metric: cells by rounds, one log value a process."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from ..model.answer import Gauge
from ..model.benchmark import benchmark_names
from ..model.nightly import as_typed
from ..model.run import METRICS, STARTUP, Process, Run

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Ints = NDArray[np.intp]

# The resident set moves by some megabytes with the allocator's mood; a GPU's count is exact.
_LEAST_BYTES = {True: 32 << 20, False: 1 << 20}


@dataclass(frozen=True)
class Series:
    benchmark: str
    metric: str
    cells: tuple[int, ...]  # places in the run's list of cells
    logs: Floats  # NaN where a cell has no value in a round
    profiled: frozenset[int] = frozenset()  # rows


def _table(rows: list[int], columns: list[object], values: list[float]) -> tuple[Ints, Floats]:
    numbering = {column: i for i, column in enumerate(dict.fromkeys(columns))}
    cells, places = np.unique(rows, return_inverse=True)
    logs = np.full((len(cells), len(numbering)), np.nan)
    logs[places, [numbering[column] for column in columns]] = np.log(values)
    # A value with no other in its round can't be told from that round's drift.
    logs = logs[:, np.isfinite(logs).sum(axis=0) > 1]
    present = np.isfinite(logs).any(axis=1)
    return cells[present], logs[present]


def costs_of(process: Process) -> Iterator[tuple[Gauge, float, str]]:
    """Each figure, and what the process had run before it where that matters."""
    if process.startup:
        yield Gauge(STARTUP, "startup"), sum(process.startup.values()), ""
    for name, result in process.results.items():
        if result.status != "ok":
            continue
        yield Gauge(name), median(result.samples), ""
        if result.first_call:
            yield Gauge(name, "first_call"), result.first_call, result.after
        if result.memory is not None:
            size = max(result.memory, _LEAST_BYTES[process.device == "cpu"])
            yield Gauge(name, "memory"), size, result.after


def series_of(run: Run) -> list[Series]:
    cells = run.header.cells
    place = {cell.id: i for i, cell in enumerate(cells)}
    # A nightly compares each cell with its accepted self, and with no other.
    group = [repr(as_typed(cell)) if run.header.kind == "nightly" else "" for cell in cells]
    found: dict[Gauge, dict[str, tuple[list[int], list[object], list[float]]]]
    found = defaultdict(lambda: defaultdict(lambda: ([], [], [])))
    profiled: dict[str, set[int]] = defaultdict(set)
    for process in run.counted_processes():
        row = place[process.cell]
        for gauge, cost, after in costs_of(process):
            rows, columns, values = found[gauge][group[row]]
            rows.append(row)
            columns.append((process.round, after))
            values.append(cost)
        for name in (name for name, result in process.results.items() if result.profiled):
            profiled[name].add(row)

    every = []
    names = dict.fromkeys([*benchmark_names(run.header.tasks), STARTUP])
    for gauge in (Gauge(name, metric) for metric in METRICS for name in names):
        for present, logs in (_table(*entries) for entries in found[gauge].values()):
            if len(present) > 1:
                marked = (i for i, row in enumerate(present) if row in profiled[gauge.benchmark])
                every.append(Series(*gauge, tuple(present.tolist()), logs, frozenset(marked)))
    return every

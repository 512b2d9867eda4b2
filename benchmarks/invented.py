"""Invented runs with a known truth, stored and stopped exactly as real ones are."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from orchestrator.analysis.stopping import advise
from orchestrator.measure.jobs import LARGEST_GROUP
from orchestrator.model.axes import Axes
from orchestrator.model.benchmark import Task
from orchestrator.model.cell import Cell
from orchestrator.model.run import Header, Options, Process, Result, RoundEnd, Run
from orchestrator.store.runs import RunFolder
from orchestrator.store.summaries import summary_of

BETWEEN_GROUPS = 0.05

Truth = Callable[[Axes, str], float]  # a cell's cost for a benchmark
Noise = Callable[[int], np.ndarray]  # a round's log errors, cells by benchmarks


@dataclass(frozen=True)
class Machine:
    spread: float | np.ndarray = 0.01  # one figure, or cells by benchmarks
    drift: float = 0.0  # between rounds, shared by all cells
    outliers: float = 0.0
    outlier_sizes: tuple[float, float] = (1.1, 2.0)

    def noise(self, shape: tuple[int, int], rng: np.random.Generator) -> Noise:
        def draw(round_number: int) -> np.ndarray:
            slow = (rng.random(shape) < self.outliers) * np.log(
                rng.uniform(*self.outlier_sizes, shape)
            )
            drift = self.drift * (round_number / 4 + rng.normal())
            return rng.normal(size=shape) * self.spread + slow + drift

        return draw


def factorial(sizes: Sequence[int]) -> list[dict[str, str]]:
    """Axes a, b, c, ... with the values 0, 1, 2, ..."""
    values = [[str(n) for n in range(size)] for size in sizes]
    return [dict(zip("abcdefghijkl", each, strict=False)) for each in itertools.product(*values)]


def planted(*causes: tuple[Mapping[str, str], float], benchmark: str = "b0") -> Truth:
    def cost(axes: Axes, name: str) -> float:
        holding = [ratio for cause, ratio in causes if cause.items() <= axes.items()]
        return math.prod(holding) if name == benchmark else 1.0

    return cost


def _in_groups(
    cells: Sequence[int], benchmarks: int, rng: np.random.Generator
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each cell with its group's number, and the factor that the group's moment and GPU add."""
    count, order = math.ceil(len(cells) / LARGEST_GROUP), rng.permutation(cells).tolist()
    for group in range(count):
        factors = np.exp(rng.normal(size=benchmarks) * BETWEEN_GROUPS * (count > 1))
        yield from (
            (cell, (group + 1) * (count > 1), factors) for cell in sorted(order[group::count])
        )


def invent(
    cells: Sequence[Axes],
    benchmarks: int,
    truth: Truth,
    noise: Noise,
    rounds: int | None = None,
    kind: str = "bench",
) -> Run:
    """With `rounds` left out, the product's own rule decides what runs, and when to stop."""
    names = [f"b{i}" for i in range(benchmarks)]
    values = {
        axis: tuple(dict.fromkeys(v for c in cells if (v := c[axis]) is not None))
        for axis in cells[0]
    }
    records = tuple(Cell(dict(axes)) for axes in cells)
    tasks = tuple(Task(name, {name: None}) for name in names)
    run = Run(
        Header(
            "invented",
            kind,
            "",
            Options(rounds=rounds, covers_whole_jobs=True),
            values,
            records,
            tasks,
        )
    )
    costs = np.array([[truth(axes, name) for name in names] for axes in cells])
    while (advice := advise(run)).benchmarks:
        number = run.finished_rounds
        seconds = costs * np.exp(noise(number))
        wanted = [i for i, c in enumerate(records) if any(advice.wants(c.id, n) for n in names)]
        rng = np.random.default_rng(zlib.crc32(seconds.tobytes()) + number)
        processes = [
            Process(
                records[i].id,
                str(number),
                records[i].axes,
                {
                    name: Result(samples=(cost,))
                    for name, cost in zip(names, (seconds[i] * factors).tolist(), strict=True)
                    if name in advice.benchmarks
                },
                group=group,
            )
            for i, group, factors in _in_groups(wanted, benchmarks, rng)
        ]
        run = replace(
            run,
            processes=(*run.processes, *processes),
            rounds=(*run.rounds, RoundEnd(str(number), 0.0)),
        )
    return run


def stored_nights(
    folder: Path, nights: int, cells: int, benchmarks: int, night: Callable = lambda _: (1, {})
) -> None:
    """`night` takes its number, and gives that night's cost and fingerprint."""
    noise = Machine().noise((cells, benchmarks), np.random.default_rng(0))
    for number in range(nights):
        cost, seen = night(number)
        run = invent(factorial([cells]), benchmarks, lambda *_, cost=cost: cost, noise, rounds=4)
        day = date(2026, 1, 1) + timedelta(number)
        header = replace(run.header, id=f"{day:%Y%m%d}-020000-0000", created=f"{day}T02:00:00Z")
        stored = RunFolder(folder / header.id)
        name = stored.save_fingerprint(seen)
        processes = tuple(replace(process, fingerprint=name) for process in run.processes)
        stored.write(replace(run, header=header, processes=processes))
        summary_of(stored)

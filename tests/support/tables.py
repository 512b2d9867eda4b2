"""Timings with a known truth, as a table that a user would import."""

import itertools
import random
from datetime import datetime, timezone
from pathlib import Path

from orchestrator.importing.columns import Choices
from orchestrator.importing.timings import TableFile, runs_from
from orchestrator.model.run import Options
from orchestrator.report.assemble import make_report


def table(axes, ms, rounds=8, benchmarks=("step",), noise=0.005):
    """`ms` takes a cell, a round and a benchmark. None is no row, and text is written as it is."""
    rng, lines = random.Random(1), [",".join([*axes, "round,benchmark,ms"])]
    cells = itertools.product(*axes.values())
    for number, values, name in itertools.product(range(rounds), cells, benchmarks):
        if (cost := ms(dict(zip(axes, values, strict=True)), number, name)) is not None:
            text = cost if isinstance(cost, str) else f"{cost * rng.gauss(1, noise):.4f}"
            lines.append(",".join([*values, str(number), name, text]))
    return "\n".join(lines)


def runs_of(*tables, labels=(), paths=(), **choices):
    data = [each.encode() if isinstance(each, str) else each for each in tables]
    paths = paths or [f"t{n or ''}.csv" for n in range(len(data))]
    sources = [TableFile(paths[n], own, *labels[n : n + 1]) for n, own in enumerate(data)]
    return runs_from(sources, Options(), datetime.now(timezone.utc), Choices(**choices))


def imported(text, **pivot):
    return make_report(*runs_of(text), Path(), **pivot)

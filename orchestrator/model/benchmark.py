"""Benchmarks, and the tasks that produce them."""

from dataclasses import dataclass, field
from typing import Any

SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0}


@dataclass(frozen=True)
class Task:
    """One function with one set of parameters, or one script. A script may report several."""

    name: str
    reports: dict[str, str | None]  # benchmark name -> the metric's named group
    digest: str = ""  # of everything that decides what is timed
    file: str | None = None
    function: str | None = None
    builtin: bool = False
    params: dict[str, Any] = field(default_factory=dict)
    command: str | None = None
    metric: str | None = None
    unit: str = "s"
    higher: bool = False  # is more better? Then samples are stored as 1/x
    cores: int | None = None
    gpus: int = 1
    timeout: float = 300.0


def benchmark_names(tasks: tuple[Task, ...]) -> list[str]:
    return [name for task in tasks for name in task.reports]

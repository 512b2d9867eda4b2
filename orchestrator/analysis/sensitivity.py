"""The smallest change that a machine's noise lets a run find."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from ..model.findings import ERROR_RATE
from ..model.run import Options, Run
from .levels import critical, estimate_levels
from .series import series_of

POWER = 0.9


@dataclass(frozen=True)
class Sensitivity:
    benchmark: str
    spread: float  # between processes, as a fraction
    smallest: float | None  # found nine times in ten, between two cells, by a default run


def sensitivities(run: Run) -> list[Sensitivity]:
    """From a run of two identical cells."""
    timed = [series for series in series_of(run) if series.metric == "time"]
    default, found = Options(), []
    for series in timed:
        levels = estimate_levels(series.logs)
        spread = math.sqrt(levels.variance.mean())
        needed = critical(default.max_rounds - 1, ERROR_RATE / len(timed) / default.looks)
        size = (needed + NormalDist().inv_cdf(POWER)) * spread * math.sqrt(2 / default.max_rounds)
        found.append(
            Sensitivity(
                series.benchmark, spread, math.expm1(size) if levels.degrees.sum() > 1.5 else None
            )
        )
    return found

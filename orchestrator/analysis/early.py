"""Effects that are plain in many matched pairs, before there are rounds enough for a finding."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..model.axes import Axes
from ..model.run import Run
from ..stats.contrast import critical_t
from .observed import Observed
from .pairs import design_of
from .series import series_of

_FEWEST_PAIRS = 4
_PLAINLY = 3  # times the threshold, in every pair
_ALPHA = 0.002  # for each. It names no finding, so it spends nothing of the error budget


class EarlyEffect(NamedTuple):
    benchmark: str
    old: Axes
    new: Axes
    ratio: float
    pairs: int


def early_effects(run: Run) -> Iterator[EarlyEffect]:
    """The pairs are each other's repeats, so one round is enough."""
    least, observed = _PLAINLY * math.log1p(run.header.options.threshold), Observed(run)
    for series in series_of(run, ["time"]):
        if any(observed.doubt(cell.id, series.benchmark, "time") for cell in series.cells):
            continue
        design = design_of(series, run)
        for move in design.moves:
            steps = (series.logs[move.new] - series.logs[move.old]).mean(axis=1)
            if move.changes[1:] or len(steps) < _FEWEST_PAIRS or np.isnan(steps).any():
                continue
            margin = critical_t(len(steps) - 1, _ALPHA) * steps.std(ddof=1) / math.sqrt(len(steps))
            if (steps * np.sign(steps.mean()) > least).all() and abs(steps.mean()) > margin:
                old, new = design.ends_of(move)
                yield EarlyEffect(series.benchmark, old, new, math.exp(steps.mean()), len(steps))

"""Blocks that cells timed in turns -> each one's time, free of the machine's changing speed.

A table is cells by passes, where each cell had one turn in a pass. NaN marks a turn not taken.
"""

from collections.abc import Sequence

import numpy as np

from .arrays import Floats, medians

_REWEIGHTINGS = 8
_FINEST_SCALE = 0.001  # for blocks that are mostly equal
_LEAST_SLOPE = 0.1  # two equal crowds have none, and no middle
_FEWEST_PASSES = 10  # to judge the noise by
_OF_THE_THRESHOLD = 1 / 8  # below this, processes differ by more than their blocks do
_OF_A_GAP = 1 / 30  # between a cell and the nearest other, which needs no more precision
_OF_THE_SOUGHT = 0.6
_LARGE_GAP, _OF_A_LARGE_GAP, _DRIFT_OF_A_GAP = 0.1, 1 / 6, 1 / 2


def _table(blocks: Sequence[Sequence[float]]) -> Floats:
    table = np.full((len(blocks), max(map(len, blocks))), np.nan)
    for row, own in zip(table, blocks, strict=True):
        row[: len(own)] = own
    return table


def _middle(values: Floats) -> tuple[Floats, Floats]:
    """Where each row's values crowd, by Cauchy's M-estimator, and its standard error.

    A machine can switch between two speeds from one block to the next. The passes in which it
    did not agree closely, and a trimmed mean would blur them with the rest.
    """
    middle, count = medians(values)[:, None], np.isfinite(values).sum(axis=1)
    scale = np.maximum(medians(np.abs(values - middle)), _FINEST_SCALE)[:, None]
    for _ in range(_REWEIGHTINGS):
        weights = 1 / (1 + ((values - middle) / scale) ** 2)
        middle = (np.nansum(weights * values, axis=1) / np.nansum(weights, axis=1))[:, None]
    spread = np.sqrt(np.nanmean((weights * (values - middle)) ** 2, axis=1))
    slope = np.maximum(np.nanmean(weights * (2 * weights - 1), axis=1), _LEAST_SLOPE)
    return middle[:, 0], spread / slope / np.sqrt(count)


def _paired(logs: Floats) -> tuple[Floats, Floats]:
    """Compares every two cells pass by pass, and gives the levels that fit those gaps best."""
    if (cells := len(logs)) == 1:
        return _middle(logs)
    apart = (logs[:, None] - logs).reshape(cells * cells, -1)
    gaps, errors = (each.reshape(cells, cells) for each in _middle(apart))
    level = gaps.mean(axis=1)
    error = np.sqrt((errors**2).sum(axis=1) / (cells - 1) / 2)
    return level + np.nanmedian(logs - level[:, None]), error


def typical_times(blocks: Sequence[Sequence[float]]) -> list[float]:
    """For steps whose calls all do the same work, at the machine's median speed."""
    return [float(seconds) for seconds in np.exp(_paired(np.log(_table(blocks)))[0])]


def _means(table: Floats) -> tuple[Floats, Floats]:
    mean = np.nanmean(table, axis=1)
    relative = table / mean[:, None]
    apart = relative - np.nanmean(relative, axis=0) if len(table) > 1 else relative
    spread = np.nanstd(apart, axis=1) * np.sqrt(len(table) / max(len(table) - 1, 1))
    return np.log(mean), spread / np.sqrt(np.isfinite(table).sum(axis=1))


def are_precise(blocks: Sequence[Sequence[float]], threshold: float, by_mean: bool) -> bool:
    """Whether more passes would add little. It steers the effort, and decides nothing."""
    if min(map(len, blocks)) < _FEWEST_PASSES:
        return False
    table = _table(blocks)
    level, error = _means(table) if by_mean else _paired(np.log(table))
    gaps = np.abs(level - level[:, None])
    nearest = np.sort(gaps, axis=1)[:, min(1, len(level) - 1)]
    return bool((error <= np.maximum(threshold * _OF_THE_THRESHOLD, nearest * _OF_A_GAP)).all())


def are_plainly_apart(blocks: Sequence[Sequence[float]], sought: float | None) -> bool:
    """Whether each cell's gap to the nearest other is large, steady, and far above the noise.

    A search only asks which end of a gap a cell is like. There the widest gap counts, or a part of
    the one that is `sought` (a log ratio), where these cells are alike.
    """
    if len(blocks) < 2 or (passes := min(map(len, blocks))) < _FEWEST_PASSES:
        return False
    table = _table(blocks)[:, :passes]
    level, error = _means(table)
    gaps = np.sort(np.abs(level - level[:, None]), axis=1)
    widest = max(gaps.max(), _OF_THE_SOUGHT * (sought or 0))
    gap = gaps[:, 1] if sought is None else np.full(len(level), widest)
    early, late = (np.log(half.mean(axis=1)) for half in np.array_split(table, 2, axis=1))
    is_steady = np.ptp(late - early) <= gap.min() * _DRIFT_OF_A_GAP
    return bool(is_steady and (gap >= _LARGE_GAP).all() and (error <= gap * _OF_A_LARGE_GAP).all())

"""Tables of log costs and the pairs of cells to compare -> a decision on each pair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..model.findings import PairState
from .arrays import Bools, Floats, Ints
from .budget import Budget, Decision, projected
from .contrast import Contrast
from .fit import Fit, fit_levels, unpaired_differences, unpaired_levels
from .groups import Groups
from .pooling import pool
from .rates import FALSE_FINDING_RATE
from .two_way import LEAST_VARIANCE

STATES: dict[int, PairState] = {
    Decision.UNDECIDED: "unclear",
    Decision.SAME: "same",
    Decision.SLOWER: "slower",
    Decision.FASTER: "faster",
}
MIN_ROUNDS = 3  # with two, the noise rests on a single difference
_POOLING_SHARE = 0.5  # of the budget. Neither way of finding a change is always the stronger
FIRST_GIVING_UP = 6  # rounds. With fewer, the noise itself is too poorly known
# A few differences may agree by chance, so their error is widened, and must still be far less.
_CAUTION, _FAR_STEADIER = 2, 3
_HOPED_NOISE = 0.8  # of what has been seen: about one standard error lower, at six rounds
_ROUNDS_TO_EXCUSE_AN_OUTLIER = 8  # one in fewer may be a cell that is often slow


@dataclass(frozen=True)
class Pairs:
    old: Ints
    new: Ints
    unpaired: Bools  # on different hosts, so that they can share no round
    groups: Groups | None  # of cells that may be pooled
    claims: Sequence[Ints] = ()  # the pairs of each change of value, and of each condition on it


@dataclass(frozen=True)
class Decisions:
    """For one series. Arrays are over its pairs."""

    pairs: Pairs
    fit: Fit
    unpaired_levels: Contrast | None
    budget: Budget  # of one pair
    contrast: Contrast  # each pair's own, with no pooling
    decision: Ints
    no_slower: Bools
    bound: Floats  # a change beyond this is ruled out
    worth_more_rounds: Bools
    pooled_level: Floats | None  # over cells, where some group of them stands out

    def mean_difference(self, old: Ints, new: Ints, unpaired: bool) -> Contrast:
        if not (unpaired and self.unpaired_levels):
            return self.fit.mean_difference(old, new)
        # One host's cells share its drift, so averaging them need not lower the error.
        each = unpaired_differences(self.unpaired_levels, old, new)
        figures = each.estimate.mean(), each.error.mean(), each.degrees.min(), each.rounds.min()
        return Contrast(*map(np.asarray, (*figures, each.rounding.mean())))


def _by_itself_where_steadier(own: Contrast, tables: Floats, fit: Fit, pairs: Pairs) -> Contrast:
    """Noisy cells blur the fit for all. A steady pair's own differences are free of them."""
    old, new = fit.kept[:, pairs.old], fit.kept[:, pairs.new]
    steps = np.where(old & new, tables[:, pairs.new] - tables[:, pairs.old], 0.0)
    count = np.maximum((old & new).sum(axis=2), 2)
    squares = np.where(old & new, steps - (steps.sum(axis=2) / count)[..., None], 0.0) ** 2
    variance = np.maximum(squares.sum(axis=2) / (count - 1), 2 * LEAST_VARIANCE)
    error = _CAUTION * np.sqrt(variance / count)
    is_steadier = (old == new).all(axis=2) & (_FAR_STEADIER * error < own.error)
    return replace(
        own,
        error=np.where(is_steadier, error, own.error),
        degrees=np.where(is_steadier, count - 1, own.degrees),
    )


def _own_contrasts(tables: Floats, fit: Fit, alone: Contrast | None, pairs: Pairs) -> Contrast:
    own = _by_itself_where_steadier(fit.differences(pairs.old, pairs.new), tables, fit, pairs)
    if alone:
        apart = unpaired_differences(alone, pairs.old, pairs.new)
        both = zip(vars(apart).values(), vars(own).values(), strict=True)
        own = Contrast(*(np.where(pairs.unpaired, *each) for each in both))
    return replace(own, degrees=np.where(own.rounds >= MIN_ROUNDS, own.degrees, 0.0))


def _is_hopeful(fit: Fit, own: Contrast, pairs: Pairs, budget: Budget) -> Bools:
    """Generously: the estimate may be off by its error, and outliers may yet be set aside."""
    calm = fit.spread[:, None] * np.sqrt(2 / np.maximum(own.rounds, 1))
    error = _HOPED_NOISE * np.where(pairs.unpaired, own.error, np.minimum(own.error, calm))
    last = projected(replace(own, error=error), np.maximum(own.rounds, budget.last_round))
    size = np.abs(own.estimate)
    hopes = (replace(last, estimate=e) for e in (size + own.error, np.maximum(size - own.error, 0)))
    may_settle = np.any([budget.decide(hope) != Decision.UNDECIDED for hope in hopes], axis=0)
    return np.asarray(may_settle | (own.rounds < FIRST_GIVING_UP))


def _has_unexcused_outliers(fit: Fit, pairs: Pairs) -> Bools:
    often = fit.set_aside.sum(axis=2) * _ROUNDS_TO_EXCUSE_AN_OUTLIER > fit.rounds
    return np.asarray(often[:, pairs.old] | often[:, pairs.new])


def _borne_out(fit: Fit, pairs: Pairs, found: Bools, sign: int) -> Bools:
    """A noisy cell fits either side of a split, so each claim needs evidence from its own cells."""
    kept = found.copy()
    for places in pairs.claims:
        if (own := places[found[places]]).size:
            mean = fit.mean_difference(pairs.old[own], pairs.new[own])
            kept[own] &= sign * mean.size > float(mean.margin(FALSE_FINDING_RATE))
    return kept


def _with_pooling(decided: Decisions, budget: Budget) -> Decisions:
    """Only undecided pairs are touched, so pooling never overrules a pair."""
    pairs, own = decided.pairs, decided.contrast
    may_have_changed = (np.abs(own.estimate) > budget.threshold).any()
    model = pairs.groups and may_have_changed and pool(decided.fit, pairs.groups, budget)
    if not model:
        return decided
    step = model.level[pairs.new] - model.level[pairs.old]
    decision = decided.decision.copy()
    found = model.changes(pairs.old, pairs.new, budget) & (own.degrees > 0) & ~pairs.unpaired
    for sign, changed in ((1, Decision.SLOWER), (-1, Decision.FASTER)):
        excluded = budget.is_no_slower(own if sign > 0 else -own)
        pooled = found & (sign * step > 0) & ~excluded
        if (pooled & (is_open := decision == Decision.UNDECIDED)).any():
            decision[_borne_out(decided.fit, pairs, pooled, sign) & is_open] = changed
    # Pooling can't clear a pair, so one that it calls faster must still show that it's no slower.
    settled = (decision == Decision.SLOWER) | ((decision == Decision.FASTER) & decided.no_slower)
    worth_more = decided.worth_more_rounds & ~settled
    return replace(
        decided, decision=decision, worth_more_rounds=worth_more, pooled_level=model.level
    )


def decide_pairs(
    tables: Floats,
    pairs: Pairs,
    budget: Budget,
    least_difference: float = 0.0,
    rounding: Floats | None = None,
) -> list[Decisions]:
    """`tables` is series by cells by rounds, and `budget` is that of one series.

    A change in cost below `least_difference` counts as none, whatever its ratio.
    """
    fit = fit_levels(tables, rounding)
    alone = unpaired_levels(tables, fit.rounding) if pairs.unpaired.any() else None
    own = _own_contrasts(tables, fit, alone, pairs)
    level = alone.estimate if alone else fit.level
    cheaper = np.exp(np.minimum(level[:, pairs.old], level[:, pairs.new]))
    thresholds = np.maximum(budget.threshold, np.log1p(least_difference / cheaper))
    pooling_share = _POOLING_SHARE if pairs.groups else 0.0
    each = replace(budget.part((1 - pooling_share) / len(pairs.old)), threshold=thresholds)

    decision = each.decide(own)
    worth_more = np.where(
        decision == Decision.UNDECIDED,
        _is_hopeful(fit, own, pairs, each),
        (decision == Decision.SAME) & _has_unexcused_outliers(fit, pairs),
    )
    no_slower, bound = each.is_no_slower(own), each.change_bound(own)
    return [
        _with_pooling(
            Decisions(
                pairs=pairs,
                fit=fit[i],
                unpaired_levels=alone and alone[i],
                budget=replace(each, threshold=thresholds[i]),
                contrast=own[i],
                decision=decision[i],
                no_slower=no_slower[i],
                bound=bound[i],
                worth_more_rounds=worth_more[i],
                pooled_level=None,
            ),
            replace(budget.part(pooling_share), threshold=thresholds[i]),
        )
        for i in range(len(tables))
    ]

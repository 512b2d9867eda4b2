"""Every combination of a few axes, measured together -> the causes, and each axis's share."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...model.answer import Gap, Quantity
from ...stats.contrast import Contrast
from .symptom import Experiment

Switched = frozenset[str]

_NEARLY_ALL = 0.8  # of the whole change
_PART_OF_IT = 0.25  # of a joint effect, which each of its axes must bring when it comes last


@dataclass(frozen=True)
class Effect:
    axes: Switched
    before: Switched
    after: Switched
    gap: Gap
    confounded: bool = False


@dataclass(frozen=True)
class Breakdown:
    effects: list[Effect]
    shares: dict[Switched, float]  # of the whole change, by axis or by inseparable group
    explained: float
    needed: Switched = frozenset()  # only there because a cause's cell can't exist without them
    each_is_enough: bool = False  # several causes, of which any one gives nearly all of it
    after_undoing: Gap | None = None  # the bad cell with them put back, against the good one
    cured: bool | None = None


def _orders(points: Sequence[Switched], start: Switched) -> Iterator[list[Switched]]:
    """Every way up from `start` to the largest point, in the smallest steps that were measured."""
    above = [point for point in points if point > start]
    nearest = [point for point in above if not any(other < point for other in above)]
    if not nearest:
        yield [start]
    for point in nearest:
        yield from ([start, *rest] for rest in _orders(points, point))


def _rise(effect: Effect, experiment: Experiment[Switched]) -> Contrast:
    return experiment.between(effect.gap.quantity, effect.before, effect.after)


def _repeats(effect: Effect, effects: Sequence[Effect], experiment: Experiment[Switched]) -> bool:
    """Where not every subset was measured, a group can show again what fewer of its axes do."""
    return effect.confounded and any(
        other.axes < effect.axes
        and not experiment.is_sure(_rise(effect, experiment) + -_rise(other, experiment))
        for other in effects
    )


def _effects(
    experiment: Experiment[Switched], quantity: Quantity, points: Sequence[Switched]
) -> list[Effect]:
    """A point has an effect of its own where its parts' effects don't add up to it."""
    good, effects = points[0], []
    sign = experiment.between(quantity, good, points[-1]).size
    own: dict[Switched, dict[Switched, float]] = {}  # each effect, as weights on the points
    for point in points[1:]:
        weights: dict[Switched, float] = defaultdict(float, {point: 1, good: -1})
        for other, weight in (item for part in own if part < point for item in own[part].items()):
            weights[other] -= weight
        excess = experiment.contrast(quantity, weights)
        if not experiment.is_sure(excess):
            continue
        own[point] = weights
        # An axis is shown to matter only by a pair of cells that differ in it alone.
        shown = frozenset(axis for axis in point if point - {axis} in points)
        before = max((p for p in points if p < point and not p & shown), key=len)
        rise = experiment.between(quantity, before, point)
        # Causes that each do it alone add up to less, and then to more, than their parts.
        last_steps = (experiment.between(quantity, point - {axis}, point).size for axis in shown)
        needs_them_all = all(step / excess.size > _PART_OF_IT for step in last_steps)
        is_a_rise = rise.size * sign > 0 and experiment.is_sure(rise)
        if excess.size * sign > 0 and is_a_rise and needs_them_all:
            gap = experiment.gap(quantity, before, point)
            effects.append(Effect(shown or point - before, before, point, gap, not shown))
    return [effect for effect in effects if not _repeats(effect, effects, experiment)]


def _smallest(
    experiment: Experiment[Switched], quantity: Quantity, points: Sequence[Switched]
) -> Effect:
    """Where no single effect stands out, the fewest axes that can't be told from all of them."""
    good, whole = points[0], points[-1]
    point = next(
        p
        for p in points
        if experiment.changed(quantity, good, p) and not experiment.changed(quantity, p, whole)
    )
    proven = all(experiment.changed(quantity, point - {axis}, point) for axis in point)
    return Effect(point, good, point, experiment.gap(quantity, good, point), not proven)


def break_down(
    experiment: Experiment[Switched], quantity: Quantity, subsets: Sequence[Switched], bad: Switched
) -> Breakdown:
    points = sorted((point for point in subsets if experiment.has(quantity, point)), key=len)
    effects = _effects(experiment, quantity, points) or [_smallest(experiment, quantity, points)]
    causes = frozenset().union(*(effect.axes for effect in effects))
    involved = frozenset().union(*(effect.after for effect in effects))
    top = next(point for point in points if point >= involved)
    # Where the causes come to more than the whole change, the excess is noise.
    whole = max((experiment.between(quantity, points[0], end).size for end in (bad, top)), key=abs)
    # Shapley's rule: an axis's gain, averaged over the orders in which the axes can be switched.
    orders = list(_orders([point for point in points if point <= top], points[0]))
    shares: dict[Switched, float] = defaultdict(float)
    for before, after in (pair for order in orders for pair in itertools.pairwise(order)):
        if axes := (after - before) & causes:
            shares[axes] += experiment.between(quantity, before, after).size / whole / len(orders)
    explained = experiment.between(quantity, points[0], top).size / whole
    each_is_enough = len(effects) > 1 and all(
        _rise(e, experiment).size / whole > _NEARLY_ALL for e in effects
    )
    effects.sort(key=lambda effect: -abs(_rise(effect, experiment).size))
    return Breakdown(effects, dict(shares), explained, involved - causes, each_is_enough)

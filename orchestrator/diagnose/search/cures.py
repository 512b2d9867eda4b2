"""Whether a change to the bad cell takes its symptom away."""

import math
from collections.abc import Mapping
from dataclasses import replace

from ...model.answer import Cure, Gap, Quantity
from ...stats.contrast import Contrast
from ...stats.rates import CONFIDENCE
from .costs import ROUNDS_A_LOOK, CostExperiment, Costs
from .symptom import Experiment, Symptom

Tried = tuple[str, str]  # a cure's axis and its value, or one of the two cells

GOOD, BAD = ("", "good"), ("", "bad")

CURES_LITTLE = 0.35  # of the gap


def share_recovered(left: float, ratio: float) -> float:
    """Of the lost time, by a change that leaves so much of the bad cell's cost."""
    return (1 - left) / (1 - 1 / ratio)


def recovered(gain: Contrast, ratio: float, alpha: float) -> tuple[float, tuple[float, float]]:
    low, high = gain.interval(alpha)
    return share_recovered(gain.ratio, ratio), (
        share_recovered(high, ratio),
        share_recovered(low, ratio),
    )


def _cure(change: Tried, point: Tried, experiment: Experiment[Tried], gap: Gap) -> Cure:
    if not experiment.has(gap.quantity, point):
        return Cure(*change, "untested")
    gain = experiment.between(gap.quantity, BAD, point)
    if not gap.ratio:
        return Cure(*change, "cures" if gain.size == -1 else "no effect")
    recovers, (least, most) = recovered(gain, gap.ratio, 1 - CONFIDENCE)
    if point == GOOD or (experiment.is_sure(gain) and gain.size < 0):
        return Cure(*change, "cures", recovers, (least, most))
    return Cure(*change, "no effect" if most < 0.5 else "unclear", recovers, (least, most))


def _measure(experiment: CostExperiment[Tried], quantity: Quantity, size: float) -> None:
    """Until each is known to help or not. How much worse one makes it is of no interest."""

    def is_futile(point: Tried) -> bool:
        if not experiment.has(quantity, point):
            return True
        gain = experiment.between(quantity, BAD, point)
        return bool(gain.size - gain.margin(1 - CONFIDENCE) > -CURES_LITTLE * size)

    waiting, rounds = experiment.points[2:], ROUNDS_A_LOOK
    experiment.allow_for(tests := max(len(waiting), 1))
    while experiment.more([quantity], rounds) and experiment.has(quantity, GOOD, BAD):
        experiment.pool(tests)
        for point in list(filter(is_futile, waiting)):
            waiting.remove(point)
            experiment.drop(point)
        sure = {p for p in waiting if experiment.is_sure(experiment.between(quantity, BAD, p))}
        margin, rounds = experiment.between(quantity, GOOD, BAD).margin(1 - CONFIDENCE), 1
        if len(sure) == len(waiting) and margin < size / 2:
            break


def try_cures(
    points: Mapping[Tried, Tried], symptom: Symptom[Tried], known: Gap
) -> tuple[Gap | None, list[Cure]]:
    """Both cells and each change, in the same rounds. Cures are judged only if the gap shows.

    Each change is mapped to the point that it gives: itself, or GOOD where it gives that back.
    """
    experiment, quantity = symptom.experiment([BAD, GOOD, *points.values()]), known.quantity
    if isinstance(experiment, CostExperiment):
        _measure(experiment, quantity, math.log(known.ratio or 1))
    if not experiment.has(quantity, GOOD, BAD):
        return None, []
    gap, whole = experiment.gap(quantity, GOOD, BAD), experiment.between(quantity, GOOD, BAD)
    # It was a finding already. Seeing it again is one test, which needs no allowance for others.
    least = math.log1p(symptom.options.threshold) if isinstance(symptom, Costs) else 0.0
    if whole.size < 0 or not whole.shows(1 - CONFIDENCE, least):
        return gap, []
    cures = [_cure(*item, experiment, gap) for item in points.items()]
    # The nearest to a whole cure first. Ties go to the one that was thought likelier.
    cures.sort(key=lambda c: (c.status != "cures", -round(min(c.recovers or 0, 1), 1)))
    return replace(gap, state="slower"), cures

"""How often bisect and isolate are right, on seeded histories with a known truth.

python -m benchmarks.search [TRIALS]
"""

import math
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from orchestrator.diagnose.search.bisect import bisect
from orchestrator.diagnose.search.costs import Costs
from orchestrator.diagnose.search.isolate import Space, confirm, isolate
from orchestrator.diagnose.search.symptom import compare_ends
from orchestrator.model.answer import Quantity
from orchestrator.model.run import Options

from .invented import Machine

WORK = Quantity("work")
NOISY = Machine(spread=0.03, drift=0.03, outliers=0.05)
QUIET = Machine(spread=0.003, drift=0.03, outliers=0.05)  # as a busy GPU is


class Planted:
    """A measure() over `cost(point, quantity)`, which is None where the point doesn't build."""

    def __init__(self, cost, rng, machine=NOISY):
        self.cost, self.rng, self.machine = cost, rng, machine
        self.tried, self.processes = set(), 0

    def __call__(self, points, quantities, rounds):
        self.tried.update(points)
        if self.cost(points[0], quantities[0]) is None:
            return []
        noise = self.machine.noise((len(points), len(quantities)), self.rng)
        self.processes += rounds * len(points)
        return [
            {
                (point, quantity): cost * math.exp(errors[i, j])
                for i, point in enumerate(points)
                for j, quantity in enumerate(quantities)
                if (cost := self.cost(point, quantity))
            }
            for errors in map(noise, range(rounds))
        ]


def history(steps, broken=()):
    """`steps` maps a first bad candidate to its ratio."""

    def cost(candidate, quantity):
        ratios = [ratio for at, ratio in steps.items() if int(candidate) >= at]
        return None if int(candidate) in broken else math.prod(ratios)

    return cost


def bisected(measure, count):
    route, symptom = list(map(str, range(count))), Costs(measure, Options())
    return bisect(route, symptom, compare_ends(symptom, route[0], route[-1], [WORK]).followed)


def first_bad(measure, count):
    return [int(step.first_bad) for step in bisected(measure, count).steps]


def breakdown(space, measure):
    symptom = Costs(measure, Options())
    ends = compare_ends(symptom, frozenset(), frozenset(space.axes), [WORK]).followed
    return isolate(space, symptom, ends).get(WORK)


def one_step(rng, machine=NOISY):
    """1,000 candidates, a step of 20%, 3% noise, 5% outliers."""
    at = int(rng.integers(1, 1000))
    measure = Planted(history({at: 1.2}), rng, machine)
    return first_bad(measure, 1000) == [at], len(measure.tried), measure.processes


def two_steps(rng):
    steps = sorted(rng.choice(np.arange(1, 1000), 2, replace=False).tolist())
    measure = Planted(history(dict.fromkeys(steps, 1.2)), rng)
    return first_bad(measure, 1000) == steps, len(measure.tried), measure.processes


def culprit_without_a_step(rng):
    measure = Planted(history({}), rng)
    return bool(first_bad(measure, 1000)), len(measure.tried), measure.processes


def uneven(cost, rng):
    """One point in five has 15% more noise, in all of its processes."""
    spread = defaultdict(lambda: 0.15 * (rng.random() < 0.2))
    return lambda point, quantity: cost(point, quantity) * math.exp(rng.normal(0, spread[point]))


def wrong_step_in_uneven_noise(rng):
    """A step is named, and there is none at that place."""
    at = int(rng.integers(1, 1000))
    measure = Planted(uneven(history({at: 1.2}), rng), rng)
    return bool(set(first_bad(measure, 1000)) - {at}), len(measure.tried), measure.processes


def isolated(rng, machine, disturbed=lambda cost, _: cost):
    """One cause, two independent ones, a pair that needs both, or one that another worsens."""
    a, b = map(str, rng.choice(list("abcdefgh"), 2, replace=False))
    kinds = [{a: 1.2}, {a: 1.2, b: 1.3}, {a + b: 1.3}, {a: 1.4, a + b: 2.8}]
    causes = kinds[rng.integers(len(kinds))]

    def cost(point, _):
        return math.prod(ratio for axes, ratio in causes.items() if set(axes) <= point)

    measure = Planted(disturbed(cost, rng), rng, machine)
    found = breakdown(Space("abcdefgh"), measure)
    return (
        found.effects if found else [],
        set(map(frozenset, causes)),
        len(measure.tried),
        measure.processes,
    )


def causes_among_eight(rng, machine=NOISY):
    effects, true, *effort = isolated(rng, machine)
    return {effect.axes for effect in effects} == true, *effort


def wrong_axis_in_uneven_noise(rng):
    """An axis with no effect is named, other than beside a true one that it can't be told from."""
    effects, true, *effort = isolated(rng, NOISY, uneven)
    guilty = set().union(*true)
    wrong = (e.axes.isdisjoint(guilty) if e.confounded else e.axes - guilty for e in effects)
    return any(wrong), *effort


def wrong_suspect_confirmed(rng):
    """A first look pointed to an axis with no effect. Half of the time, no axis has any."""
    ratio = rng.choice([1, 1.2])
    measure = Planted(uneven(lambda point, _: ratio if "b" in point else 1, rng), rng)
    found = confirm(Space("abc"), Costs(measure, Options()), "a", WORK)
    return bool(found), len(measure.tried), measure.processes


def right_suspect_confirmed(rng):
    measure = Planted(lambda point, _: 1.2 if "a" in point else 1, rng)
    found = confirm(Space("abc"), Costs(measure, Options()), "a", WORK)
    return bool(found), len(measure.tried), measure.processes


def one_step_when_quiet(rng):
    return one_step(rng, QUIET)


def causes_when_quiet(rng):
    return causes_among_eight(rng, QUIET)


TARGETS = {
    one_step: "99% or more, within 14 candidates on average",
    two_steps: "",
    culprit_without_a_step: "at most 0.1%",
    causes_among_eight: "at most 16 cells",
    wrong_step_in_uneven_noise: "at most 0.5%",
    wrong_axis_in_uneven_noise: "at most 0.5%",
    wrong_suspect_confirmed: "at most 0.5%",
    right_suspect_confirmed: "the rest go on to the search",
    one_step_when_quiet: "",
    causes_when_quiet: "",
}

if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    with ProcessPoolExecutor() as pool:
        for trial, target in TARGETS.items():
            generators = map(np.random.default_rng, range(trials))
            true, tried, processes = np.array(list(pool.map(trial, generators, chunksize=20))).T
            print(
                f"{trial.__name__:28}{true.mean():7.2%} of {trials}; tried {tried.mean():.1f} "
                f"(at most {tried.max()}), {processes.mean():.0f} processes.  {target}",
                flush=True,
            )

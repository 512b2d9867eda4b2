"""How often the verdict is right, on seeded runs with a known truth.

python -m benchmarks.verdict [TRIALS] [NAME ...]

Unless a trial says otherwise: 2 to 24 cells, 12 benchmarks, 1.5% noise between processes, 3% of
processes slower by 1.1x to 2x, drift between rounds, 5% between the groups of a round with more
than 12 cells, and the default rounds and threshold.
"""

import csv
import math
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from orchestrator.analysis.analyse import analyse

from .invented import Machine, factorial, invent, planted

BENCHMARKS = 12
SHAPES = [(2,), (2,), (3,), (2, 2), (2, 3), (2, 2, 2), (2, 2, 3), (2, 2, 2, 2)]
SHAPES += (SHAPES_OF_24 := [(2, 2, 2, 3), (2, 3, 4)])
SIZES = [1.05, 1.05, 1.08, 1.15, 1.5, 3.0]
DATA = Path(__file__).parent / "data"


def _any_of(rng, choices):
    return choices[rng.integers(len(choices))]


def usual_noise(rng, shape, spread=0.015):
    return Machine(spread, drift=0.02, outliers=0.03).noise(shape, rng)


def any_noise(rng, shape):
    """1% to 15%: the same throughout, or by benchmark, by cell or by both. Up to 10% outliers."""
    by = _any_of(rng, [(1, 1), (1, shape[1]), (shape[0], 1), shape])
    return Machine(
        spread=np.exp(rng.uniform(np.log(0.01), np.log(0.15), by)),
        drift=rng.uniform(0, 0.05),
        outliers=_any_of(rng, [0, 0.03, 0.03, 0.1]),
        outlier_sizes=_any_of(rng, [(1.1, 2.0), (1.05, 1.3), (1.5, 1.5), (1.5, 4.0)]),
    ).noise(shape, rng)


@cache
def _recordings(pattern):
    found = defaultdict(list)
    for file in sorted(DATA.glob(pattern)):
        for row in csv.DictReader(file.read_text().splitlines()):
            found[file, row["benchmark"]].append(math.log(float(row["ratio"])))
    return list(map(np.array, found.values()))


def real_noise(rng, shape):
    """An H200's processes in the order in which they ran, so that its slow spells are kept."""
    cells, count = shape
    recordings = [_recordings("noise-h200-in-order.csv")[i] for i in rng.permutation(12)[:count]]
    start = rng.integers(1000)

    def draw(number):
        places = start + number * cells + rng.permutation(cells)
        return np.column_stack([each.take(places, mode="wrap") for each in recordings])

    return draw


def resampled_noise(rng, shape):
    """Each benchmark draws from the processes of a real one, on an H100, an H200 or a CPU."""
    pools = [_any_of(rng, _recordings("noise-*.csv")) for _ in range(shape[1])]
    return lambda _: np.column_stack([rng.choice(pool, shape[0]) for pool in pools])


def _analysis(rng, sizes, causes, noise=usual_noise, benchmarks=BENCHMARKS, rounds=None):
    cells = factorial(sizes)
    errors = noise(rng, (len(cells), benchmarks))
    return analyse(invent(cells, benchmarks, planted(*causes), errors, rounds))


def _causes(rng, sizes, ratios=SIZES, mixed=True):
    """One cause of one to three axes, or two causes. `mixed`: either sign, and at any value."""
    axes = [str(axis) for axis in rng.permutation(list("abcd"[: len(sizes)]))]
    groups = _any_of(rng, [[axes[:1]], [axes[:2]], [axes[:3]], [axes[:1], axes[1:2]]])
    return [
        (
            {axis: str(rng.integers(not mixed, sizes["abcd".index(axis)])) for axis in group},
            _any_of(rng, ratios) ** (_any_of(rng, [1, -1]) if mixed else 1),
        )
        for group in groups
        if group
    ]


def _axes_with_a_slower_pair(causes):
    """A slowdown is entered along its other values, and a speed-up is left along its baseline."""
    return {a for cause, r in causes for a, value in cause.items() if (value != "0") == (r > 1)}


def _false_all_clear(rng, noise, benchmarks=BENCHMARKS):
    sizes, causes = _any_of(rng, SHAPES), []
    while not (slower := _axes_with_a_slower_pair(causes)):
        causes = _causes(rng, sizes, [1.05, 1.05, 1.05, 1.08, 4.0])
    analysis = _analysis(rng, sizes, causes, noise, benchmarks)
    own = [c for c in analysis.comparisons if c.benchmark == "b0"]
    cleared = slower - {axis for c in own if c.state != "same" for axis in c.old}
    return analysis.verdict == "none" or bool(cleared)


def false_all_clear(rng):
    """The verdict is none while a pair is 5% or more slower, or that pair's axis is cleared."""
    return _false_all_clear(rng, usual_noise)


def false_all_clear_in_any_noise(rng):
    return _false_all_clear(rng, any_noise)


def false_all_clear_in_real_noise(rng):
    return _false_all_clear(rng, real_noise)


def false_all_clear_of_one_benchmark(rng):
    """In any noise, with no other benchmark to keep the verdict unclear."""
    return _false_all_clear(rng, any_noise, benchmarks=1)


def false_all_clear_of_two_noisy_cells(rng):
    """The hardest case for an all-clear: one benchmark, just 5% slower, in 8% noise."""
    analysis = _analysis(rng, (2,), [({"a": "1"}, 1.05)], partial(usual_noise, spread=0.08), 1)
    return analysis.verdict == "none"


def all_clear_of_an_often_slow_cell(rng):
    """Two cells, of which one has every third process, on average, 3x slower."""

    def noise(rng, shape):
        usual, is_new = usual_noise(rng, shape, 0.005), np.zeros(shape)
        is_new[1, 0] = 1
        return lambda number: usual(number) + is_new * (rng.random() < 1 / 3) * math.log(3)

    return _analysis(rng, (2,), [], noise).verdict == "none"


def _false_finding(rng, noise, rounds=None):
    return bool(_analysis(rng, _any_of(rng, SHAPES), [], noise, rounds=rounds).findings)


def false_finding(rng):
    """Any finding, with no true effect."""
    return _false_finding(rng, usual_noise)


def false_finding_in_any_noise(rng):
    return _false_finding(rng, any_noise)


def false_finding_in_real_noise(rng):
    return _false_finding(rng, real_noise)


def false_finding_in_resampled_noise(rng):
    return _false_finding(rng, resampled_noise)


def false_finding_in_few_rounds(rng):
    """In any noise, with exactly 3 to 8 rounds, as in an imported table."""
    return _false_finding(rng, any_noise, rounds=int(rng.integers(3, 9)))


def false_finding_in_groups(rng):
    """In any noise, with 16 to 64 cells, in two to six groups."""
    sizes = _any_of(rng, [(2, 2, 2, 2), (2, 3, 4), (4, 4, 4)])
    return bool(_analysis(rng, sizes, [], any_noise, benchmarks=3).findings)


def false_finding_beside_a_cause(rng):
    """With true causes, in any noise: a finding of which no pair changed that way."""
    sizes = _any_of(rng, [*SHAPES[2:], (4,), (6,), (3, 3)])
    cells, truth = factorial(sizes), planted(*_causes(rng, sizes, [1.05, 1.08, 1.15]))
    run = invent(cells, 1, truth, any_noise(rng, (len(cells), 1)))
    cost = {cell.id: truth(cell.axes, "b0") for cell in run.header.cells}
    return any(
        all(math.log(cost[new] / cost[old]) * math.log(f.ratio) <= 0 for old, new in f.pairs)
        for f in analyse(run).findings
    )


def _true_findings(sizes, causes):
    for cause, ratio in causes:
        entered = any(value != "0" for value in cause.values())
        if entered:
            yield ratio > 1, sorted(cause.items())
        # Leaving a speed-up is a slowdown. Leaving a slowdown that has been named is no news.
        for axis in (a for a in cause if cause[a] == "0" and not (entered and ratio > 1)):
            for value in range(1, sizes["abcd".index(axis)]):
                yield ratio < 1, sorted({**cause, axis: str(value)}.items())


def _names_exactly(rng, sizes, causes, **conditions):
    findings = _analysis(rng, sizes, causes, **conditions).findings
    named = [(f.benchmark, f.confounded, f.ratio > 1, sorted(f.cause.items())) for f in findings]
    return sorted(named) == sorted(("b0", False, *each) for each in _true_findings(sizes, causes))


def exact_cause(rng):
    """Every finding that the planted causes imply, and no other. From 5% up, with mixed signs."""
    sizes = _any_of(rng, SHAPES)
    return _names_exactly(rng, sizes, _causes(rng, sizes))


def exact_cause_at_5_percent(rng):
    sizes = _any_of(rng, SHAPES)
    return _names_exactly(rng, sizes, _causes(rng, sizes, [1.05]))


def exact_cause_between_two_cells(rng):
    """The hardest case for a finding: just 5% either way, with nothing to pool."""
    return _names_exactly(rng, (2,), _causes(rng, (2,), [1.05]))


def exact_cause_in_8_rounds(rng):
    """24 cells, 20 benchmarks and exactly 8 rounds. Slowdowns only."""
    sizes = _any_of(rng, SHAPES_OF_24)
    return _names_exactly(rng, sizes, _causes(rng, sizes, mixed=False), benchmarks=20, rounds=8)


def exact_cause_in_6_percent_noise(rng):
    """Slowdowns of 15% or 30%."""
    sizes = _any_of(rng, SHAPES)
    causes = _causes(rng, sizes, [1.15, 1.3], mixed=False)
    return _names_exactly(rng, sizes, causes, noise=lambda *given: usual_noise(*given, 0.06))


def exact_cause_beside_a_noisy_cell(rng):
    """A slowdown of 8% along one axis, where one cell has 15% noise."""
    sizes = _any_of(rng, SHAPES[2:])

    def noise(rng, shape):
        is_noisy = np.arange(shape[0])[:, None] == shape[0] - 1
        return usual_noise(rng, shape, np.where(is_noisy, 0.15, 0.015))

    return _names_exactly(rng, sizes, [({"a": "1"}, 1.08)], noise=noise, benchmarks=1)


def all_clear(rng):
    """The verdict is none, with no true effect, in 8 cells."""
    return _analysis(rng, (2, 2, 2), []).verdict == "none"


def all_clear_in_low_noise(rng):
    """The same, at 0.5% noise."""
    return (
        _analysis(rng, (2, 2, 2), [], lambda *given: usual_noise(*given, 0.005)).verdict == "none"
    )


def interval_covers(rng):
    """1 to 20 benchmarks at 1% to 8% noise, over the runs in which the change was found."""
    ratio, spread = _any_of(rng, [1.05, 1.1, 1.5]), _any_of(rng, [0.01, 0.03, 0.08])
    findings = _analysis(
        rng,
        _any_of(rng, SHAPES),
        [({"a": "1"}, ratio)],
        lambda *given: usual_noise(*given, spread),
        benchmarks=_any_of(rng, [1, 1, 5, 20]),
    ).findings
    found = [f for f in findings if f.benchmark == "b0" and f.cause == {"a": "1"}]
    return found[0].interval[0] <= ratio <= found[0].interval[1] if found else None


TARGETS: dict[Callable, str] = {
    false_all_clear: "at most 1%",
    false_all_clear_in_any_noise: "at most 1%",
    false_all_clear_in_real_noise: "at most 1%",
    false_all_clear_of_one_benchmark: "at most 1%",
    false_all_clear_of_two_noisy_cells: "at most 1%",
    all_clear_of_an_often_slow_cell: "",
    false_finding: "at most 0.5%",
    false_finding_in_any_noise: "at most 0.5%",
    false_finding_in_real_noise: "at most 0.5%",
    false_finding_in_resampled_noise: "at most 0.5%",
    false_finding_in_few_rounds: "at most 0.5%",
    false_finding_in_groups: "at most 0.5%",
    false_finding_beside_a_cause: "at most 0.5%",
    exact_cause: "97% or more",
    exact_cause_at_5_percent: "",
    exact_cause_between_two_cells: "",
    exact_cause_in_8_rounds: "97% or more",
    exact_cause_in_6_percent_noise: "",
    exact_cause_beside_a_noisy_cell: "",
    all_clear: "80% or more",
    all_clear_in_low_noise: "95% or more",
    interval_covers: "95% or more",
}


def rate(trial: Callable, trials: int, apply: Callable = map) -> tuple[int, int]:
    """How many trials came out true, and how many counted."""
    outcomes = [o for o in apply(trial, map(np.random.default_rng, range(trials))) if o is not None]
    return sum(outcomes), len(outcomes)


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        for trial, target in TARGETS.items():
            if trial.__name__ in (sys.argv[2:] or [trial.__name__]):
                true, counted = rate(trial, int(sys.argv[1]) if sys.argv[1:] else 2000, pool.map)
                print(
                    f"{trial.__name__:36}{true:5} of {counted:<5}{true / counted:8.2%}  {target}",
                    flush=True,
                )

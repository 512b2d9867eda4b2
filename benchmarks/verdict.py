"""How often the verdict is right, on seeded runs with a known truth.

python -m benchmarks.verdict [TRIALS] [NAME ...]
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from orchestrator.analysis.analyse import analyse

from .invented import Machine, factorial, invent, planted

SHAPES = [
    (2,),
    (2,),
    (3,),
    (2, 2),
    (2, 3),
    (2, 2, 2),
    (2, 2, 3),
    (2, 2, 2, 2),
    (2, 2, 2, 3),
    (2, 3, 4),
]
SHAPES_OF_24 = [(2, 2, 2, 3), (2, 3, 4)]
NOISE_FILES = sorted((Path(__file__).parent / "data").glob("noise-*.csv"))


def _any_of(rng, choices):
    return choices[rng.integers(len(choices))]


def false_finding(rng: np.random.Generator) -> bool:
    """No effect; 2 to 24 cells; noise of 1% to 15%, by benchmark or by cell; drift; outliers."""
    cells = factorial(_any_of(rng, SHAPES))
    shape = (len(cells), 20)
    by = _any_of(rng, [(1, 1), (1, 20), (len(cells), 1), shape])
    machine = Machine(
        spread=np.exp(rng.uniform(np.log(0.01), np.log(0.15), by)),
        drift=rng.uniform(0, 0.05),
        outliers=_any_of(rng, [0, 0.03, 0.1, 0.1]),
        outlier_sizes=_any_of(rng, [(1.1, 2.0), (1.05, 1.3), (1.5, 1.5), (1.5, 4.0)]),
    )
    return bool(analyse(invent(cells, 20, planted(), machine.noise(shape, rng))).findings)


@cache
def _real_noise() -> list[np.ndarray]:
    pools = defaultdict(list)
    for file in NOISE_FILES:
        for row in csv.DictReader(file.read_text().splitlines()):
            pools[file, row["benchmark"]].append(np.log(float(row["ratio"])))
    return [np.array(pool) for pool in pools.values()]


def false_finding_in_real_noise(rng: np.random.Generator) -> bool:
    """No effect; each benchmark draws from the processes of one real benchmark."""
    cells = factorial(_any_of(rng, SHAPES))
    pools = [_any_of(rng, _real_noise()) for _ in range(20)]

    def noise(_: int) -> np.ndarray:
        return np.column_stack([rng.choice(pool, len(cells)) for pool in pools])

    return bool(analyse(invent(cells, 20, planted(), noise)).findings)


def _planted_run(rng: np.random.Generator, rounds: int | None, ratio: float | None = None):
    sizes = _any_of(rng, SHAPES_OF_24)
    axes = [str(axis) for axis in rng.permutation(list("abcd"[: len(sizes)]))]
    groups = _any_of(rng, [[axes[:1]], [axes[:2]], [axes[:3]], [axes[:1], axes[1:2]]])
    causes = [
        (
            {axis: str(rng.integers(1, sizes["abcd".index(axis)])) for axis in group},
            ratio or _any_of(rng, [1.05, 1.05, 1.08, 1.15, 1.5, 3.0]),
        )
        for group in groups
    ]
    noise = Machine(0.015, 0.02, 0.03).noise((24, 20), rng)
    return causes, analyse(invent(factorial(sizes), 20, planted(*causes), noise, rounds)).findings


def _names_exactly(causes, findings) -> bool:
    named = sorted((f.benchmark, f.kind, f.confounded, sorted(f.cause.items())) for f in findings)
    return named == sorted(("b0", "slower", False, sorted(cause.items())) for cause, _ in causes)


def exact_cause(rng: np.random.Generator) -> bool:
    """24 cells, 8 rounds, 1.5% noise, 3% outliers; one, two or three axes, or two causes."""
    return _names_exactly(*_planted_run(rng, 8))


def exact_cause_at_5_percent(rng: np.random.Generator) -> bool:
    """The same, with every effect at the smallest size."""
    return _names_exactly(*_planted_run(rng, 8, 1.05))


def exact_cause_adaptive(rng: np.random.Generator) -> bool:
    """The same as exact_cause, stopping by the product's own rule."""
    return _names_exactly(*_planted_run(rng, None))


def small_change_found(rng: np.random.Generator) -> bool:
    """5% between two cells, 1% noise, 3% outliers, 20 benchmarks, default settings."""
    noise = Machine(0.01, 0.02, 0.03).noise((2, 20), rng)
    run = invent(factorial([2]), 20, planted(({"a": "1"}, 1.05)), noise)
    return [finding.benchmark for finding in analyse(run).findings] == ["b0"]


def interval_covers(rng: np.random.Generator) -> bool | None:
    """Adaptive runs of 1 to 20 benchmarks, over those in which the change was found."""
    cells, ratio, count = (
        factorial(_any_of(rng, SHAPES)),
        _any_of(rng, [1.05, 1.1, 1.5]),
        _any_of(rng, [1, 1, 5, 20]),
    )
    noise = Machine(_any_of(rng, [0.01, 0.03, 0.08]), 0.02, 0.03).noise((len(cells), count), rng)
    findings = analyse(invent(cells, count, planted(({"a": "1"}, ratio)), noise)).findings
    found = [f for f in findings if f.benchmark == "b0" and f.cause == {"a": "1"}]
    return found[0].interval[0] <= ratio <= found[0].interval[1] if found else None


TARGETS: dict[Callable, str] = {
    false_finding: "at most 1%",
    false_finding_in_real_noise: "at most 1%",
    exact_cause: "97% or more",
    exact_cause_at_5_percent: "",
    exact_cause_adaptive: "",
    small_change_found: "95% or more",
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
                true, counted = rate(trial, int(sys.argv[1]) if sys.argv[1:] else 1000, pool.map)
                print(
                    f"{trial.__name__:30}{true:5} of {counted:<5}{true / counted:7.1%}  {target}",
                    flush=True,
                )

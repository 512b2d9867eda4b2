"""How often a nightly misses a slowdown in some processes: `python -m benchmarks.nights [TRIALS]`.

Each trial is eight invented nights of one benchmark. The second night brings the fault, if any.
"""

import sys
from dataclasses import replace

import numpy as np

from orchestrator.analysis.analyse import analyse
from orchestrator.analysis.cells import summarize
from orchestrator.model.cell import Cell, Environment
from orchestrator.model.nightly import ACCEPTED, ANCHOR, NIGHT, TONIGHT, NightlyState
from orchestrator.nightly.judging import judged

from .invented import Machine, invent


def _night(state, build, chance, machine, rng):
    typed = Cell({"a": "0"})
    builds = {n: c.environment for n, c in state.references(typed.id).items()}
    builds = {n: each for n, each in builds.items() if each.name != str(build)}
    builds[TONIGHT] = Environment("venv", str(build), "")
    usual = machine.noise((len(builds), 1), rng)
    is_faulty = np.array([[each.name != "0"] for each in builds.values()])

    def noise(number):
        return usual(number) + np.log(3) * is_faulty * (rng.random(is_faulty.shape) < chance)

    run = invent([{"a": "0", NIGHT: n} for n in builds], 1, lambda *_: 1.0, noise, kind="nightly")
    cells = [replace(c, environment=builds[c.axes[NIGHT]]) for c in run.header.cells]
    axes = {"a": ("0",), NIGHT: (ACCEPTED, ANCHOR, TONIGHT)}
    run = replace(run, header=replace(run.header, cells=tuple(cells), axes=axes))
    return judged(state, run, analyse(run), summarize(run))[0]


def alerts_within_a_week(rng, chance, is_rebuilt, outliers=0.0):
    state, machine = NightlyState(), Machine(0.015, 0.02, outliers)
    for night in range(8):
        review = _night(state, night if is_rebuilt else min(night, 1), chance, machine, rng)
        if any(alert.kind == "regression" for alert in review.opened):
            return True
        state = review.state
    return False


def main(trials=300):
    rng = np.random.default_rng(0)
    for what, is_wanted, *conditions in (
        ("missed: one in five is 3x slower, and the build then stays", True, 0.2, False),
        ("missed: the same, with a new build each night", True, 0.2, True),
        ("a false alert: none is, and 5% of all processes have bad luck", False, 0.0, True, 0.05),
    ):
        wrong = sum(alerts_within_a_week(rng, *conditions) != is_wanted for _ in range(trials))
        print(f"{wrong:4} of {trials}  {what}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

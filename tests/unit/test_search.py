"""Searches over planted histories. benchmarks/search.py runs the same trials at full size."""

import numpy as np
import pytest

from benchmarks import search
from benchmarks.invented import Machine
from benchmarks.search import WORK, Planted, first_bad, history
from orchestrator.diagnose.search import explain
from orchestrator.diagnose.search.bisect import bisect
from orchestrator.diagnose.search.experiment import Experiment, OutOfTime
from orchestrator.diagnose.search.isolate import Space, isolate
from orchestrator.model.run import Options

ROUTE = list(map(str, range(64)))


def trials(trial, count):
    return np.array([trial(np.random.default_rng(seed)) for seed in range(count)]).T


def planted(cost):
    return Planted(cost, np.random.default_rng(0))


def test_the_targets_in_small():
    right, tried, _ = trials(search.one_step, 30)
    assert right.sum() >= 29
    assert tried.mean() <= 14
    assert not trials(search.culprit_without_a_step, 100)[0].any()
    right, tried, _ = trials(search.causes_among_eight, 60)
    assert right.sum() >= 57
    assert tried.max() <= 16


def test_noise_does_not_hide_the_second_of_two_steps():
    right, _, _ = trials(search.two_steps, 60)
    assert right.sum() >= 57


@pytest.mark.parametrize("steps", [{1: 2}, {63: 2}, {30: 0.5}, {10: 1.5, 50: 1.5}, {30: 2, 31: 2}])
def test_steps_anywhere(steps):
    assert first_bad(planted(history(steps)), 64) == list(steps)


def test_one_misleading_measurement_is_recovered_from():
    honest, lied = planted(history({40: 1.5})), []

    def measure(points, quantities, rounds):
        found = honest(points, quantities, rounds)
        if points[0] == "31" and not lied:
            lied.append(True)
            for costs in found:
                costs["31", WORK] *= 1.5
        return found

    assert first_bad(measure, 64) == [40]
    assert lied


def test_broken_candidates_give_a_range():
    (step,) = bisect([ROUTE], planted(history({31: 2}, {30, 31})), [WORK], Options()).steps
    assert (step.last_good, step.untested, step.first_bad) == ("29", ("30", "31"), "32")


def test_a_search_out_of_time_says_where_it_stands_and_names_nothing():
    honest = planted(history({40: 2}))

    def measure(*request):
        if len(honest.tried) > 3:
            raise OutOfTime
        return honest(*request)

    outcome = bisect([ROUTE], measure, [WORK], Options())
    (left,) = outcome.unresolved
    assert (outcome.steps, left.why) == ([], "budget")
    assert 0 < int(left.good) < 40 <= int(left.bad)


def test_isolate_steps_round_a_cell_that_cannot_exist():
    space = Space("abcd", lambda point: None if "c" in point and "a" not in point else point)
    outcome = isolate(space, planted(lambda point, _: 1 + ("c" in point)), [WORK], Options())
    found = outcome.breakdowns[WORK]
    assert ([effect.axes for effect in found.effects], found.needed) == ([{"c"}], {"a"})


@pytest.mark.parametrize(
    ("slow", "kind"),
    [
        ({"other": (2, 1)}, "other kernels"),
        ({"gemm": (2, 1)}, "slower kernels"),
        ({"gemm": (1, 1)}, "host overhead"),
    ],
)
def test_the_kind_of_slowdown(slow, kind):
    assert explain.kind_of_slowdown("time", explain.work_diff({"gemm": (1, 1)}, slow), 1) == kind


def test_a_step_that_is_later_undone_is_not_blamed():
    outcome = bisect([ROUTE], planted(history({20: 2.4, 40: 1 / 2.4, 55: 1.2})), [WORK], Options())
    assert [step.first_bad for step in outcome.steps] == ["55"]
    assert [(up.first_bad, down.first_bad) for up, down in outcome.undone] == [("20", "40")]
    assert all((p.side == "bad") == (p.ratio > 1.1) for p in outcome.path if p.side != "unsure")


@pytest.mark.parametrize("causes", ["ac", "ah", "bdg"])
def test_isolate_names_every_cause_that_is_enough_by_itself(causes):
    measure = planted(lambda point, _: 2 if point & set(causes) else 1)
    found = isolate(Space("abcdefgh"), measure, [WORK], Options()).breakdowns[WORK]
    assert sorted("".join(effect.axes) for effect in found.effects) == list(causes)
    assert (found.each_is_enough, found.cured) == (True, True)


@pytest.mark.parametrize(("seed", "named"), [(237, ["d"]), (358, ["ef"]), (516, ["abc"])])
def test_a_noisy_cell_adds_no_group_of_harmless_axes_to_the_causes(seed, named):
    effects, *_ = search.isolated(np.random.default_rng(seed), search.NOISY, search.uneven)
    assert ["".join(sorted(effect.axes)) for effect in effects] == named


def test_a_cell_that_was_not_measured_shows_no_change():
    """Of more than three axes, only some subsets are."""
    experiment = Experiment(planted(history({1: 2.0})), ["0", "1"], Options())
    experiment.more([WORK], 6)
    assert [experiment.changed(WORK, "0", point) for point in "12"] == [True, False]


def test_the_quieter_the_machine_the_fewer_rounds_a_probe_takes():
    def rounds_a_probe(spread):
        machine = Machine(spread=spread, drift=0.03, outliers=0)
        measure = Planted(history({400: 1.2}), np.random.default_rng(0), machine)
        assert first_bad(measure, 1000) == [400]
        return measure.processes / 3 / len(measure.tried)

    assert rounds_a_probe(0.003) < 2 < rounds_a_probe(0.025) < 3.5 < rounds_a_probe(0.06)


def test_outliers_do_not_mislead_probes_of_one_round():
    assert trials(search.one_step_when_quiet, 30)[0].all()
    assert trials(search.causes_when_quiet, 30)[0].sum() >= 29

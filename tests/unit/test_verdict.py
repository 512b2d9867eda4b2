"""Planted truths in invented runs. benchmarks/verdict.py runs the same trials at full size."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import verdict
from benchmarks.invented import Machine, factorial, invent, planted
from orchestrator.analysis.analyse import analyse
from orchestrator.model.run import Options
from orchestrator.report.verdict import verdict_lines

from ..support.tables import runs_of, table


def run_of(cells, *causes, rounds=8, spread=0.01, benchmarks=1):
    noise = Machine(spread, drift=0.03).noise((len(cells), benchmarks), np.random.default_rng(1))
    return invent(cells, benchmarks, planted(*causes), noise, rounds)


def named(run):
    return [(finding.cause, finding.kind) for finding in analyse(run).findings]


@pytest.mark.parametrize(
    "cause", [{"a": "1"}, {"c": "1"}, {"a": "1", "c": "2"}, {"a": "1", "b": "1", "c": "2"}]
)
@pytest.mark.parametrize("ratio", [1.5, 1 / 1.5])
def test_one_cause_gives_one_finding(cause, ratio):
    (finding,) = analyse(run_of(factorial([2, 2, 3]), (cause, ratio))).findings
    assert finding.cause == cause
    assert finding.interval[0] < ratio < finding.interval[1]


def test_three_rounds_with_one_wild_cell_give_figures_that_make_sense():
    """The first calls of attention on an H200, in ms, beside a benchmark with no change."""
    firsts = [
        [500, 782, 717], [505, 740, 721], [516, 680, 765], [474, 752, 777],
        [18.7, 4.1, 3.8], [4.1, 6.9, 5.0], [4.5, 4.7, 8.2], [4.6, 5.4, 5.2],
    ]  # fmt: skip

    def ms(cell, number, name):
        row = int("".join(cell.values()), 2)
        return firsts[row if name == "attention" else 4 + row % 4][number]

    axes = dict.fromkeys("abc", ("0", "1"))
    (run,) = runs_of(table(axes, ms, 3, ("attention", "other")))
    run = replace(run, header=replace(run.header, options=Options()))  # as a budget cuts one short
    analysis = analyse(run)
    (finding,) = analysis.findings
    assert 1e-4 < finding.interval[0] < finding.ratio < finding.interval[1] < 1
    assert "attention and other may have changed by any amount" in verdict_lines(run, analysis)[0]


@pytest.mark.parametrize("seed", range(10))
def test_a_finding_whose_pairs_are_plainly_unlike_gives_their_range(seed):
    """The first calls of an extension on an H200: one flag costs 300x, or 10x beside another."""
    truth = planted(({"a": "1"}, 300), ({"b": "1"}, 4.6), ({"a": "1", "b": "1"}, 1 / 30))
    noise = Machine(0.2).noise((4, 1), np.random.default_rng(seed))
    run = invent(factorial([2, 2]), 1, truth, noise, 4)
    run = replace(run, header=replace(run.header, options=Options()))
    (finding,) = (each for each in analyse(run).findings if each.cause == {"a": "1"})
    assert finding.ratios == pytest.approx((10, 300), rel=0.5)


def test_two_causes_get_their_shares_and_the_rest_is_cleared():
    run = run_of(factorial([2, 2, 2]), ({"a": "1"}, 2), ({"b": "1"}, 4))
    analysis = analyse(run)
    assert [(f.cause, round(f.share, 1)) for f in analysis.findings] == [
        ({"b": "1"}, 0.7),
        ({"a": "1"}, 0.3),
    ]
    assert verdict_lines(run, analysis)[-1] == "Cleared for b0: c."


def test_axes_that_moved_together_are_confounded():
    cells = [{"a": "0", "b": "0"}, {"a": "1", "b": "1"}]
    (finding,) = analyse(run_of(cells, ({"a": "1"}, 1.5))).findings
    assert (finding.cause, finding.confounded) == ({"a": "1", "b": "1"}, True)
    assert finding.separating == ({"a": "1", "b": "0"}, {"a": "0", "b": "1"})


def test_a_null_axis_matches_anything():
    cells = [{"a": "0", "b": None}, {"a": "1", "b": "0"}, {"a": "1", "b": "1"}]
    assert named(run_of(cells, ({"a": "1"}, 1.2))) == [({"a": "1"}, "slower")]
    assert named(run_of(cells, ({"b": "1"}, 1.2))) == [({"b": "1"}, "slower")]


def test_missing_cells_and_unequal_rounds():
    run = run_of(factorial([2, 2, 3])[:-2], ({"b": "1"}, 1.2))
    kept = tuple(process for i, process in enumerate(run.processes) if i % 7)
    assert named(replace(run, processes=kept)) == [({"b": "1"}, "slower")]


def test_a_change_below_the_threshold_is_none():
    assert analyse(run_of(factorial([2]), ({"a": "1"}, 1.015), spread=0.002)).verdict == "none"


def test_noise_is_unclear_and_says_what_was_ruled_out():
    run = run_of(factorial([2]), rounds=None, spread=0.15)
    analysis = analyse(run)
    assert analysis.verdict == "unclear"
    assert verdict_lines(run, analysis)[0].startswith("Unclear: b0 is too noisy to tell: it may")
    assert run.finished_rounds < 15  # more could not help


def test_a_profiled_timing_is_never_a_finding():
    run = run_of(factorial([2]), ({"a": "1"}, 2))
    marked = (
        replace(p, results={"b0": replace(p.results["b0"], profiled=True)}) for p in run.processes
    )
    analysis = analyse(replace(run, processes=tuple(marked)))
    assert (analysis.verdict, analysis.findings) == ("unclear", ())


def test_settled_benchmarks_are_dropped():
    run = run_of(factorial([2]), rounds=None, spread=np.array([0.001, 0.03]), benchmarks=2)
    assert list(run.processes[0].results) == ["b0", "b1"]
    assert list(run.processes[-1].results) == ["b1"]


@pytest.mark.parametrize(("field", "low"), [("first_call", 0.1), ("memory", 100 << 20)])
def test_other_metrics_are_judged_but_make_a_regression_only_when_checked(field, low):
    run = run_of(factorial([2]), spread=0.002)

    def with_figure(p):
        figure = low * (1 + int(p.axes["a"]))
        return replace(p, results={"b0": replace(p.results["b0"], **{field: figure})})

    run = replace(run, processes=tuple(map(with_figure, run.processes)))
    analysis = analyse(run)
    assert ([f.metric for f in analysis.findings], analysis.verdict) == ([field], "none")
    header = replace(run.header, options=replace(run.header.options, check=(field,)))
    assert analyse(replace(run, header=header)).verdict == "regression"


@pytest.mark.parametrize(
    ("trial", "trials", "least", "most"),
    [
        (verdict.false_all_clear, 15, 0, 0),
        (verdict.false_all_clear_of_one_benchmark, 60, 0, 0),
        (verdict.false_finding, 8, 0, 0),
        (verdict.false_finding_in_real_noise, 5, 0, 0),
        (verdict.exact_cause, 20, 19, 20),
        (verdict.all_clear_in_low_noise, 10, 9, 10),
        (verdict.interval_covers, 12, 9, 12),
    ],
)
def test_the_targets_in_small(trial, trials, least, most):
    assert least <= verdict.rate(trial, trials)[0] <= most


@pytest.mark.parametrize("sizes", [(3,), (2, 2)])
def test_a_noisy_cell_is_no_cause_and_no_condition_and_hides_none(sizes):
    cells, found = factorial(sizes), []
    spread = np.array([[0.015]] * (len(cells) - 1) + [[0.15]])
    for seed in range(20):
        noise = verdict.usual_noise(np.random.default_rng(seed), (len(cells), 1), spread)
        found += named(invent(cells, 1, planted(({"a": "1"}, 1.08)), noise))
    assert found == [({"a": "1"}, "slower")] * len(found)
    assert len(found) >= 17


def test_an_axis_is_cleared_for_a_metric_and_not_for_the_whole_benchmark():
    run = run_of(factorial([2, 2]), ({"b": "1"}, 2), spread=0.002)

    def with_memory(p):
        memory = (100 << 20) * (1 + int(p.axes["a"]))
        return replace(p, results={"b0": replace(p.results["b0"], memory=memory)})

    header = replace(run.header, options=replace(run.header.options, check=("time", "memory")))
    run = replace(run, header=header, processes=tuple(map(with_memory, run.processes)))
    assert sorted(verdict_lines(run, analyse(run))[2:]) == [
        "Cleared for b0: a.",
        "Cleared for the peak memory of b0: b.",
    ]

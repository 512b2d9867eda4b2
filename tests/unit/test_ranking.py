"""Which cell to use."""

import json
from pathlib import Path

import pytest

from orchestrator.report import json as json_report
from orchestrator.report import text
from orchestrator.report.assemble import make_report
from orchestrator.store.runs import RunFolder

from ..support.project import DATA
from ..support.tables import imported, table

AXES = {"torch": ["2.6", "2.7", "2.8"]}


def report_of(costs, **options):
    return imported(table(AXES, lambda c, _, b: costs[c["torch"]][b], benchmarks="ab", **options))


def test_the_best_is_the_fastest_that_changes_no_output():
    report = make_report(RunFolder(DATA / "format-1/bench-h100").read(), Path())
    ranking = json.loads(json_report.render(report))["ranking"]
    assert [each["ratio"] for each in ranking] == sorted(each["ratio"] for each in ranking)
    assert all(each["same_output"] == (each["axes"]["set.tf32"] == "off") for each in ranking)
    best = report.ranking.best.summary.cell.axes
    assert best == {**best, "cudnn": "bundled", "set.tf32": "off", "set.cudnn_benchmark": "on"}


def test_cells_that_are_alike_are_named_and_so_is_the_largest_loss():
    report = report_of({"2.6": {"a": 8, "b": 8}, "2.7": {"a": 1, "b": 16}, "2.8": {"a": 4, "b": 4}})
    assert [each.ratio for each in report.ranking.cells] == pytest.approx([0.5, 0.5, 1], rel=0.02)
    assert "can't be told apart from torch=2." in text.render(report)
    losses = {each.summary.cell.axes["torch"]: each.largest_loss for each in report.ranking.cells}
    assert losses == {"2.6": None, "2.7": ("b", pytest.approx(2, rel=0.02)), "2.8": None}


def test_a_cell_gains_nothing_by_failing_its_slowest_benchmark():
    costs = {"2.6": {"a": 8, "b": 90}, "2.7": {"a": 2, "b": "OOM"}, "2.8": {"a": 4, "b": 90}}
    report = report_of(costs)
    assert "The fastest is torch=2.8." in text.render(report)
    assert (report.ranking.benchmarks, report.ranking.left_out) == (["a"], ["b"])


@pytest.mark.parametrize("options", [{"noise": 0.15}, {"rounds": 1}])
def test_noise_names_no_best(options):
    report = report_of({torch: {"a": 8, "b": 8} for torch in AXES["torch"]}, **options)
    assert "fastest" not in text.render(report)

"""Tables that must not pass for "No regression", and pivots that must agree with the verdict."""

import json
import re

import pytest

from orchestrator.report import html, markdown
from orchestrator.report import json as json_format

from ..support.tables import imported, table

TORCH = {"torch": ["2.6.0", "2.7.0"]}


def not_compared(report):
    return json.loads(json_format.render(report))["not_compared"]


@pytest.mark.parametrize("order", [["off", "on"], ["on", "off"]])
def test_a_lost_fast_path_is_a_regression_in_either_order(order):
    fast = {"torch": "2.6.0", "set.tf32": "on"}
    report = imported(table({**TORCH, "set.tf32": order}, lambda c, *_: 2.5 if c == fast else 10))
    assert report.exit_code(check=True, strict=False) == 1
    lost = r"torch 2.6.0 -> 2.7.0 makes step (3.9|4.0)\dx slower .* only with set.tf32=on"
    assert any(re.match(lost, line) for line in report.verdict)


def test_down_and_up_again_gets_a_sentence_and_leaves_the_verdict_alone():
    axes = {"torch": ["2.5.0", "2.6.0", "2.7.0"]}
    report = imported(table(axes, lambda c, *_: 5 if c["torch"] == "2.6.0" else 10))
    assert report.analysis.verdict == "none"
    assert "torch 2.6.0 -> 2.7.0 makes step 2.00x slower" in report.verdict[2]


def test_sides_that_share_no_round_are_not_compared():
    def ms(cell, number, _):
        return None if (cell["torch"] == "2.7.0") != (number >= 8) else 10 + 10 * (number >= 8)

    report = imported(table({**TORCH, "cudnn": ["9.1", "9.5"]}, ms, rounds=16))
    assert report.exit_code(check=True, strict=True) == 3
    assert "never measured on both sides in the same round" in report.verdict[0]


@pytest.mark.parametrize("missing", [None, "NA"])
def test_a_benchmark_that_one_side_lacks_is_not_compared(missing):
    def ms(cell, _, name):
        return missing if (name, cell["torch"]) == ("train", "2.7.0") else 10

    report = imported(table(TORCH, ms, benchmarks=("small", "train")))
    reason = "not measured with torch=2.7.0"
    assert not_compared(report) == [{"benchmark": "train", "metric": "time", "reason": reason}]
    assert report.verdict[0] == f"Unclear: train could not be compared, since it was {reason}."
    assert markdown.render(report).startswith("**Unclear: train")
    assert "No regression" not in html.render(report)


def test_a_cell_whose_timings_are_all_missing_is_not_compared():
    axes = {"torch": ["2.5.0", "2.6.0", "2.7.0"]}
    report = imported(table(axes, lambda c, *_: "NA" if c["torch"] == "2.7.0" else 10))
    assert report.analysis.verdict == "unclear"
    assert [gap["reason"] for gap in not_compared(report)] == ["not measured with torch=2.7.0"]


@pytest.mark.parametrize("rounds", [12, 16, 40])
def test_slow_processes_that_all_fall_in_one_cell_are_kept(rounds):
    def ms(cell, number, _):
        return 30 if cell["torch"] == "2.7.0" and number % 4 == 1 else 10

    report = imported(table(TORCH, ms, rounds))
    assert (report.analysis.verdict != "none", report.analysis.set_aside) == (True, set())
    assert any("step with torch=2.7.0: far more processes were slow" in n for n in report.notes)


def test_values_that_differ_only_in_credentials_stay_two_cells():
    axes = {"data": ["abfss://hot@acct.example/d", "abfss://cold@acct.example/d"]}
    report = imported(table(axes, lambda c, *_: 20 if "cold" in c["data"] else 10))
    assert report.analysis.verdict == "regression"
    assert "cold" not in json_format.render(report)


def figures(row):
    return [float(text.split()[0].replace(",", "")) for text in row if "±" in text]


def test_a_pivot_never_averages_unmatched_cells():
    costs = {("2.6.0", "12.6"): 10, ("2.7.0", "12.6"): 12, ("2.7.0", "12.8"): 4.8}
    text = table({**TORCH, "cuda": ["12.6", "12.8"]}, lambda c, *_: costs.get(tuple(c.values())))
    (pivot,) = imported(text, rows=["benchmark"], cols=["torch"]).tables
    assert [figures(row) for row in pivot.rows] == [[10.0, 12.0], [4.8]]
    assert pivot.rows[0][-1] == "1.20x slower"
    (pivot,) = imported(text, rows=["torch"], cols=["benchmark"]).tables
    assert [figures(row) for row in pivot.rows] == [[10.0], [12.0], [4.8]]


def test_a_pivot_keeps_unlike_cells_apart_even_without_a_finding():
    axes = {**TORCH, "cuda": ["12.6", "12.8"], "cudnn": ["9.1", "9.5"]}
    text = table(axes, lambda c, *_: 70 if c["cuda"] == "12.8" else 10, rounds=1, noise=0)
    (pivot,) = imported(text, rows=["benchmark"], cols=["torch"]).tables
    assert [row[1:4] for row in pivot.rows] == [
        ["cuda=12.6", "10.0 ms", "10.0 ms"],
        ["cuda=12.8", "70.0 ms", "70.0 ms"],
    ]


def pivot_with_one_missing(column):
    def ms(cell, *_):
        return None if cell == {"torch": "2.7.0", column: "4"} else 10 + int(cell[column])

    text = table({**TORCH, column: list("01234")}, ms, rounds=1, noise=0)
    (pivot,) = imported(text, cols=["torch"]).tables
    return pivot


def test_an_average_leaves_out_a_cell_whose_counterpart_is_missing():
    pivot = pivot_with_one_missing("shard")
    assert pivot.rows[0][1:3] == ["11.4 ms", "11.4 ms"]
    assert "leave out the cells" in pivot.footnotes[-1]


def test_seeds_that_are_taken_for_repeats_stay_paired():
    assert [text[:7] for text in pivot_with_one_missing("seed").rows[0][1:3]] == ["11.4 ms"] * 2


def test_the_ratio_is_that_of_the_times_beside_it():
    def ms(cell, number, _):
        return [1, 1, 1, 1, 3, 3, 2, 2][number] * (
            1 + (cell["torch"] == "2.7.0") * (7 + number / 3)
        )

    report = imported(table(TORCH, ms))
    (finding,), (row,) = report.analysis.findings, report.tables[0].rows
    old, new = figures(row)
    assert new / old == pytest.approx(finding.ratio, rel=0.005)
    assert row[-1] in report.verdict[0]

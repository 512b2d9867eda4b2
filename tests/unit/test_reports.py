"""Reports of real runs on an H100, and runs of format 1, which every version must open whole."""

import csv
import io
import json
from collections import Counter

import pytest

from orchestrator.model.answer import Cure
from orchestrator.model.axes import describe_some
from orchestrator.model.errors import UsageError
from orchestrator.report import csv as csv_format
from orchestrator.report import html, markdown, text
from orchestrator.report import json as json_format
from orchestrator.report.assemble import make_report
from orchestrator.report.explanation import cure_outcome
from orchestrator.report.wording import contrasted
from orchestrator.store.nightly_state import NightlyStateFile
from orchestrator.store.runs import Results, RunFolder

from ..support.project import DATA, causes

STORE = DATA / "format-1"
CUDNN_9_14 = "/usr/lib/x86_64-linux-gnu"


def report_of(name, **pivot):
    return make_report(RunFolder(STORE / name).read(), STORE / name, **pivot)


def as_json(name):
    return json.loads(json_format.render(report_of(name)))


def test_the_three_causes_on_an_h100():
    report = as_json("bench-h100")
    assert causes(report) == [
        ("attention", "slower", {"cudnn": CUDNN_9_14}),
        ("large_filter", "faster", {"set.cudnn_benchmark": "on"}),
        ("linear", "faster", {"set.tf32": "on"}),
    ]
    assert [f["ratio"] for f in report["findings"][:3]] == pytest.approx(
        [1.52, 1 / 7.34, 1 / 4.13], rel=0.01
    )
    assert {cell["observed"]["cudnn"] for cell in report["cells"]} == {"9.19.0", "9.14.0"}
    assert [change["benchmark"] for change in report["output_changes"]] == ["linear"]


def test_the_full_suite_on_an_h100():
    results = as_json("bench-h100-full")["cells"][0]["benchmarks"]
    assert Counter(result["status"] for result in results.values()) == {"ok": 101, "failed": 1}
    assert "gcc" in results["compile"]["reason"]  # that image's compiler could not link


def test_text_leads_with_the_verdict_and_fits_a_terminal():
    lines = text.render(report_of("bench-h100")).splitlines()
    assert (
        "(9.14.0) makes attention 1.52x slower (1.50..1.54), in 4 of 4 matched pairs." in lines[0]
    )
    assert lines[3] == "Cleared for attention: set.cudnn_benchmark."
    assert any(
        line.startswith(f"Note on cudnn={CUDNN_9_14}: cuDNN 9.14 is older") for line in lines
    )
    assert max(map(len, text.render(report_of("bench-h100"), 80).splitlines())) <= 80


def test_the_pivot_can_be_chosen():
    (table,) = report_of("bench-h100", cols=["set.tf32"]).tables
    assert table.header[-3:] == ["set.tf32=off", "set.tf32=on", "change"]
    assert next(row for row in table.rows if row[0] == "linear")[-1] == "4.13x faster"
    (table,) = report_of("bench-h100", rows=["cudnn"], cols=["benchmark"]).tables
    assert (table.header[1], len(table.rows)) == ("attention", 8)  # 7x apart, so not averaged
    with pytest.raises(UsageError, match='did you mean "cudnn"'):
        report_of("bench-h100", rows=["cudn"])


def test_csv_has_a_row_for_each_cell_and_benchmark():
    rows = list(csv.DictReader(io.StringIO(csv_format.render(report_of("bench-h100")))))
    assert len(rows) == 8 * 7
    assert float(rows[0]["seconds"]) == pytest.approx(184e-6, rel=0.02)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("bench-h100", "makes attention 1.52x slower"),
        ("bench-h100-full", "compile failed"),
        ("bisect", "First bad commit"),
        ("isolate", "of the whole change"),
        ("explain", "recovers 100%"),
        ("nightly", "makes work 2.00x slower"),
        ("import", "makes work 2.00x slower"),
        ("merge", "together with env.A"),
        ("why", "The last good release is 2.6.0"),
        ("why/bisect-torch", "2.7.0 makes train"),
        ("why/explain", "At 3 calls a step"),
        ("why-failure", "ValueError: no such mode"),
        ("bisect-output", "makes the output of train change"),
        ("groups", "in 7 of 7 matched pairs"),
        ("pytest", "3.84x slower with env.SLOW"),
        ("pull-request", "makes work 2.00x slower"),
        ("several-tables", "wide failed with torch=2.4.0"),
        ("night-with-anchor", "It built up over several nights"),
    ],
)
def test_format_1_opens_whole(name, words):
    report = report_of(name)
    run, lines = report.run, (STORE / name / "events.jsonl").read_bytes().splitlines()
    assert (run.damage, len(run.processes) + len(run.rounds) + len(run.stops)) == ((), len(lines))
    assert {p.fingerprint for p in run.processes} - {None} <= run.fingerprints.keys()
    assert all(words in each.render(report) for each in (text, markdown, json_format, html))


def test_a_nightly_standing_of_format_1_opens():
    state = NightlyStateFile(STORE, STORE / "matrix.yaml").read()
    assert [alert.ratio for alert in state.alerts] == [pytest.approx(2)]
    assert state.accepted != state.latest


def test_a_nightly_state_with_an_anchor_opens():
    state = NightlyStateFile(STORE, STORE / "anchored.yaml").read()
    (cell,) = state.accepted
    assert list(state.references(cell)) == ["accepted", "anchor"]
    assert state.measured == {cell: ("startup", "work")}


def test_runs_are_found_by_the_start_of_their_name():
    assert Results(STORE).find("iso").path.name == "isolate"
    with pytest.raises(UsageError, match="several runs"):
        Results(STORE).find("bench")


@pytest.mark.parametrize(
    ("pair", "shown"),
    [
        (("1.0", None), ["1.0", "none"]),
        (("-Wall -Wextra -fPIC -O2", "-Wall -Wextra -fPIC -O3 -g"), ["... -O2", "... -O3 -g"]),
        (("/usr/lib:/usr/local/lib", "/opt:/usr/lib:/usr/local/lib"), ["...", "... /opt"]),
        (("x" * 30 + "1", "x" * 30 + "2"), ["..." + "x" * 10 + "1", "..." + "x" * 10 + "2"]),
        (("x" * 30, "x" * 30), ["x" * 17 + "..."] * 2),
    ],
)
def test_long_values_show_where_they_differ(pair, shown):
    assert contrasted(pair, 20) == shown


def test_cells_are_not_named_by_all_the_axes_that_move_together():
    def cell(side, cudnn):
        return {"python": side, "cudnn": cudnn} | {f"pip.lib{n}": side for n in range(8)}

    every = [cell(side, cudnn) for side in ("old", "new") for cudnn in ("9.14", "9.19")]
    assert describe_some(every[:1], every) == ["python=old cudnn=9.14"]


@pytest.mark.parametrize(("recovers", "words"), [(0.0, "no effect"), (-3.4, "makes it worse")])
def test_a_cure_that_harms_is_not_said_to_have_no_effect(recovers, words):
    cure = Cure("set.sdpa", "efficient", "no effect", recovers, (recovers - 0.05, recovers + 0.05))
    assert cure_outcome(cure) == words

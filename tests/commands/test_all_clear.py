"""Live runs that must not pass for "No regression"."""

import pytest

from ..support.project import causes

OTHER = "{name: other, command: echo 5, metric: '.+', unit: ms}"
QUICK = ("--rounds", 3)


def test_a_crash_in_one_cell_leads_every_format(project):
    project.write(
        "t.py",
        """
        import os
        if os.environ["V"] == "new":
            raise RuntimeError("out of memory\\nSee the manual.")
        """,
    )
    project.matrix(
        "env.V: [old, new]", f"benchmarks: [{{name: train, command: python t.py}}, {OTHER}]"
    )
    lead = "train failed with env.V=new: RuntimeError: out of memory."
    assert project.run("bench", *QUICK, code=3).stdout.startswith(lead)
    assert project.run("report", "--format", "md", code=3).stdout.startswith(f"**{lead}")
    assert f"Failed</p>\n<h1>{lead}" in project.run("report", "--format", "html", code=3).stdout


@pytest.mark.parametrize(("skipped_in", "verdict"), [("new", "unclear"), ("old new", "none")])
def test_a_skip_prevents_none_unless_every_cell_skips(project, skipped_in, verdict):
    project.write(
        "bench.py",
        f"""
        import os, unittest
        def bench_attention():
            if os.environ["V"] in {skipped_in!r}:
                raise unittest.SkipTest("no kernel")
            return lambda: None
        """,
    )
    project.matrix("env.V: [old, new]", f"benchmarks: [bench.py, {OTHER}]")
    report = project.json("bench", *QUICK, "--strict", code=0 if verdict == "none" else 3)
    assert (report["verdict"], len(report["not_compared"])) == (verdict, int(verdict != "none"))
    assert "Skipped attention: no kernel" in report["notes"]


def test_a_checked_metric_that_was_not_measured_prevents_none(project):
    project.matrix("env.V: [old, new]", f"check: [time, first_call]\nbenchmarks: [{OTHER}]")
    report = project.json("bench", *QUICK, "--strict", code=3)
    assert report["not_compared"] == [
        {"benchmark": "other", "metric": "first_call", "reason": "not measured"}
    ]


def test_excluded_cells_are_listed_and_allow_none(project):
    project.matrix("env.V: [a, b, c]", f"exclude: [{{env.V: c}}]\nbenchmarks: [{OTHER}]")
    report = project.json("bench", *QUICK, "--strict")
    assert "excludes the cells with env.V=c" in report["notes"][0]


def test_urls_that_differ_only_in_credentials_stay_two_cells(project):
    project.printing("${#DATA}", 'env.DATA: ["abfss://hot@a/d", "abfss://coldcoldcold@a/d"]')
    (finding,) = project.json("bench", *QUICK)["findings"]
    assert finding["ratio"] == pytest.approx(24 / 15)
    assert causes(project.json("report")) == [("work", "slower", {"env.DATA": "abfss://***2@a/d"})]
    assert not any(b"cold" in file.read_bytes() for file in project.folder.glob("results/**/*.*"))


def test_resuming_with_more_rounds_remembers_the_first_look(project):
    project.printing("10", "env.V: [a, b]")
    project.run("bench", *QUICK)
    project.run("bench", "--resume", "--rounds", 4)
    assert (project.stored().finished_rounds, project.stored().header.options.extensions) == (4, 1)


def test_history_selects_a_value_with_a_comma(project):
    project.printing("10", "env.GPUS: ['0,1', '2']")
    project.run("bench", "--rounds", 1)
    (series,) = project.json("history", "--only", "env.GPUS=0,1")["series"]
    assert series["axes"]["env.GPUS"] == "0,1"


def test_a_search_that_is_not_sure_still_prints_its_times(project):
    project.printing("10 * A", "env.A: [1, 3]")
    count = project.notes / "count$A"
    noisy = f"100 + (A - 1) * (80 + $(wc -l <{count}) % 2 * 40)"
    project.write("cost.sh", f"echo >>{count}; echo took $(({noisy}))")
    project.run("bench", "--rounds", 12)
    for command in (["explain"], ["bisect", "env.A"], ["isolate"]):
        text = project.run(*command, "--rounds", 2).stdout
        assert text.startswith("Unclear") and "From end to end, work goes from 1" in text
        assert "did not show again" not in text

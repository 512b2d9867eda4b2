"""Live runs that must not pass for "No regression"."""

import os
import re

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


def printing(project, script, entry=r"metric: 'took (\S+ m?s)'"):
    project.write("t.py", f"import os\nNEW = os.environ['V'] == 'new'\n{script}")
    project.matrix("env.V: [old, new]", f"benchmarks: [{{command: python t.py, {entry}}}]")


def test_one_cells_warm_up_is_left_out_of_all_and_compared_on_its_own(project):
    printing(project, "for i in range(10): print('took %.3f s' % (30 if NEW and i < 5 else 10))")
    (finding,) = project.json("bench", "--check", code=1)["findings"]
    assert (finding["metric"], finding["ratio"]) == ("warm_up", pytest.approx(3))


def test_figures_in_the_middle_of_a_long_output_count(project):
    cost = "30 if NEW and 20 <= i < 40 else 10"
    printing(project, f"for i in range(60): print('took %.3f ms\\n' % ({cost}), 'x' * 450_000)")
    assert project.json("bench", "--rounds", 3)["findings"][0]["ratio"] == pytest.approx(5 / 3)


def test_a_fall_in_a_rate_is_a_slowdown(project):
    printing(project, "print(669.0 if NEW else 997.0)", "metric: '.+', unit: tokens/s")
    assert project.json("bench", "--rounds", 3)["verdict"] == "regression"


@pytest.mark.parametrize(("slow_round", "verdict"), [(0, "none"), (9, "unclear")])
def test_an_all_clear_waits_to_meet_an_occasional_slow_process(project, slow_round, verdict):
    count = project.notes / "count$A"
    project.printing("10", "env.A: [1, 2]")
    cost = f"100 + 200 * (A == 2 && $(wc -l <{count}) == {slow_round})"
    project.write("cost.sh", f"echo >>{count}; echo took $(({cost}))")
    assert project.json("bench")["verdict"] == verdict
    assert project.stored().finished_rounds >= 11


def test_resume_refuses_to_mix_two_ways_of_measuring(project):
    project.printing("10 * A", "env.A: [1, 2]")
    project.run("bench", "--rounds", 1)
    (events,) = project.folder.glob("results/*/events.jsonl")
    events.write_text(re.sub(r'"method":\d+', '"method":2', events.read_text()))
    assert "another version" in project.run("bench", "--resume", "--rounds", 3, code=2).stderr


def test_resume_after_an_early_stop_asks_that_question_again(project):
    project.printing("10 * A", "env.A: [1, 2]")
    project.run("bench", "--rounds", 3)
    first, good = project.stored().header.id, (project.folder / "matrix.yaml").read_text()
    (matrix := project.folder / "matrix.yaml").unlink()
    os.mkfifo(matrix)  # so that it gets no further than reading this
    with project.start("bench", "--rounds", 2) as process, matrix.open("w"):
        process.kill()
    matrix.unlink()
    matrix.write_text(good)
    project.run("bench", "--resume")
    assert (project.stored().header.id != first, project.stored().finished_rounds) == (True, 2)

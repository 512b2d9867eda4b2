"""bisect, isolate, explain, repro and shell, on real installs and real git histories."""

import re
import shutil
import signal
import subprocess
import sys

import pytest

from ..support.packages import LIBRARY_MATRIX, TORCH_COST
from ..support.project import causes

RELEASES = ("2.4.1", "2.5.0", "2.5.1", "2.6.0", "2.7.0", "2.7.1", "2.8.0", "2.9.0")
QUICK = ("--rounds", 3)


def steps(report):
    return [(step["last_good"], step["first_bad"], step["untested"]) for step in report["steps"]]


@pytest.fixture
def releases(project, index):
    for i, version in enumerate(RELEASES):
        index.add_torch(version, cost=80 if i > 3 else 10, commit=str(i) * 40)
    project.write("matrix.yaml", f"axes: {{torch: [2.4.1, 2.9.0]}}\n{TORCH_COST}")


def test_bisect_tries_every_release_between_and_keeps_to_its_disk(project, releases, tmp_path):
    report = project.json("bisect", "torch", "--bad", "latest", "--disk", 0, "--check", code=1)
    assert steps(report) == [("2.6.0", "2.7.0", [])]
    assert report["steps"][0]["ratio"] == pytest.approx(8)
    assert report["steps"][0]["commits"] == ["3" * 40, "4" * 40]
    assert causes(report) == [("work", "slower", {"torch": "2.7.0"})]
    assert report["probes"] == len(report["cells"]) < len(RELEASES)
    assert not list(tmp_path.glob("cache/venvs/*"))
    assert project.run("report").stdout.startswith("torch 2.6.0 -> 2.7.0 makes work 8.00x slower")


@pytest.mark.slow
def test_bisect_a_listed_axis_at_another_value_backwards_and_with_two_steps(project):
    project.printing(
        "10 + B * (A < 7) * 10 + B * (A < 3) * 20", "env.A: [1,2,3,4,5,6,7,8]\nenv.B: 0"
    )
    flat = project.json("bisect", "env.A", *QUICK)
    assert (flat["verdict"], flat["steps"], flat["probes"]) == ("none", [], 2)
    report = project.json("bisect", "env.A", "--good", 8, "--bad", 1, "--at", "env.B=1", *QUICK)
    assert steps(report) == [("7", "6", []), ("3", "2", [])]


def test_bisect_names_the_planted_commit_among_64_and_resumes_after_a_kill(project, library):
    shas = [library.git("rev-parse", "HEAD")]
    for n in range(1, 64):
        text = "def" if n % 8 == 7 and n < 60 else f"COST = {10 if n < 42 else 15}  # {n}"
        shas.append(library.commit(f"Change {n}", {"mylib.py": text}))
    project.matrix(f"source.mylib: [{shas[0]}, main]", LIBRARY_MATRIX)
    with project.start("bisect", "source.mylib", *QUICK) as process:
        next(line for line in process.stderr if "work is bad" in line)
        process.send_signal(signal.SIGKILL)
    before = project.stored().rounds
    assert "--resume" in project.run("report", code=3).stdout
    library.commit("Move on", {"mylib.py": "COST = 10"})
    report = project.json("bisect", "--resume")
    assert steps(report) == [(shas[41], shas[42], [])]
    assert report["steps"][0]["subject"] == "Change 42"
    assert "failed" in {cell["status"] for cell in report["cells"]}
    assert report["probes"] < 14
    probes = [end.probe for end in project.stored().rounds]
    assert project.stored().rounds[: len(before)] == before
    assert {probes.count(probe) for probe in probes} == {3}


def test_bisect_gives_a_range_round_broken_commits(project, library):
    good = library.git("rev-parse", "HEAD")
    broken = library.commit("Break", {"mylib.py": "def"})
    bad = library.commit("Mend", {"mylib.py": "COST = 20"})
    project.matrix(f"source.mylib: [{good}, main]", LIBRARY_MATRIX)
    report = project.json("bisect", "source.mylib", *QUICK)
    assert steps(report) == [(good, bad, [broken])]
    assert (report["steps"][0]["commit"], report["findings"][0]["confounded"]) == (None, True)


@pytest.mark.slow
def test_bisect_goes_inside_a_merge(project, library):
    library.git("tag", "start")
    library.git("switch", "-c", "topic")
    library.commit("Harmless")
    culprit = library.commit("Slow it", {"mylib.py": "COST = 20"})
    library.git("switch", "main")
    library.commit("Meanwhile", {"other": ""})
    library.git("merge", "topic", "-m", "Merge")
    project.matrix("source.mylib: [start, main]", LIBRARY_MATRIX)
    text = project.run("bisect", "source.mylib", *QUICK).stdout
    assert f"First bad commit: {culprit[:10]} Slow it" in text


def test_bisect_with_a_broken_end_names_nothing(project, index):
    index.add_torch("2.6.0")
    index.add_torch("2.7.0", requires=["absent-package"])
    project.write("matrix.yaml", f"axes: {{torch: [2.6.0, 2.7.0]}}\n{TORCH_COST}")
    report = project.json("bisect", "torch", code=3)
    assert (report["verdict"], report["steps"]) == ("unclear", [])
    index.add("absent-package", "1")
    assert project.json("bisect", "torch", "--resume")["verdict"] == "none"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bisect", "cudn"], 'did you mean "cudnn"'),
        (["bisect", "env.B"], "--good and --bad"),
        (["bisect", "env.A", "--good", "2"], "both ends"),
        (["bisect", "env.A", "--at", "B"], "AXIS=VALUE"),
        (["bisect", "--resume"], "holds no bisect run"),
        (["isolate", "--bad", "env.A=1"], "are the same"),
        (["isolate", "--disk", "lots"], "is not a size"),
        (["explain"], "holds no run"),
        (["shell", "nowhere"], "env.A=2"),
    ],
)
def test_a_refused_search_stores_nothing(project, arguments, message):
    project.printing("10", "env.A: [1, 2]")
    assert message in project.run(*arguments, code=2).stderr
    assert not list(project.folder.glob("results/*"))


@pytest.mark.slow
def test_isolate_accounts_for_a_pair_among_harmless_axes(project):
    axes = "\n".join(f"env.{name}: [0, 1]" for name in "ABCDEFGH")
    project.printing("100 + 40 * C + 250 * C * G", axes)
    report = project.json("isolate", *QUICK)
    assert causes(report) == [
        ("work", "slower", {"env.C": "1", "env.G": "1"}),
        ("work", "slower", {"env.C": "1"}),
    ]
    assert [f["ratio"] for f in report["findings"]] == pytest.approx([3.9, 1.4])
    (account,) = report["accounts"]
    assert account["explained"] == pytest.approx(1) == sum(account["shares"].values())
    assert len(account["cleared"]) == 6
    assert len(report["cells"]) <= 16


def test_isolate_builds_nothing_new_for_a_cheap_cause(project, index, tmp_path):
    for name in ("one", "two"):
        index.add(name, "1")
        index.add(name, "2")
    project.printing("10 * A", "pip.one: [1, 2]\npip.two: [1, 2]\nenv.A: [1, 2]")
    assert causes(project.json("isolate", *QUICK)) == [("work", "slower", {"env.A": "2"})]
    assert len(list(tmp_path.glob("cache/venvs/*"))) == 2


def test_isolate_reports_axes_that_no_cell_separates(project):
    project.printing("10 * A", "env.A: [1, 2]\nenv.B: [1, 2]\nenv.C: [1, 2]")
    with (project.folder / "matrix.yaml").open("a") as file:
        file.write("exclude: [{env.A: 1, env.B: 2}, {env.A: 2, env.B: 1}]")
    report = project.json("isolate", *QUICK)
    assert causes(report) == [("work", "slower", {"env.A": "2", "env.B": "2"})]
    assert report["findings"][0]["confounded"]


def test_explain_tests_each_differing_variable(project):
    project.printing("10 * OMP_A", "")
    setups = "setups: {old: {env.OMP_A: 1, env.OMP_B: 1}, new: {env.OMP_A: 3, env.OMP_B: 2}}"
    with (project.folder / "matrix.yaml").open("a") as file:
        file.write(setups)
    project.run("bench", *QUICK)
    report = project.json("explain", *QUICK)
    cures = [(c["axis"], c["status"], round(c["recovers"], 2), c["line"]) for c in report["cures"]]
    assert cures == [
        ("env.OMP_A", "cures", 1, "export OMP_A=1"),
        ("env.OMP_B", "no effect", 0, "export OMP_B=1"),
    ]
    assert "env.OMP_A=1 recovers 100% of what was lost." in project.run("report").stdout


def test_a_budget_ends_a_search_between_its_first_rounds_and_resuming_keeps_those(project):
    project.printing("10 * A", "env.A: [1, 2]")
    project.write("cost.sh", "sleep 0.5; echo took $((10 * A))")
    report = project.json("isolate", "--budget", "3s", "--rounds", 4, code=3)
    assert report["verdict"] == "unclear"
    assert len(project.stored().rounds) < 3
    assert project.json("isolate", "--resume", "--budget", "5m")["verdict"] == "regression"


def test_explain_calls_what_it_did_not_test_a_suspect(project, releases):
    project.run("run", *QUICK)
    report = project.json("explain", "work", *QUICK)
    assert (report["cures"], report["suspects"]) == ([], ["torch"])


def test_repro_finds_a_benchmark_that_the_latest_run_left_out(project):
    project.printing("10 * A", "env.A: [1, 2]")
    matrix = project.folder / "matrix.yaml"
    matrix.write_text(matrix.read_text() + "  - {name: other, command: 'true'}\n")
    project.run("bench", "--benchmark", "work")
    project.run("bench", "--benchmark", "other", "--rounds", 1)
    project.run("repro", "work", "-o", "bug", "--with-my-files")
    assert "work 2.00x slower" in (project.folder / "bug/ISSUE.md").read_text()
    assert "matches nothing" in project.run("repro", "absent", code=2).stderr


def ratio_shown_by(folder, elsewhere):
    shutil.move(folder, elsewhere)
    printed = subprocess.check_output([sys.executable, "-I", "run.py"], cwd=elsewhere, text=True)
    return float(re.search(r"bad costs (\S+)x", printed)[1])


def test_a_repro_folder_installs_and_shows_the_slowdown(project, releases, tmp_path):
    project.run("run", *QUICK)
    project.run("repro", "--with-my-files")
    assert "exists" in project.run("repro", code=2).stderr
    assert "torch 2.4.1 -> 2.9.0 makes work" in (project.folder / "repro-work/ISSUE.md").read_text()
    shutil.rmtree(tmp_path / "cache")
    assert ratio_shown_by(project.folder / "repro-work", tmp_path / "else where") == 8


def test_a_repro_folder_times_a_function_in_each_runtime(project, runtime, tmp_path):
    project.write(
        "bench/mine.py",
        """
        import os, time

        def bench_nap(unit):
            return lambda: time.sleep(unit * len(os.environ["MODE"]))
        """,
    )
    axes = '  install: preinstalled\n  env.MODE: [a, "it\'s $(a) long; value"]\n'
    rest = "threshold: 100%\nbenchmarks: [{file: bench/mine.py, params: {unit: 0.001}}]"
    python = f"  python: {project.python}\n" * ("venv" in runtime)
    project.write("matrix.yaml", runtime + python + axes + rest)
    project.run("run")
    project.run("repro", "-o", "out", "--with-my-files")
    assert ratio_shown_by(project.folder / "out", tmp_path / "elsewhere") > 4


def test_shell_sees_what_the_cell_sees(project, index, runtime):
    index.add_torch("2.6.0")
    index.add_torch("2.7.0")
    project.write("matrix.yaml", f"{runtime}  torch: [2.6.0, 2.7.0]\n  env.A: [x, y]\n{TORCH_COST}")
    program = "import os, torch; print(torch.__version__, os.environ['A']); exit(7)"
    shown = project.run("shell", "torch=2.7.0,env.A=y", "--", "python", "-c", program, code=7)
    assert shown.stdout == "2.7.0 y\n"

"""Tests of pytest-benchmark as benchmarks, under the real plugin. Sleeps make the true times."""

import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

TESTS = """
import contextvars, os, time
import pytest

slow = contextvars.ContextVar("slow", default=False)

@pytest.mark.benchmark(group="sleeps")
@pytest.mark.parametrize("factor", [1, 3])
def test_sleep(benchmark, pause, factor):
    def work(seconds):
        time.sleep(seconds * factor * slow.get())
        return seconds

    slow.set(int(os.environ["SLOW"]) if factor == 1 else 1)
    assert benchmark(work, seconds=pause) == pause

class TestSetUp:
    def test_pedantic(self, benchmark, pause):
        def set_up():
            time.sleep(0.02)
            return ([pause],), {}

        benchmark.pedantic(lambda once: time.sleep(once.pop()), setup=set_up, rounds=5)

@pytest.mark.skip(reason="needs a TPU")
def test_skipped(benchmark):
    pass

def test_plain():
    raise SystemError("only benchmarks run")
"""
CONFTEST = """
import pytest

@pytest.fixture
def pause():
    return 0.004

def pytest_benchmark_update_json(config, benchmarks, output_json):
    pass
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """With our own pytest and its plugin, and no torch to wait for."""
    folder = tmp_path_factory.mktemp("pytest")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    names = ["pytest", "pytest-benchmark"]
    for name in names:
        found = metadata.distribution(name)
        needs = map(Requirement, found.requires or ())
        names += [
            r.name for r in needs if r.name not in names and (not r.marker or r.marker.evaluate())
        ]
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            (next(folder.glob("lib/*/site-packages")) / top).symlink_to(found.locate_file(top))
    return folder / "bin/python"


@pytest.fixture
def suite(project, python):
    project.write(
        "pytest.ini", "[pytest]\naddopts = --benchmark-skip --cov\nfilterwarnings = error"
    )
    project.write("conftest.py", CONFTEST)
    project.write("perf/test_speed.py", TESTS)
    project.matrix("env.SLOW: [1, 4]", "benchmarks: [{pytest: perf}]", python=python)


def test_fixtures_parameters_and_set_up_work_as_they_do_under_pytest(project, suite):
    cells = project.json("bench", "--rounds", 1)["cells"]
    names = ["sleep[1]", "sleep[3]", "pedantic"]
    assert [[cell["benchmarks"][name]["seconds"] for name in names] for cell in cells] == [
        pytest.approx([ms * 1.25e-3 for ms in own], rel=0.28) for own in ((4, 12, 4), (16, 12, 4))
    ]
    assert list(cells[0]["benchmarks"]) == [*names, "skipped"]
    assert cells[0]["benchmarks"]["skipped"]["reason"] == "needs a TPU"


def test_one_test_can_be_chosen(project, suite):
    cells = project.json("bench", "--benchmark", "sleep[[]3]", "--rounds", 1)["cells"]
    assert list(cells[0]["benchmarks"]) == ["sleep[3]"]


def test_a_secret_among_the_arguments_reaches_pytest_and_is_not_stored(project, python):
    project.write("conftest.py", "def pytest_addoption(parser):\n parser.addoption('--hf-token')")
    test = "def test_a(benchmark, pytestconfig):\n benchmark(int)\n"
    project.write("test_it.py", f"{test} assert pytestconfig.option.hf_token[:3] == 'hf_'")
    rest = "benchmarks: [{pytest: test_it.py, args: --hf-token hf_s3cret}]"
    project.matrix(rest=rest, python=python)
    project.run("bench", "--rounds", 1)
    assert [task.args for task in project.stored().header.tasks] == [("--hf-token", "***1")]


def test_an_assertion_after_the_timing_fails_that_test_alone(project, python):
    tests = "def test_a(benchmark):\n assert benchmark(int) == 1, 'no'\n"
    tests += "def test_b(benchmark):\n benchmark(int)"
    project.write("test_it.py", tests)
    project.matrix(rest="benchmarks: [{pytest: test_it.py}]", python=python)
    results = project.json("bench", "--rounds", 1, code=3)["cells"][0]["benchmarks"]
    assert [each["reason"] for each in results.values()] == ["AssertionError: no", None]


@pytest.mark.parametrize(
    ("tests", "has_pytest", "message"),
    [
        ("import absent", True, "ModuleNotFoundError: No module named 'absent'"),
        ("def test_a(): pass", True, "did not find a test that takes `benchmark`"),
        ("", False, "this environment has no pytest; install it"),
    ],
)
def test_tests_that_cant_be_collected_give_the_cause(project, python, tests, has_pytest, message):
    project.write("test_it.py", tests)
    project.matrix(rest="benchmarks: [{pytest: test_it.py}]", python=has_pytest and python)
    assert message in project.run("bench", code=3).stderr


@pytest.mark.slow
def test_the_repro_of_a_test_runs_it_with_its_fixtures(project, suite, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # the plugin would time nothing
    project.run("bench", "--benchmark", "sleep[[]1]", "--rounds", 3)
    assert (
        "conftest.py, perf/test_speed.py and pytest.ini"
        in project.run("repro", "-o", "bug", "--with-my-files").stdout
    )
    command = [sys.executable, "-I", "run.py"]
    printed = subprocess.check_output(command, cwd=project.folder / "bug", text=True)
    good, bad, _ = (line.split() for line in printed.splitlines())
    times = [min(map(float, side[1:-1])) for side in (good, bad)]
    assert times == pytest.approx([0.005, 0.02], rel=0.28)

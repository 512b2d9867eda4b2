"""What a nightly compares with, through crashes, creeps, edits and lost environments."""

import shutil

import pytest

from ..support.packages import LIBRARY_MATRIX, write_wheel
from ..support.project import Project

NIGHTLY = ("nightly", "--rounds", 3)
WORK = "{name: work, command: python -c 'import mylib; print(mylib.COST)', metric: '.+', unit: ms}"
OTHER = "{name: other, command: echo 5, metric: '.+', unit: ms}"


@pytest.fixture
def tonight(project, tmp_path):
    """Puts a new build at the one path that the matrix names, as a nightly job would."""

    def build(text):
        return write_wheel(tmp_path / "dist", "mylib", "1", {"mylib.py": text})

    project.axis = f"pip.mylib: {build('')}"
    project.matrix(project.axis, f"benchmarks: [{WORK}, {OTHER}]")
    return build


def ratios(report):
    return [
        round(finding["ratio"], 2) for finding in report["findings"] if finding["metric"] == "time"
    ]


def test_a_build_that_crashed_is_not_accepted(project, tonight):
    tonight("COST = 10")
    project.run(*NIGHTLY)
    tonight("raise RuntimeError('oops')")
    project.run(*NIGHTLY, code=3)
    tonight("COST = 30")
    assert ratios(project.json(*NIGHTLY, code=1)) == [3]
    text = project.run("nightly", "--rounds", 1, code=1).stdout
    assert text.startswith("Still open from an earlier night: The new build makes work 3.00x")


def test_small_steps_add_up_to_an_alert(project, tonight):
    for night in range(3):
        tonight(f"COST = '{10 * 1.025**night:.4f}'")
        report = project.json(*NIGHTLY, code=int(night == 2))
    assert ratios(report) == [1.05]
    assert "built up over several nights" in report["summary"]
    project.run("accept")
    assert len(project.json(*NIGHTLY)["cells"]) == 1


def test_an_open_alert_survives_an_edit_and_clean(project, tonight):
    tonight("COST = 10")
    project.write("helper.py", "")
    project.run(*NIGHTLY)
    tonight("COST = 30")
    project.run(*NIGHTLY, code=1)
    project.write("helper.py", "# so that the accepted code is only in the cache")
    project.matrix(f"{project.axis}\nenv.TZ: UTC", f"benchmarks: [{WORK}]")
    project.run("clean", "--all")
    assert ratios(project.json(*NIGHTLY, code=1)) == [3]
    tonight("COST = 10.0")
    assert "Fixed: " in project.run(*NIGHTLY).stdout


def test_a_lost_reference_is_never_replaced_unasked(project, tonight, tmp_path):
    tonight("COST = 10")
    project.run(*NIGHTLY)
    project.folder = project.folder.rename(tmp_path / "renamed")
    assert project.json("clean", "--all")["removed"] == []
    shutil.rmtree(tmp_path / "cache")
    tonight("COST = 30")
    for _ in range(2):
        assert "the accepted environment is gone" in project.run(*NIGHTLY, code=3).stdout
    project.run("accept")
    project.run(*NIGHTLY)


def test_resume_takes_new_options(project, tonight):
    tonight("COST = 10")
    project.run("nightly", "--rounds", 1)
    tonight("COST = 11")
    project.run("nightly", "--rounds", 1, "--threshold", "20%")
    report = project.json("nightly", "--resume", "--rounds", 4, "--threshold", "5%", code=1)
    assert (report["rounds"], report["threshold"]) == (4, 0.05)


def test_two_projects_share_a_results_folder(project, library, tmp_path):
    other, store = Project(tmp_path / "other", project.python), ("--results", tmp_path / "store")
    for each in (project, other):
        each.matrix("source.mylib: main", LIBRARY_MATRIX)
        each.run(*NIGHTLY, *store)
    library.commit("Slow", {"mylib.py": "COST = 20"})
    project.run(*NIGHTLY, *store, code=1)
    project.run("accept", *store)
    latest = other.json(*NIGHTLY, *store, code=1)["run"]
    project.run(*NIGHTLY, *store)
    assert latest in other.run("nightly", "--resume", *store, code=2).stderr
    assert len(project.json("history", *store)["series"]) == 2

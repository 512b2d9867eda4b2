"""What `repro` puts in its folder, and what that folder does on another machine."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from ..support.packages import TORCH_COST

QUICK = ("--rounds", 3)
PARSER = """
import time

def tokenize(text):
    end = time.perf_counter() + {seconds}
    while time.perf_counter() < end:
        pass
"""


def test_a_slow_python_function_is_named_and_only_the_files_in_use_go_in(project, index):
    index.add("parser", "1", {"myparser.py": PARSER.format(seconds=0.0005)})
    index.add("parser", "2", {"myparser.py": PARSER.format(seconds=0.01)})
    project.write("private/keys.txt", "not for upstream")
    project.write("text.txt", "to parse")
    project.write(
        "bench.py",
        """
        import myparser

        def bench_parse():
            text = open("text.txt").read()
            return lambda: myparser.tokenize(text)
        """,
    )
    project.matrix("pip.parser: [1, 2]", "threshold: 50%\nfiles: [.]\nbenchmarks: [bench.py]")
    project.run("run")
    (call,) = project.json("explain")["calls"]
    assert (call["name"], call["where"]) == ("tokenize", "myparser.py:4")
    assert call["caller"] == "bench.py:5"
    assert call["share"] > 0.6
    latest = project.stored().header.id
    printed = project.run("repro", "-o", "bug", "--with-my-files").stdout
    assert "Read them before you share it: bench.py and text.txt." in printed
    assert not list(project.folder.glob("bug/**/keys.txt"))
    assert "The Python function tokenize" in (project.folder / "bug/ISSUE.md").read_text()
    assert project.stored().header.id == latest


@pytest.fixture
def bundle_of(project, tmp_path):
    """From two venvs of the user's, which are then gone."""

    def make(*installs, change=lambda _: None):
        for name, wanted in zip(("old", "new"), installs, strict=True):
            venv, uv = tmp_path / name, find_uv_bin()
            subprocess.run([uv, "venv", "-q", "--python", sys.executable, venv], check=True)
            options = ["--no-index", "--find-links", tmp_path / "index", "--link-mode=copy"]
            subprocess.run([uv, "pip", "install", "-p", venv, *options, wanted], check=True)
        change(tmp_path / "new")
        project.matrix(rest=TORCH_COST, python="[../old/bin/python, ../new/bin/python]")
        project.run("bench", *QUICK)
        project.run("repro", "-o", tmp_path / "bug", "--with-my-files")
        for name in ("old", "new"):
            shutil.rmtree(tmp_path / name)
        command = [sys.executable, "-I", "run.py"]
        return subprocess.run(command, cwd=tmp_path / "bug", capture_output=True, text=True)

    return make


def test_sides_that_were_venvs_are_rebuilt(bundle_of, index):
    index.add_torch("2.6.0", cost=10)
    index.add_torch("2.7.0", cost=30)
    assert "bad costs 3.00x" in bundle_of("torch==2.6.0", "torch==2.7.0").stdout


def test_a_package_from_a_file_is_not_taken_from_the_index(bundle_of, index):
    index.add_torch("2.6.0", cost=10)
    done = bundle_of("torch==2.6.0", index.add_torch("2.7.0", cost=30))
    assert done.returncode == 1
    assert "torch is missing on the bad side here, and was 2.7.0" in done.stderr


def test_sides_that_no_list_tells_apart_are_refused(bundle_of, index):
    def edit(venv):
        (file,) = venv.glob("lib/*/site-packages/torch/__init__.py")
        file.write_text(file.read_text().replace("COST = 10", "COST = 30"))

    index.add_torch("2.6.0", cost=10)
    done = bundle_of("torch==2.6.0", "torch==2.6.0", change=edit)
    assert (done.returncode, done.stdout) == (1, "")
    assert "can't be rebuilt" in done.stderr


@pytest.mark.slow
def test_the_report_names_the_first_bad_version(project, index):
    for version, cost in (("2.5.0", 10), ("2.6.0", 10), ("2.7.0", 30), ("2.8.0", 30)):
        index.add_torch(version, cost=cost)
    project.write("matrix.yaml", f"axes: {{torch: [2.5.0, 2.8.0]}}\n{TORCH_COST}")
    project.run("bisect", "torch", *QUICK)
    project.run("repro", "-o", "bug", "--with-my-files")
    issue = (project.folder / "bug/ISSUE.md").read_text()
    assert "The first bad version is torch 2.7.0, and the last good one is 2.6.0." in issue
    assert "It costs 10.0 ms on the good side, and 30.0 ms on the bad one." in issue

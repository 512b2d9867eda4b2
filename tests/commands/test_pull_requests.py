"""`run --against`, in a checkout such as GitHub Actions makes, and the workflow for it."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

from ..support.packages import Repository
from ..support.project import causes
from ..support.services import need

SCRIPT = "import os, model\nprint(f'took {model.COST * int(os.environ[\"A\"]):.3f} ms')"
WORK = r"benchmarks: [{name: work, command: python train.py, metric: 'took (\S+)'}]"


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def pull_request(project, tmp_path):
    """Takes the new cost, and leaves the project as a shallow checkout of the merge."""
    project.matrix("env.A: [1, 3]", WORK)
    files = {"matrix.yaml": (project.folder / "matrix.yaml").read_text(), "train.py": SCRIPT}
    upstream = Repository(tmp_path / "upstream")
    upstream.commit("Start", {**files, "model.py": "COST = 10"})

    def check_out(cost, depth):
        upstream.git("checkout", "-qb", "change")
        upstream.commit("Change", {"model.py": f"COST = {cost}  # new"})
        upstream.git("checkout", "-qb", "merge", "main")
        upstream.git("merge", "--no-ff", "-m", "Merge", "change")
        shutil.rmtree(project.folder)
        git(tmp_path, "init", project.folder)
        git(project.folder, "remote", "add", "origin", upstream.folder.as_uri())
        git(
            project.folder, "fetch", f"--depth={depth}", "origin", "merge:refs/remotes/pull/1/merge"
        )
        git(project.folder, "checkout", "--detach", "pull/1/merge")

    return check_out


def test_it_says_which_fetch_is_needed_and_blames_only_the_project(project, pull_request):
    pull_request(cost=10, depth=1)
    command = ("run", "--against", "origin/main", "--check", "--rounds", 3)
    advice = project.run(*command, code=2).stderr.split("`")[1]
    subprocess.run(advice.split(), cwd=project.folder, check=True, capture_output=True)
    assert project.json(*command)["summary"].startswith(
        "No regression of 3% or more across project"
    )
    project.write("model.py", "COST = 20")
    assert causes(project.json(*command, code=1)) == [("work", "slower", {"project": "."})]
    assert project.json("run", "--resume")["verdict"] == "regression"


def test_a_branch_that_is_behind_is_told_so(project, pull_request):
    pull_request(cost=10, depth=9)
    git(project.folder, "checkout", "HEAD^2")
    said = project.run("run", "--against", "pull/1/merge", "--rounds", 1).stderr
    assert "pull/1/merge has 1 commit that this branch lacks" in said


def workflow(project, *options):
    text = project.run("schedule", "pull-request", *options).stdout
    subprocess.run([need("actionlint"), "-"], input=text, text=True, check=True)
    assert "secrets." not in text
    return yaml.safe_load(text)


def test_the_workflows_own_steps_put_the_verdict_in_the_summary(project, pull_request, tmp_path):
    pull_request(cost=20, depth=2)
    steps = workflow(project)["jobs"]["compare"]["steps"]
    assert sum(step.get("uses", "").startswith("actions/cache/") for step in steps) == 1
    matrix = project.write(
        "../bin/matrix", f'#!/bin/sh\nexec {sys.executable} -m orchestrator "$@"'
    )
    matrix.chmod(0o755)
    variables = {
        **os.environ,
        "PATH": f"{matrix.parent}:{os.environ['PATH']}",
        "GITHUB_BASE_REF": "main",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
        "RUNNER_TEMP": str(tmp_path),
    }
    script = "\n".join(step.get("run", "") for step in steps)
    assert (
        subprocess.run(["bash", "-ec", script], cwd=project.folder, env=variables).returncode == 1
    )
    verdict = (tmp_path / "summary.md").read_text().partition("<details>")[0]
    assert verdict.startswith("**project origin/main -> . makes work 2.00x slower")
    assert len(verdict.splitlines()) < 5


def test_a_forks_code_reaches_your_own_runner_only_when_asked(project):
    project.printing("10", "")
    hosted, own, asked = (
        workflow(project, *options)
        for options in ([], ["--runner", "self-hosted"], ["--runner", "self-hosted", "--forks"])
    )
    assert (own["on"], hosted["permissions"]) == ("pull_request", {"contents": "read"})
    assert hosted["on"] == ["pull_request", "push"]  # only the default branch's cache is shared
    assert hosted["jobs"]["compare"]["runs-on"] == ["ubuntu-latest"]
    assert "head.repo.full_name == github.repository" in own["jobs"]["compare"]["if"]
    assert "if" not in asked["jobs"]["compare"]

"""A GitHub workflow that compares each pull request with the branch that it is for."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import yaml

NAME = "torch-matrix-pull-request"
_HOSTED = re.compile(r"ubuntu-(latest|slim|\d\d\.\d\d)")
_CACHE = "~/.cache/torch-matrix"
_RESULTS = "$RUNNER_TEMP/results"
_INSTALL = (
    "command -v matrix || pipx install "
    '"${TORCH_MATRIX:?Set the repository variable TORCH_MATRIX to git+URL@COMMIT of torch-matrix}"'
)
_NOTE = """\
# It gets no secrets, and a token that can only read. Where the runner has no `matrix`, set the
# repository variable TORCH_MATRIX to what pip should install, such as git+URL@COMMIT.
"""
_NOTE_ON_FORKS = """\
# A fork's pull request is skipped, since its code would run on your machine. A fork can edit this
# file, so also require approval for outside contributors, in the repository's Actions settings.
"""


def is_hosted(runner: Sequence[str]) -> bool:
    return all(map(_HOSTED.fullmatch, runner))


def _cache_steps(file: str) -> list[dict[str, Any]]:
    """One that only reads, and one that saves: only the default branch's cache serves others."""
    quoted = file.replace("'", "''")
    needs = "'**/*requirements*.txt', '**/pyproject.toml', '**/*.lock', '**/pylock*.toml'"
    key = f"torch-matrix-${{{{ runner.os }}}}-${{{{ hashFiles('{quoted}', {needs}) }}}}"
    return [
        {"uses": action, "with": {"path": _CACHE, "key": key}}
        for action in ("actions/cache/restore@v4", "actions/cache@v4")
    ]


def workflow(
    file: str, options: Sequence[str], runner: Sequence[str], forks: bool
) -> dict[str, str]:
    # A runner of your own keeps its cache on its disk.
    restore, save = _cache_steps(file) if is_hosted(runner) else ({}, {})
    command = shlex.join(["matrix", "run", "-f", file, *options, "--check"])
    steps = [
        # What is checked out is the merge, whose first parent is the base.
        {"uses": "actions/checkout@v5", "with": {"fetch-depth": 2, "persist-credentials": False}},
        {"name": "Install", "run": _INSTALL, "env": {"TORCH_MATRIX": "${{ vars.TORCH_MATRIX }}"}},
        restore,
        {
            "name": "Name the base",
            "run": 'git update-ref "refs/remotes/origin/$GITHUB_BASE_REF" HEAD^1',
        },
        {
            "name": "Compare",
            "run": f'{command} --against "origin/$GITHUB_BASE_REF" --results "{_RESULTS}"',
        },
        {
            "if": "${{ !cancelled() }}",
            "uses": "actions/upload-artifact@v4",
            "with": {"name": "results", "path": "${{ runner.temp }}/results"},
        },
    ]
    skips_forks = not (forks or is_hosted(runner))
    is_ours = "github.event.pull_request.head.repo.full_name == github.repository"
    job = {
        **({"if": is_ours} if skips_forks else {}),
        "runs-on": list(runner),
        "timeout-minutes": 120,
        "steps": list(filter(None, steps)),
    }
    is_on_main = "github.ref_name == github.event.repository.default_branch"
    building = [
        *steps[:2],
        save,
        {"name": "Build", "run": shlex.join(["matrix", "build", "-f", file])},
    ]
    filling = {**job, "if": f"github.event_name == 'push' && {is_on_main}", "steps": building}
    comparing = {"if": "github.event_name == 'pull_request'", **job}
    document = {
        "name": NAME,
        "on": ["pull_request", "push"] if save else "pull_request",
        "concurrency": {"group": f"{NAME}-${{{{ github.ref }}}}", "cancel-in-progress": True},
        "permissions": {"contents": "read"},
        "jobs": {"compare": comparing, "cache": filling} if save else {"compare": job},
    }
    note = _NOTE + (_NOTE_ON_FORKS if skips_forks else "")
    return {f"{NAME}.yml": note + yaml.safe_dump(document, sort_keys=False, width=1000)}

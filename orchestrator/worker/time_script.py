"""Measures one command in the current folder and prints its figures, for a `repro` folder."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path

from . import children
from .guard.choosing import Guard
from .outcome import Outcome
from .protocol import Begin
from .script.launching import python_shims
from .script.running import ScriptRunner


def main(path: Path) -> None:
    asked = json.loads(path.read_text())
    task = {**asked["task"], "cpus": sorted(os.sched_getaffinity(0))[: asked["task"]["cores"]]}
    children.adopt_orphans()
    with tempfile.TemporaryDirectory() as root:
        job = {
            "root": root,
            "shared": root,
            "files": str(Path.cwd()),
            "project": str(Path.cwd()),
            "writable": ["/", str(Path.cwd())],  # the folder is a copy already
            **dict.fromkeys(
                (
                    "is_whole",
                    "is_a_commit",
                    "is_container",
                    "byte_code",
                    "downloads",
                    "compiled_code",
                )
            ),
            "absent": [],
            "tasks": [],
            "folder": ".",
            "device": asked["device"],
            "gpus": [],
            "axes": {"set": {}, "env": {}},  # run.sh has seen to those
            "modules": {},
            "profile": False,
            "watches_idle": False,
            "compares_environments": False,
        }
        variables = {**os.environ, "PATH": f"{python_shims(Path(root))}:{os.environ['PATH']}"}
        outcome = Outcome({}, ())
        ScriptRunner(job, variables, Guard(job, Path(root), variables), outcome).begin(
            task, None, Begin()
        )
    result = outcome.results[asked["benchmark"]]
    if result["status"] != "ok":
        sys.exit(f"{outcome.printed}\n{result['reason']}")
    print("time", result.get("mean") or result["samples"][0])
    for figure in ("first_call", "memory", "host_memory"):
        print(figure, result.get(figure))

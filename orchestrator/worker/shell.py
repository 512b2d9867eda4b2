"""Becomes a shell, or a command, that sees what the cell's benchmarks see."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path

from . import scripts, variables


def main(job_path: Path) -> None:
    job, root = json.loads(job_path.read_text()), job_path.parent
    folder = root / "files" / job["folder"]
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    environment = scripts.with_hook(variables.for_benchmarks(job, root), job, str(root))
    # A start-up file could put another Python first on the path.
    command = job["command"] or (["bash", "--norc"] if shutil.which("bash") else ["sh"])
    try:
        os.execvpe(command[0], command, {**environment, "PS1": "(matrix) $ "})
    except OSError as error:
        print(f"error: can't run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)

"""Runs a shell, or a command, that sees what the cell's benchmarks see."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import children, variables
from .guard.choosing import NoGuard
from .protocol import Timed
from .script.hooking import hook_for, hooked_variables
from .supervisor import open_job


def main(job_path: Path) -> None:
    try:
        job, guard = open_job(job_path)
    except NoGuard as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3)
    shared, enclosure = guard.policy.shared, guard.enclose()
    own = variables.with_caches_in(variables.for_benchmarks(job), job, shared / "caches")
    environment = hooked_variables(
        own, hook_for(job, own, Path(tempfile.mkdtemp(dir=shared)), Timed())
    )
    # A start-up file could put another Python first on the path.
    command = job.shell or (["bash", "--norc"] if shutil.which("bash") else ["sh"])

    def prepare() -> None:
        enclosure.enter()
        os.chdir(enclosure.folder)
        children.end_with_the_parent()

    for number in (signal.SIGINT, signal.SIGQUIT):  # they belong to the program in front
        signal.signal(number, lambda *_: None)
    try:
        environment.update(enclosure.variables, PS1="(matrix) $ ")
        process = subprocess.Popen(command, env=environment, preexec_fn=prepare)
        enclosure.started()
        code = process.wait()
    except OSError as error:
        print(f"error: can't run {command[0]}: {error.strerror}", file=sys.stderr)
        code = 127
    if discarded := guard.release(enclosure, has_ended_well=False).discarded:
        print(f"Thrown away, as it is not `writable`: {', '.join(discarded[:5])}", file=sys.stderr)
    sys.exit(128 - code if code < 0 else code)

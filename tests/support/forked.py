"""Runs `matrix` in a process that is forked from one with its imports done.

Importing takes longer than most of the tests' commands do. `Project.start` and the tests of
installation still start from nothing.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

_CONTEXT = multiprocessing.get_context("forkserver")
_HEAVY = ("cli.console", "nightly.night", "diagnose.why", "runtimes.docker", "runtimes.venv")
_CONTEXT.set_forkserver_preload(["jinja2", *(f"orchestrator.{name}" for name in _HEAVY)])


def _as_the_command(arguments, folder, variables, outputs):
    from orchestrator.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv, tempfile.tempdir = ["matrix", *arguments], None
    for number, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
        os.set_inheritable(number, True)
    try:
        main()
    finally:
        atexit._run_exitfuncs()


def run_forked(arguments, folder, timeout=540):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, "stdout"), Path(scratch, "stderr")]
        given = (list(map(str, arguments)), folder, dict(os.environ), outputs)
        process = _CONTEXT.Process(target=_as_the_command, args=given)
        # The first start also starts the server, which must not pass for this test's leftover.
        with mock.patch.dict(os.environ, MATRIX_CACHE_DIR=""):
            process.start()
        try:
            process.join(timeout)
        finally:
            process.kill()
            process.join()
        printed = (path.read_text(encoding="utf-8") for path in outputs)
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)

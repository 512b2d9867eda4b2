"""A user's folder, and the `matrix` command run in it as a real process."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

from .forked import run_forked

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
MATRIX = [sys.executable, "-m", "orchestrator"]


class Started(subprocess.Popen):
    def __exit__(self, kind, *details):
        if kind:  # or a failed test would wait for a benchmark that never ends
            self.kill()
        return super().__exit__(kind, *details)


class Project:
    def __init__(self, folder, python):
        self.folder, self.python = folder, python
        folder.mkdir()
        self.notes = folder.parent / "notes"  # where a benchmark may leave word for the test
        self.notes.mkdir(exist_ok=True)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def matrix(self, axes="", rest="benchmarks: [bench.py]", python=None):
        """A matrix on an interpreter that exists, which needs no build."""
        lines = [f"python: {python or self.python}", "install: preinstalled", *axes.splitlines()]
        indented = "".join(f"  {line.strip()}\n" for line in lines)
        rest = ("" if "writable" in rest else f"writable: {self.notes}\n") + textwrap.dedent(rest)
        self.write("matrix.yaml", f"axes:\n{indented}{rest}\n")

    def printing(self, expression, axes):
        """A matrix whose one benchmark prints its own time: a shell expression, in ms."""
        self.write("cost.sh", f"echo took $(({expression}))")
        entry = r"{name: work, command: sh cost.sh, metric: 'took (\S+)', unit: ms}"
        self.matrix(axes, f"benchmarks:\n  - {entry}")

    def start(self, *arguments):
        return Started(
            [*MATRIX, *map(str, arguments)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, code=0):
        done = run_forked(arguments, self.folder)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--format", "json", code=code).stdout)

    def stored(self):
        from orchestrator.store.runs import Results

        return Results(self.folder / "results").find(None).read()


def causes(report, metric="time"):
    return [
        (finding["benchmark"], finding["kind"], finding["cause"])
        for finding in report["findings"]
        if finding["metric"] == metric
    ]

"""Progress on stderr: a live line on a terminal, plain lines in a log. Results on stdout."""

import contextlib
import os
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import typer

from ..model.progress import Progress
from ..model.text import duration, redact
from ..report import csv, html, json, markdown, text
from ..report.model import Report
from .options import Format

_LONGEST_SILENCE = 30.0  # seconds, in a log
_RENDERERS = {"text": text, "markdown": markdown, "csv": csv, "json": json, "html": html}


class Lines:
    def __init__(self) -> None:
        self._lock, self._last_said = threading.Lock(), time.monotonic()

    def say(self, line: str) -> None:
        with self._lock:
            self._last_said = time.monotonic()
            print(text.printable(redact(line)), file=sys.stderr, flush=True)

    def show(self, doing: str, done: int, total: int, seconds_left: float | None = None) -> None:
        if time.monotonic() - self._last_said > _LONGEST_SILENCE:
            self.say(f"still working: {textwrap.shorten(doing, 80, placeholder=' ...')}")


class _Live:
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        self.display = progress.Progress(
            progress.BarColumn(20),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[left]}", markup=False),
            progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=Console(stderr=True),
            transient=True,
            expand=True,
            refresh_per_second=1,  # drawing takes CPU time from the timings
        )
        self._task = self.display.add_task("", left="", total=None)

    def say(self, line: str) -> None:
        self.display.console.print(
            text.printable(redact(line)), markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def show(self, doing: str, done: int, total: int, seconds_left: float | None = None) -> None:
        left = f"about {duration(seconds_left)} left" if seconds_left else ""
        self.display.update(
            self._task,
            description=text.printable(doing),
            completed=min(done, total - 0.01),
            total=total,
            left=left,
        )


@contextlib.contextmanager
def progress_on_stderr() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Lines()
        return
    live = _Live()
    with live.display:
        yield live


def _name_and_width(output: Format) -> tuple[str, int | None]:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    return "markdown" if output is Format.md else output.value, width


class _Printable(Protocol):
    def render(self, format_name: str, width: int | None) -> str: ...


def print_listing(listing: _Printable, output: Format) -> None:
    sys.stdout.write(listing.render(*_name_and_width(output)))


def add_to_the_jobs_summary(report: Report) -> None:
    """Under GitHub Actions."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as summary:
            summary.write(markdown.job_summary(report))


def print_report_and_exit(report: Report, output: Format, check: bool, strict: bool) -> None:
    name, width = _name_and_width(output)
    sys.stdout.write(_RENDERERS[name].render(report, width))
    raise typer.Exit(report.exit_code(check, strict))

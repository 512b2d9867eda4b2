"""The `matrix` command: one file for each subcommand, which parses, calls and prints.

Subcommands import what they call only when they run, so that `--help` is instant.
"""

import gc
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from ..model.errors import Exit, MatrixError
from ..model.text import redact
from . import (
    accept,
    bench,
    bisect,
    build,
    clean,
    doctor,
    explain,
    history,
    import_,
    init,
    isolate,
    merge,
    nightly,
    plan,
    report,
    repro,
    schedule,
    schema,
    shell,
    why,
)
from .resuming import resumable

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(resumable("why", why.why))
app.command()(init.init)
app.command()(doctor.doctor)
app.command()(plan.plan)
app.command()(build.build)
app.command("bench", help="Run the benchmarks in the environments that are built, and report.")(
    resumable("bench", bench.command(builds=False))
)
app.command("run", help="Build the environments, run the benchmarks, and report.")(
    resumable("bench", bench.command(builds=True))
)
app.command()(report.report)
app.command("import")(import_.import_)
app.command()(merge.merge)
app.command()(resumable("isolate", isolate.isolate))
app.command()(resumable("bisect", bisect.bisect))
app.command()(resumable("explain", explain.explain))
app.command()(repro.repro)
app.command()(resumable("nightly", nightly.nightly))
app.command()(accept.accept)
app.command()(schedule.schedule)
app.command()(history.history)
app.command()(shell.shell)
app.command()(clean.clean)
app.command()(schema.schema)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"torch-matrix {version('torch-matrix')}")
        raise typer.Exit


@app.callback()
def _matrix(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """PyTorch got slower between two environments. Find the change that did it."""


def _interrupter() -> Callable[..., None]:
    """`timeout` sends its signal twice, and the second would cut the clean-up short."""
    deaf_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() > deaf_until:
            deaf_until = time.monotonic() + 1
            raise KeyboardInterrupt

    return interrupt


def main() -> None:
    interrupt = _interrupter()
    gc.set_threshold(100_000)  # a large run is millions of small records, with no cycles
    for stop in (signal.SIGINT, signal.SIGTERM):  # a script's `matrix bench &` ignores the first
        signal.signal(stop, interrupt)
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(encoding="utf-8", errors="replace")
    try:
        app(prog_name="matrix")
    except MatrixError as error:
        print(f"error: {redact(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(
            f"error: {where}{error.strerror or error}. What was measured is kept.", file=sys.stderr
        )
        sys.exit(Exit.INCOMPLETE)
    except MemoryError:
        print("error: out of memory; give it a smaller input, or more memory", file=sys.stderr)
        sys.exit(Exit.INCOMPLETE)
    except Exception:  # Python's own exit code for a crash is the one that means a regression
        print(redact(traceback.format_exc()), end="", file=sys.stderr)
        print(
            "error: matrix crashed, which is a fault of its own; please report it", file=sys.stderr
        )
        sys.exit(Exit.INCOMPLETE)

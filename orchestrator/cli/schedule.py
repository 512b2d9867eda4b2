import re
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..model.errors import UsageError
from . import options as o

_NEXT = {
    "systemd": "Put both in ~/.config/systemd/user, and enable the timer with systemctl --user. "
    "It stops when you log out, unless you run `loginctl enable-linger`.",
    "cron": "Add the line with `crontab -e`.",
    "github": "Commit it in .github/workflows.",
    "pull-request": "Commit it in .github/workflows.",
}


class Scheduler(str, Enum):
    systemd = "systemd"
    cron = "cron"
    github = "github"
    pull_request = "pull-request"


def schedule(
    scheduler: Annotated[Scheduler, Argument()] = Scheduler.systemd,
    at: Annotated[str, Option(metavar="HH:MM", help="The time at which it starts.")] = "02:00",
    bisect: Annotated[
        str, Option(metavar="TIME", help="Bisect a new regression for up to this long.")
    ] = "1h",
    write: Annotated[
        Path | None, Option(metavar="DIR", help="Write the files here instead of printing them.")
    ] = None,
    runner: Annotated[
        list[str] | None,
        Option(
            metavar="LABEL",
            help="For pull requests: a label of the runner. Repeatable.  [default: ubuntu-latest]",
        ),
    ] = None,
    forks: Annotated[
        bool, Option("--forks", help="Run forks' pull requests on your own runner too.")
    ] = False,
    file: o.File = o.DEFAULT_FILE,
    results: o.ResultsFolder = None,
) -> None:
    """Print a timer, cron line or workflow for `matrix nightly`, or one for pull requests."""
    from ..model.text import listed
    from ..nightly import pull_request, schedules, scheduling
    from ..spec.units import parse_duration

    time = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", at)
    if not time:
        raise UsageError(f'--at: "{at}" is not a time; write it like 02:30')
    o.converted("--bisect", bisect, parse_duration)
    if not file.is_file():
        raise UsageError(f"{file} does not exist; `matrix init` writes one, and -f names another")
    if (runner or forks) and scheduler is not Scheduler.pull_request:
        raise UsageError("--runner and --forks go with `matrix schedule pull-request` only")
    clock, advice = (int(time[1]), int(time[2])), [_NEXT[scheduler.value]]
    if scheduler is Scheduler.pull_request:
        labels = [
            label.strip() for text in runner or ["ubuntu-latest"] for label in text.split(",")
        ]
        options = scheduling.cached_runtime(file) if pull_request.is_hosted(labels) else []
        files = pull_request.workflow(scheduling.in_the_repository(file), options, labels, forks)
    elif scheduler is Scheduler.github:
        arguments = ["nightly", "-f", scheduling.in_the_repository(file), "--bisect", bisect]
        files = schedules.github(schedules.ScheduledCommand([], arguments, {}, *clock))
    else:
        arguments = ["nightly", "-f", str(file.resolve()), "--bisect", bisect]
        arguments += ["--results", str(results.resolve())] if results else []
        arguments += scheduling.fixed_runtime(file)
        program, (variables, secret) = (
            [sys.executable, "-m", "orchestrator"],
            scheduling.needed_variables(),
        )
        nightly = schedules.ScheduledCommand(program, arguments, variables, *clock)
        files = (schedules.cron if scheduler is Scheduler.cron else schedules.systemd)(nightly)
        names = listed(["MATRIX_WEBHOOK", *secret], most=20)
        advice.append(f"Secrets are left out. Set {names} in ~/.config/torch-matrix/nightly.env.")
    if write is None:
        parts = (f"# {name}\n{text}" if len(files) > 1 else text for name, text in files.items())
        print("\n".join(parts), end="")
    else:
        print("\n".join(f"Wrote {path}" for path in scheduling.write_files(files, write)))
    print("\n".join(advice), file=sys.stdout if write else sys.stderr)

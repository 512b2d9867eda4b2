from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Option

from . import options as o


class WebhookFormat(str, Enum):
    json = "json"
    slack = "slack"
    google_chat = "google-chat"
    discord = "discord"
    teams = "teams"


def nightly(
    webhook: Annotated[
        str | None, Option(envvar="MATRIX_WEBHOOK", metavar="URL", help="Post alerts to this URL.")
    ] = None,
    webhook_format: Annotated[
        WebhookFormat | None,
        Option(envvar="MATRIX_WEBHOOK_FORMAT", help="What it takes.  [default: by its address]"),
    ] = None,
    bisect: Annotated[
        str | None, Option(metavar="TIME", help="Bisect a new regression for up to this long.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    file: o.File = o.DEFAULT_FILE,
    results: o.ResultsFolder = None,
    only: o.Only = None,
    benchmark: o.Benchmark = None,
    device: o.DeviceName = None,
    runtime: o.Runtime = None,
    rounds: o.Rounds = None,
    max_rounds: o.MaxRounds = None,
    budget: o.Budget = None,
    threshold: o.Threshold = None,
    resume: o.Resume = False,
    jobs: o.Jobs = 2,
    pull: o.Pull = False,
    strict: o.Strict = False,
    output: o.OutputFormat = o.Format.text,
) -> None:
    """Compare tonight's build with the last accepted one, and alert."""
    from ..build.builder import BuildOptions
    from ..measure.run_setup import Overrides
    from ..nightly.night import NightlyOptions, run_nightly
    from ..plan.planning import Selection
    from ..report import junit as junit_format
    from ..spec.units import parse_duration, parse_percentage
    from ..store.files import write_whole
    from .console import add_to_the_jobs_summary, print_report_and_exit, progress_on_stderr

    options = NightlyOptions(
        Selection(
            file, results, only or (), benchmark or (), device, runtime.value if runtime else None
        ),
        Overrides(
            rounds,
            max_rounds,
            o.converted("--budget", budget, parse_duration),
            o.converted("--threshold", threshold, parse_percentage),
        ),
        BuildOptions(jobs, pull),
        resume,
        webhook,
        o.converted("--bisect", bisect, parse_duration),
        webhook_format.value if webhook_format else None,
    )
    with progress_on_stderr() as progress:
        report = run_nightly(options, progress)
    if junit:
        write_whole(junit, junit_format.render(report).encode())
    add_to_the_jobs_summary(report)
    print_report_and_exit(report, output, True, strict)

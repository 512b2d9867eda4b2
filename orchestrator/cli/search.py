"""What `bisect`, `isolate`, `explain` and `why` share."""

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..model.metrics import METRICS
from . import options as o

if TYPE_CHECKING:
    from ..diagnose.starting import SearchOptions
    from ..model.progress import Progress
    from ..model.run import Run
    from ..plan.planning import Selection


Symptom = Enum(  # type: ignore[misc]
    "Symptom", {name: name for name, metric in METRICS.items() if metric.is_a_symptom}, type=str
)

Followed = Annotated[
    Symptom | None,
    Option("--symptom", help="What to follow.  [default: what the matrix checks, usually time]"),
]
Rounds = Annotated[
    int | None,
    Option(
        min=2,
        metavar="N",
        help="Measure each candidate exactly N times.  [default: until the answer is clear]",
    ),
]
Disk = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="The disk space that the search's own environments may take.  [default: 50G]",
    ),
]


def run_and_report(
    search: "Callable[[SearchOptions, Progress], Run]",
    selection: "Selection",
    *,
    rounds: int | None,
    max_rounds: int | None,
    budget: str | None,
    threshold: str | None,
    disk: str | None,
    resume: bool,
    check: bool,
    strict: bool,
    output: o.Format,
    symptom: Symptom | None = None,
) -> None:
    from ..diagnose.starting import SearchOptions
    from ..measure.run_setup import Overrides
    from ..report.publishing import publish
    from ..spec.units import parse_duration, parse_percentage, parse_size
    from ..store.runs import Results
    from .console import print_report_and_exit, progress_on_stderr

    overrides = Overrides(
        rounds,
        max_rounds,
        o.converted("--budget", budget, parse_duration),
        o.converted("--threshold", threshold, parse_percentage),
        check=(symptom.value,) if symptom else None,
    )
    options = SearchOptions(selection, overrides, o.converted("--disk", disk, parse_size), resume)
    with progress_on_stderr() as progress:
        run = search(options, progress)
    report = publish(run, Results(selection.results_folder).folder(run.header.id))
    print_report_and_exit(report, output, check, strict)

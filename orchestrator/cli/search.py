"""What `bisect`, `isolate` and `explain` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from . import options as o

if TYPE_CHECKING:
    from ..model.progress import Progress
    from ..model.run import Run
    from ..workflows.lab import Inquiry
    from ..workflows.planning import Selection

Rounds = Annotated[
    int | None,
    Option(min=2, metavar="N", help="Exactly this many for each probe.  [default: until sure]"),
]
Disk = Annotated[
    str | None,
    Option(metavar="SIZE", help="For the environments that it makes.  [default: 50G]"),
]


def run_and_report(
    search: "Callable[[Inquiry, Progress], Run]",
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
) -> None:
    from ..spec.units import parse_duration, parse_percentage, parse_size
    from ..store.runs import Results
    from ..workflows.lab import Inquiry
    from ..workflows.measuring import Wishes
    from ..workflows.publishing import publish
    from .console import print_report_and_exit, progress_on_stderr

    wishes = Wishes(
        rounds,
        max_rounds,
        o.converted("--budget", budget, parse_duration),
        o.converted("--threshold", threshold, parse_percentage),
    )
    inquiry = Inquiry(selection, wishes, o.converted("--disk", disk, parse_size), resume)
    with progress_on_stderr() as progress:
        run = search(inquiry, progress)
    report = publish(run, Results(selection.results_folder).folder(run.header.id))
    print_report_and_exit(report, output, check, strict)

from pathlib import Path
from typing import Annotated

from typer import Option

from . import options as o


def repro(
    benchmark: o.Subject = None,
    run: o.OfRun = None,
    folder: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The folder to create.  [default: repro-BENCHMARK]",
        ),
    ] = None,
    with_my_files: o.WithMyFiles = False,
    file: o.File = o.DEFAULT_FILE,
    results: o.ResultsFolder = None,
    output: o.OutputFormat = o.Format.text,
) -> None:
    """Write a folder that reproduces a slowdown, with a bug report to file."""
    from ..diagnose.repro.command import run_repro
    from ..model.question import ExplainQuestion
    from ..plan.planning import Selection
    from ..report.listing import Listing
    from ..report.wording import direction
    from .console import print_listing, progress_on_stderr

    asked, selection = ExplainQuestion(run, benchmark), Selection(file, results)
    with progress_on_stderr() as progress:
        made = run_repro(asked, selection, folder, with_my_files, progress)
    shows = "" if made.why_line else "`python3 run.py` in it shows the change; "
    lead = [f"Wrote {made.folder}. {shows}ISSUE.md describes it."]
    if made.minimal:
        does = f"is {direction(gap.ratio)}" if (gap := made.minimal.gap) else "shows it"
        lead.append(f"minimal.py {does} in the bad cell, and holds none of your code or data.")
    lead += made.warnings
    data = {
        "folder": str(made.folder.resolve()),
        "minimal": bool(made.minimal),
        "your_files": made.users_files,
        "command": made.why_line,
    }
    print_listing(Listing(lead, [], [], [], lambda: data), output)

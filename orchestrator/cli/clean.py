import time
from typing import Annotated

from typer import Option

from . import options as o

_DEFAULT_AGE = "30d"


def clean(
    older_than: Annotated[
        str | None,
        Option(
            metavar="AGE",
            help=f"Remove what has been unused for this long.  [default: {_DEFAULT_AGE}]",
        ),
    ] = None,
    max_size: Annotated[
        str | None,
        Option(metavar="SIZE", help="Remove the oldest until the rest fit, such as 50G."),
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Remove everything that no nightly needs.")
    ] = False,
    runs_older_than: Annotated[
        str | None,
        Option(metavar="AGE", help="Also delete the stored runs that are older than this."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List what would be removed, and remove nothing.")
    ] = False,
    file: o.File = o.DEFAULT_FILE,
    results: o.ResultsFolder = None,
    output: o.OutputFormat = o.Format.text,
) -> None:
    """Remove old environments to free disk space."""
    from ..build import cleaning
    from ..model.text import counted
    from ..report.listing import Listing
    from ..spec.units import parse_duration, parse_size
    from ..store.runs import Results
    from .console import Lines, print_listing

    age = o.converted(
        "--older-than", older_than or (None if max_size else _DEFAULT_AGE), parse_duration
    )
    run_age = o.converted("--runs-older-than", runs_older_than, parse_duration)
    store = Results(results or file.parent / "results")
    size = o.converted("--max-size", max_size, parse_size)
    items = cleaning.clean(0 if everything else age, size, store, run_age, dry_run, Lines())
    if not dry_run and any(i.kind == "run" for i in items) and (store.path / "index.html").exists():
        from ..model.run import Options
        from ..nightly.pages import write_index

        write_index(store, Options.threshold)
    total = sum(item.bytes for item in items)
    verb = "Would remove" if dry_run else "Removed"
    lead = f"{verb} {counted(len(items), 'item')}, {total / 1e9:.1f} GB."
    rows = [
        [i.kind, f"{i.bytes / 1e9:.1f} GB", f"{(time.time() - i.used) / 86400:.0f} days", i.name]
        for i in items
    ]
    shared = "Shared downloads stay until you run `uv cache clean` or `docker builder prune`."
    notes = [shared] if items else []
    records = [{"kind": item.kind, "name": item.name, "bytes": item.bytes} for item in items]
    data = {"dry_run": dry_run, "removed": records}
    print_listing(Listing([lead], ["", "size", "unused", ""], rows, notes, lambda: data), output)

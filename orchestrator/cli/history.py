import contextlib
import os
import sys
from pathlib import Path

from . import options as o


def _address_from_stdout(results: Path) -> str:
    """A page that is saved among the results can be served with them. Any other may be moved."""
    with contextlib.suppress(OSError):
        saved = Path(f"/proc/self/fd/{sys.stdout.fileno()}").resolve()
        if saved.is_relative_to(results):
            return os.path.relpath(results, saved.parent)
    return results.as_uri()


def history(
    file: o.File = o.DEFAULT_FILE,
    results: o.ResultsFolder = None,
    only: o.Only = None,
    benchmark: o.Benchmark = None,
    threshold: o.Threshold = None,
    output: o.OutputFormat = o.Format.text,
) -> None:
    """Show lasting changes over the stored runs."""
    from ..model.run import Options
    from ..nightly.history import read_history
    from ..nightly.pages import write_index
    from ..report.trends import history_page
    from ..spec.units import parse_percentage
    from ..store.runs import Results
    from .console import print_listing

    store = Results(results or file.parent / "results")
    store.find(None)
    fraction = o.converted("--threshold", threshold, parse_percentage) or Options.threshold
    found = read_history(store, fraction, benchmark or (), only or ())
    if output is not o.Format.html:
        print_listing(found, output)
        return
    with contextlib.suppress(OSError):  # the store may be read-only
        write_index(store, fraction, None if benchmark or only else found)
    sys.stdout.write(history_page(found, _address_from_stdout(store.path.resolve())))

"""results/ as a small site: the trend lines, and a page for each run that links back to them."""

import contextlib
import re

from ..model.errors import UsageError
from ..report import html
from ..report.history import History
from ..report.publishing import report_on
from ..report.trends import history_page, places_in_history
from ..store.files import write_whole
from ..store.runs import Results
from .history import read_history

_PLACE = re.compile(r"(?<=<main>\n)(<aside id=\"history\">.*?</aside>\n)?", re.DOTALL)


def write_index(results: Results, threshold: float, history: History | None = None) -> None:
    """A page that exists is added to and not made again, since it may hold a nightly's alerts."""
    history = history or read_history(results, threshold)
    for run, place in places_in_history(history):
        folder = results.folder(run)
        file = folder.path / "report.html"
        before = file.read_text("utf-8", "replace") if file.exists() else ""
        with contextlib.suppress(UsageError):  # it is damaged, and `report` says how
            page = before or html.render(report_on(folder.read(), folder))
            if (found := _PLACE.search(page)) and (found[0] != place or not before):
                page = page[: found.start()] + place + page[found.end() :]
                write_whole(file, page.encode(errors="replace"))
    write_whole(results.path / "index.html", history_page(history, ".").encode(errors="replace"))

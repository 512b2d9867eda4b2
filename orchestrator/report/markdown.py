"""GitHub-flavoured Markdown, for an issue or a CI summary."""

import re
from collections.abc import Sequence

from tabulate import tabulate

from .model import Report
from .text import printable

# An underscore inside a word, and the > of an arrow, are harmless and read better bare.
_SYNTAX = re.compile(r"[\\`*\[\]<|~&$!#@]|(?<![^\W_])_|_(?![^\W_])|(?<!-)>|^[-+](?= )")
_MOST_SUMMARY_BYTES = 1 << 19  # GitHub drops a summary of over 1 MiB whole


def escaped(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", printable(" ".join(text.split())))


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], figures: Sequence[bool] = ()
) -> str:
    return tabulate(
        [list(map(escaped, row)) for row in rows],
        list(map(escaped, header)),
        tablefmt="pipe",
        disable_numparse=True,
        colalign=["right" if is_figure else "left" for is_figure in figures]
        if rows and figures
        else None,
    )


def bullets(lines: Sequence[str]) -> str:
    return "\n".join(
        f"{'  ' if line.startswith(' ') else ''}- {escaped(line.strip().removeprefix('- '))}"
        for line in lines
    )


def _verdict(report: Report) -> list[str]:
    lead, *rest = report.verdict
    return [f"**{escaped(lead)}**", bullets(rest).lstrip()]


def _details(report: Report) -> list[str]:
    return [
        escaped(report.context),
        *(
            part
            for each in report.all_tables
            for part in (table(each.header, each.rows, each.figures), bullets(each.footnotes))
        ),
        bullets([*report.other_findings, *report.notes]),
    ]


def _joined(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def render(report: Report, width: int | None = None) -> str:
    return _joined([*_verdict(report), *_details(report)])


def job_summary(report: Report) -> str:
    """The verdict, with the rest folded away."""
    details = _joined(_details(report))
    if len(details.encode()) > _MOST_SUMMARY_BYTES:
        details = "The table is too large for a summary. The run's report.html has it.\n"
    folded = f"<details><summary>All results</summary>\n\n{details}\n</details>"
    return _joined([*_verdict(report), folded])

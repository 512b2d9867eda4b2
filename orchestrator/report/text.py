"""Plain text, for a terminal or a log."""

import re
import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from .model import Report

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A benchmark's words must not steer the terminal."""
    return _CONTROL.sub(" ", text)


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], figures: Sequence[bool] = ()
) -> str:
    align = ["right" if is_figure else "left" for is_figure in figures] or None
    return (
        tabulate(rows, header, tablefmt="plain", disable_numparse=True, colalign=align)
        if rows
        else ""
    )


def wrapped(lines: Sequence[str], width: int | None) -> str:
    parts = [part for line in lines for part in line.split("\n")]
    if width is None:
        return "\n".join(parts)
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, parts))


def paragraphs(*parts: str) -> str:
    return printable("\n\n".join(part.rstrip("\n") for part in parts if part.strip())) + "\n"


def render(report: Report, width: int | None = None) -> str:
    tables = [
        f"{table(each.header, each.rows, each.figures)}\n{wrapped(each.footnotes, width)}"
        for each in report.tables
    ]
    return paragraphs(
        wrapped(report.verdict, width),
        "\n".join([wrapped([report.context], width), *tables[:1]]),
        *tables[1:],
        wrapped(report.aside, width),
        wrapped([*report.notes, f"Stored in {report.folder}"], width),
    )

"""Plain text, for a terminal or a log."""

import re
import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from .model import Report

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_NARROWEST = 12
LABEL_WIDTH = 8


def label_of(line: str) -> str | None:
    """Of a line that has one in a column of its own, or a blank there."""
    is_labelled = (
        re.fullmatch(r"([A-Z][a-z]+( far)?)? {2,}", line[:LABEL_WIDTH]) and line[LABEL_WIDTH:]
    )
    return line[:LABEL_WIDTH].strip() if is_labelled else None


def printable(text: str) -> str:
    """A benchmark's words must not steer the terminal."""
    return _CONTROL.sub(" ", text)


def _narrowed(lines: list[Sequence[str]], figures: Sequence[bool], width: int) -> list[list[str]]:
    """Folds headings, then the widest text, until the table fits. Figures stay whole."""
    sizes = [max(map(len, column)) for column in zip(*lines, strict=True)]
    bodies = [max(map(len, column)) for column in zip(*lines[1:], strict=True)]
    least = [
        max(_NARROWEST, body if figures and figures[i] else 0) for i, body in enumerate(bodies)
    ]
    while sum(sizes) + 2 * len(sizes) - 2 > width:
        foldable = [i for i, size in enumerate(sizes) if size > least[i]]
        if not foldable:
            return list(map(list, lines))
        sizes[max(foldable, key=lambda i: (sizes[i] > bodies[i], sizes[i]))] -= 1

    def folded(text: str, size: int) -> str:
        parts = [""]
        for piece in (
            re.findall(rf"[^ =/_]{{1,{size - 1}}}[ =/_]?|.", text) if len(text) > size else [text]
        ):
            if len((parts[-1] + piece).rstrip()) > size:
                parts.append("")
            parts[-1] += piece
        return "\n".join(part.rstrip() for part in parts)

    return [list(map(folded, line, sizes)) for line in lines]


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    figures: Sequence[bool] = (),
    width: int | None = None,
) -> str:
    if not rows:
        return ""
    lines = _narrowed([header, *rows], figures, width) if width else [header, *rows]
    align = ["right" if is_figure else "left" for is_figure in figures] or None
    # With the heading as a row, since tabulate pads headings by two more columns.
    return tabulate(lines, tablefmt="plain", disable_numparse=True, colalign=align)


def wrapped(lines: Sequence[str], width: int | None) -> str:
    parts = [part for line in lines for part in line.split("\n")]
    if width is None:
        return "\n".join(parts)

    def filled(part: str) -> str:
        indent = " " * (LABEL_WIDTH if label_of(part) is not None else 2)
        return textwrap.fill(
            part, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )

    return "\n".join(map(filled, parts))


def paragraphs(*parts: str) -> str:
    return printable("\n\n".join(part.rstrip("\n") for part in parts if part.strip())) + "\n"


def render(report: Report, width: int | None = None) -> str:
    tables = [
        f"{table(each.header, each.rows, each.figures, width)}\n{wrapped(each.footnotes, width)}"
        for each in report.all_tables
    ]
    return paragraphs(
        wrapped(report.verdict, width),
        "\n".join([wrapped([report.context], width), *tables[:1]]),
        *tables[1:],
        wrapped(report.other_findings, width),
        wrapped([*report.notes, f"Stored in {report.folder}"], width),
    )

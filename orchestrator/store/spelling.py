"""One spelling for each label of an imported table, where two can only mean the same."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..model.axes import PLAIN, Axes, family
from .tables import Table

_VERSIONS = ("torch", "cuda", "cudnn", "python", "pip")
_CASELESS = (*PLAIN, "pip", "set", "benchmark")  # elsewhere, -g is not -G


def _loosely(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(". ")


def respelled(table: Table, columns: Mapping[str, int]) -> Table:
    """The first spelling wins. A spreadsheet's 9,19 for a version is 9.19."""
    rows = [(line, list(row)) for line, row in table.rows]
    for name, i in columns.items():
        if family(name) in _CASELESS:
            spellings: dict[str, str] = {}
            for text in dict.fromkeys(row[i] for _, row in rows):
                is_version = family(name) in _VERSIONS and re.fullmatch(r"\d+,\d+", text)
                spellings[text] = text.replace(",", ".") if is_version else text
            first = {_loosely(text): text for text in reversed(spellings.values())}
            spellings = {typed: first[_loosely(text)] for typed, text in spellings.items()}
            for _, row in rows:
                row[i] = spellings[row[i]]
    return replace(table, rows=rows)


def lookalikes(cell: Axes, values: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Notes on values that may be a slip for an earlier one."""
    for axis, value in cell.items():
        if value:
            first = next(each for each in values[axis] if _loosely(each) == _loosely(value))
            if first != value:
                yield f'"{value}" was kept apart from "{first}"; if they are one, spell them alike'

"""One spelling for each label of an imported table, where two can only mean the same."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..model.axes import kind_of
from ..model.text import numbered_masks
from .records import Record

_WHOLE = re.compile(r"(\d+)([.,]0{1,2})?")


def _loosely(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(". ")


def _first_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Each text, and the first that looks like it."""
    firsts: dict[str, str] = {}
    return {text: firsts.setdefault(_loosely(text), text) for text in texts}


def are_counts(texts: Iterable[str]) -> bool:
    return all(_WHOLE.fullmatch(text) for text in texts if text)


def _spellings(column: str, texts: Sequence[str]) -> dict[str, str]:
    """A spreadsheet's 9,19 for a version is 9.19, and its 64.0 for a count is 64."""
    kind = kind_of(column)
    is_a_version = kind.is_version or "version" in column.lower()
    if not is_a_version and are_counts(texts) and any(map(str.isdigit, texts)):
        return {text: _WHOLE.sub(r"\1", text) for text in texts}
    if kind.case_matters:
        return {text: text for text in texts}
    dotted = {
        text: text.replace(",", ".") if kind.is_version and re.fullmatch(r"\d+,\d+", text) else text
        for text in texts
    }
    first = _first_spellings(dotted.values())
    return {text: first[dotted[text]] for text in texts}


def respelled(records: Sequence[Record], columns: Iterable[str]) -> list[Record]:
    """The first spelling wins. Each record gets every column, with its credentials hidden."""
    names, spellings = _first_spellings(r.benchmark for r in records), {}
    for column in columns:
        own = _spellings(column, list(dict.fromkeys(r.labels.get(column, "") for r in records)))
        masks = numbered_masks(own.values())
        spellings[column] = {text: masks.get(spelled, spelled) for text, spelled in own.items()}
    return [
        replace(
            record,
            benchmark=names[record.benchmark],
            labels={c: own[record.labels.get(c, "")] for c, own in spellings.items()},
        )
        for record in records
    ]


def lookalikes(values: Mapping[str, Sequence[str]]) -> dict[tuple[str, str | None], str]:
    """A note for each axis and value that may be a slip for an earlier value."""
    return {
        (axis, value): f'"{value}" was kept apart from "{first}"; if they are one, spell them alike'
        for axis, texts in values.items()
        for value, first in _first_spellings(texts).items()
        if first != value
    }

"""Rows from a table as people and spreadsheets save it: any delimiter, encoding or title."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..model.decoding import decoded
from ..model.errors import UsageError

_DELIMITERS = ",;\t|"
_END_OF_FILE = b"\x1a"  # which DOS tools append
_HEADER_WITHIN = 50  # lines
_INVISIBLE = "\ufeff\u200b"


@dataclass(frozen=True)
class Table:
    file: str
    delimiter: str
    header: list[str]
    header_line: int
    rows: list[tuple[int, list[str]]]  # with their line numbers

    def error(self, line: int, message: str) -> UsageError:
        return UsageError(f"{self.file}:{line}: {message}")


def text_of(data: bytes, file: str) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{file}: this is a spreadsheet's own format; save it as CSV")
    try:
        return unicodedata.normalize("NFC", decoded(data.removesuffix(_END_OF_FILE)).rstrip("\0"))
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None


def _with_tabs(lines: list[str]) -> list[str]:
    """Of a table whose columns are aligned, as profilers print them."""
    rules = [n for n, line in enumerate(lines) if re.fullmatch(r" *-{3,}( +-{3,})+\s*", line)]
    if not rules:
        return lines
    starts = [run.start() for run in re.finditer("-+", lines[rules[0]])][1:]
    is_boxed = rules[1:2] == [rules[0] + 2]
    first, last = (
        rules[0] + (1 if is_boxed else -1),
        rules[2] if is_boxed and rules[2:] else len(lines),
    )
    last = next((n for n in range(first, last) if not lines[n].strip()), last)

    def fields(line: str) -> str:
        cut = (line[a:b].strip() for a, b in zip([0, *starts], [*starts, None], strict=True))
        return "\t".join('"' + field.replace('"', '""') + '"' for field in cut) + "\n"

    return [fields(line) if first <= n < last else "\n" for n, line in enumerate(lines)]


def _clean(fields: Sequence[str]) -> list[str]:
    return [field.strip().strip(_INVISIBLE) for field in fields]


def _find_header(
    lines: list[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str] | None:
    for number, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            try:
                fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            if is_header(_clean(fields)):
                return number, delimiter
    return None


def read_table(
    text: str, file: str, is_header: Callable[[list[str]], bool], expected: str
) -> Table:
    """`expected` says in words what `is_header` looks for."""
    lines = _with_tabs(io.StringIO(text, newline=None).readlines())
    found = _find_header(lines, is_header)
    if found is None:
        first = next((line.strip() for line in lines if line.strip()), None)
        starts = f'the file starts with "{first[:80]}"' if first else "the file is empty"
        raise UsageError(f"{file}:1: no header row names {expected}; {starts}")
    start, delimiter = found
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = _clean(next(reader))
    rows: list[tuple[int, list[str]]] = []
    table = Table(file, delimiter, header, start + 1, rows)
    try:
        for fields in map(_clean, reader):
            line, filled = start + reader.line_num, [field for field in fields if field]
            is_rule = all(re.fullmatch(r":?-+:?", field) for field in filled)  # or empty
            is_comment = len(filled) == 1 and filled[0].startswith("#")
            if is_rule or is_comment or fields == header:
                continue
            if any(fields[len(header) :]):
                advice = "; a decimal comma needs quotes, or semicolons between columns"
                hint = advice if delimiter == "," else ""
                raise table.error(
                    line, f"this row has {len(fields)} columns and the header {len(header)}{hint}"
                )
            rows.append((line, fields[: len(header)] + [""] * (len(header) - len(fields))))
    except csv.Error as error:
        raise table.error(start + reader.line_num, f"{error}; check the quotes") from None
    return table

"""One file -> its rows, with their numbers and dates read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from . import pytest_benchmark
from .columns import (
    Choices,
    Columns,
    ColumnUnit,
    columns_of,
    expected_header,
    is_header,
    number_and_scale,
)
from .notation import read_dates, read_numbers
from .tables import Table, read_table, text_of

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_FAILURE = re.compile(
    r"(?i)oom|(cuda )?out[ _]of[ _]memory|error|fail(ed|ure)?|crash(ed)?|killed|time(d )?out"
)


@dataclass(frozen=True, slots=True)
class Record:
    benchmark: str
    labels: Mapping[str, str]  # by column
    cost: float | None  # None where it is missing, or failed
    failure: str | None
    round: str | None
    day: date | None


@dataclass(frozen=True)
class Sheet:
    table: Table
    columns: Columns
    records: list[Record]

    @property
    def unit(self) -> ColumnUnit:
        return replace(self.columns.unit, scale=1.0)


def _records(table: Table, columns: Columns, decimal: str | None) -> list[Record]:
    for line, row in table.rows:
        if not row[columns.name] or not any(
            row[i] for i in (*columns.labels.values(), columns.value)
        ):
            raise table.error(
                line, "this row names no benchmark or has nothing else; complete or remove it"
            )

    def is_timed(row: Sequence[str]) -> bool:
        text = row[columns.value]
        never_ran = re.fullmatch(r"[0.,]+\s*[mun]?s", text)  # as a profiler has it
        return not (text.lower() in _MISSING or _FAILURE.fullmatch(text) or never_ran)

    def cost(row: Sequence[str], number: float) -> float:
        scale = number_and_scale(row[columns.value])[1]
        return number * scale if scale and columns.unit.name == "s" else columns.unit.cost(number)

    timings = [
        (line, number_and_scale(row[columns.value])[0]) for line, row in table.rows if is_timed(row)
    ]
    if not timings:
        raise table.error(table.header_line, "there are no timings below the header; add some rows")
    numbers = iter(read_numbers(table, timings, decimal))
    # A row without a timing still says that its cell was planned, if its date can be told.
    kept = [
        (line, row)
        for line, row in table.rows
        if is_timed(row) or columns.date is None or row[columns.date].lower() not in _MISSING
    ]

    def column(role: str, place: int) -> list[tuple[int, str]]:
        for line, row in kept:
            if not row[place] and is_timed(row):
                raise table.error(line, f"this row has no {role}; fill it in")
        return [(line, row[place]) for line, row in kept]

    blank = [None] * len(kept)
    days = blank if columns.date is None else read_dates(table, column("date", columns.date))
    rounds = (
        blank
        if columns.round is None
        else [re.sub(r"^(\d+)[.,]0+$", r"\1", text) for _, text in column("round", columns.round)]
    )
    return [
        Record(
            row[columns.name],
            {name: row[place] for name, place in columns.labels.items()},
            cost(row, next(numbers)) if is_timed(row) else None,
            row[columns.value] if _FAILURE.fullmatch(row[columns.value]) else None,
            rounds[i],
            days[i],
        )
        for i, (_, row) in enumerate(kept)
    ]


def read_sheet(data: bytes, file: str, choices: Choices) -> Sheet:
    text = text_of(data, file)
    if text.lstrip("\ufeff \t\r\n").startswith("{"):
        table, choices = pytest_benchmark.table_of(text, file, choices.value), Choices()
    else:
        expected = expected_header(choices)
        table = read_table(text, file, lambda header: is_header(header, choices), expected)
    columns = columns_of(table, choices)
    return Sheet(table, columns, _records(table, columns, choices.decimal))

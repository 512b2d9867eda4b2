"""Which column of a table is which, by its heading and by what the user chose."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.axes import FAMILIES, PLAIN, kind_of
from ..model.benchmark import SECONDS_IN
from ..model.errors import suggest
from ..model.text import listed
from .tables import Table

_SECONDS = {
    **SECONDS_IN,
    "seconds": 1.0,
    "sec": 1.0,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "\u03bcs": 1e-6,
}
_NAMES = (
    "benchmark",
    "name",
    "model",
    "test",
    "workload",
    "operation",
    "range",
)  # the likeliest first
_OF_PROFILERS = ("self cuda", "self cpu", "total time (ns)")  # the best first
_PLAIN_TIME = re.compile(r"(?:(?:time|duration)[ _]*[(\[]?)?(\w+)[)\]]?")
_LAST_WORD = re.compile(r"[ _(\[]([^\W_]+)[)\]]?$")
_RATE = re.compile(r"([^\W_]+)(?:[ _]per[ _]|/)s(?:ec(?:ond)?)?[)\]]?$")
_SOUNDS_LIKE_A_TIME = re.compile(r"time|latency|duration|elapsed")


@dataclass(frozen=True)
class Choices:
    """The options of `import`. None leaves it to the table."""

    name: str | None = None
    value: str | None = None
    axes: Sequence[str] | None = None
    unit: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class ColumnUnit:
    name: str = "s"
    higher: bool = False  # is more better?
    scale: float = 1.0

    def cost(self, number: float) -> float:
        return 1 / number if self.higher else number * self.scale


@dataclass(frozen=True)
class Columns:
    """Their places."""

    name: int
    value: int
    unit: ColumnUnit
    round: int | None
    date: int | None
    labels: dict[str, int]  # all the others, which may be axes


def is_a_rate(heading: str) -> bool:
    return bool(_RATE.search(heading.lower()) or re.search(r"(?i)throughput|\bfps\b", heading))


def unit_in(heading: str) -> ColumnUnit | None:
    lowered = heading.lower()
    if rate := _RATE.search(lowered):
        return ColumnUnit(f"{rate[1]}/s", higher=True)
    last = _LAST_WORD.search(lowered)
    word = last[1] if last else lowered
    return ColumnUnit(scale=_SECONDS[word]) if word in _SECONDS else None


def _values_among(header: Sequence[str], choices: Choices) -> list[int]:
    """A plain time, or else any time with a unit, or else a rate."""
    lowered = [heading.lower() for heading in header]
    if choices.value:
        return [i for i, heading in enumerate(lowered) if heading == choices.value.lower()]
    if own := next((name for name in _OF_PROFILERS if name in lowered), None):
        return [lowered.index(own)]
    ranks = {}
    for i, heading in enumerate(lowered):
        plain = _PLAIN_TIME.fullmatch(heading)
        if plain and plain[1] in _SECONDS and heading != "min":
            ranks[i] = 0
        elif (unit := unit_in(heading)) and not heading.endswith("min"):  # as a rule, the minimum
            ranks[i] = 1 + unit.higher
    return [i for i, rank in ranks.items() if rank == min(ranks.values())]


def _name_among(header: Sequence[str], choices: Choices) -> str | None:
    wanted = [choices.name.lower()] if choices.name else _NAMES
    return next((name for name in wanted if name in map(str.lower, header)), None)


def is_header(header: Sequence[str], choices: Choices) -> bool:
    return bool(_name_among(header, choices) and _values_among(header, choices))


def expected_header(choices: Choices) -> str:
    value = f'"{choices.value}"' if choices.value else 'a unit ("seconds", "ms" or "us")'
    return f'both "{choices.name or "benchmark"}" and {value} (--name and --value choose others)'


def axis_name(name: str) -> str:
    """Our own axes in any letter case. A variable's name keeps its case."""
    kind, dot, rest = name.partition(".")
    if dot and kind.lower() in FAMILIES:
        is_variable = kind_of(kind.lower()).named == "variable"
        return f"{kind.lower()}.{rest if is_variable else rest.lower()}"
    return name.lower() if name.lower() in PLAIN else name


def is_a_known_axis(name: str) -> bool:
    kind, dot, _ = name.partition(".")
    return kind in FAMILIES if dot else name in PLAIN


def chosen_axes(typed: Sequence[str], labels: Sequence[str], table: Table) -> list[str]:
    by_lowered = {label.lower(): label for label in labels}
    for name in (name for name in typed if name.lower() not in (*by_lowered, "none")):
        message = f'--axis "{name}" is no column that could be one; {suggest(name, labels)}'
        raise table.error(table.header_line, message)
    return [label for label in labels if label.lower() in map(str.lower, typed)]


def number_and_scale(text: str) -> tuple[str, float | None]:
    """Of a timing such as 1.200ms, whose own unit overrules its column's."""
    match = re.fullmatch(r"(.*\d)\s*([^\W\d_]+)", text)
    return (
        (match[1], _SECONDS[match[2].lower()])
        if match and match[2].lower() in _SECONDS
        else (text, None)
    )


def _unit_of(heading: str, table: Table, choices: Choices) -> ColumnUnit:
    place = table.header.index(heading)
    timings = [row[place] for _, row in table.rows if re.search(r"[1-9]", row[place])]
    if timings and all(number_and_scale(text)[1] for text in timings):
        return ColumnUnit()
    if choices.unit:
        return unit_in(choices.unit) or ColumnUnit(choices.unit)
    plain = _PLAIN_TIME.fullmatch(heading.lower())
    if unit := unit_in(plain[1] if plain and plain[1] in _SECONDS else heading):
        return unit
    if is_a_rate(heading) or _SOUNDS_LIKE_A_TIME.search(heading.lower()):
        return ColumnUnit("units", higher=is_a_rate(heading))  # a ratio needs only the direction
    message = f'"{heading}" has no unit; give one, such as --unit ms or --unit images/s'
    raise table.error(table.header_line, message)


def _is_an_index(table: Table, place: int) -> bool:
    """Such as pandas saves. An unnamed column may also be empty."""
    values = [row[place] for _, row in table.rows if row[place]]
    is_counting = place == 0 and all(map(str.isdigit, values)) and len(set(values)) == len(values)
    return is_counting or not values


def columns_of(table: Table, choices: Choices) -> Columns:
    header, line = table.header, table.header_line
    value, *others = _values_among(header, choices)
    if others:
        names = listed([f'"{header[i]}"' for i in (value, *others)])
        raise table.error(line, f"{names} could each be the timing; choose one with --value")
    name = _name_among(header, choices)
    places: dict[str, int] = {}
    for i, heading in enumerate(header):
        if not heading or re.fullmatch(r"Unnamed: \d+", heading):
            if not _is_an_index(table, i):
                raise table.error(line, f"column {i + 1} has values but no name; name it")
        elif i != value:
            has_a_role = heading.lower() in (name, "round", "date")
            key = heading.lower() if has_a_role else axis_name(heading)
            if key in places:
                first = header[places[key]]
                raise table.error(
                    line, f'"{first}" and "{heading}" are the same column twice; keep one'
                )
            places[key] = i
    if name not in places:
        raise table.error(line, "--name and --value are the same column; name two")
    if header[value].lower() in _OF_PROFILERS and not choices.axes:  # the others are figures too
        places = {key: i for key, i in places.items() if key in (name, "round", "date")}
    roles = places.pop(name), places.pop("round", None), places.pop("date", None)
    return Columns(roles[0], value, _unit_of(header[value], table, choices), *roles[1:], places)

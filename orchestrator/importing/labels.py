"""Which of a table's other columns are axes, which describe a benchmark, and which are neither."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ..model.errors import UsageError
from ..model.text import counted, listed
from .columns import is_a_rate
from .records import Record
from .spelling import are_counts

_A_TIMESTAMP = re.compile(r"(?i)time_?stamp|date_?time|unix_?time")
_A_REPEAT = re.compile(r"(?i)(seed|trial|run|rep(eat|etition|licate)?)([ _]?(id|idx|no|number))?")
_A_READING = re.compile(r"(?i)(?<![a-z])(mem|memory|vram|rss|[gt]?flops|speed_?up|mfu)(?![a-z])")
_NUMBER = re.compile(r"[-+\d.,'eE\s]*")
_HOW_TO_CHOOSE = "--axis names the axes."
_MOST_VALUES = 200  # of an axis whose cells have one timing each


@dataclass
class Labels:
    records: list[Record]
    axes: list[str]
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _values(self, column: str) -> set[str]:
        return {record.labels[column] for record in self.records}

    def _are_numbers(self, column: str) -> bool:
        return all(map(_NUMBER.fullmatch, self._values(column)))

    def _cell(self, columns: Sequence[str]) -> Callable[[Record], Hashable]:
        return lambda record: (record.day, *(record.labels[column] for column in columns))

    def _has_repeats(self, columns: Sequence[str]) -> bool:
        """In most rows, since two measured values can be equal by chance."""
        keys = [(r.benchmark, *(r.labels[column] for column in columns)) for r in self.records]
        counts = Counter(keys)
        return fmean(counts[key] > 1 for key in keys) >= 0.5

    def _compares(self, columns: Sequence[str]) -> bool:
        return len(set(map(self._cell(columns), self.records))) > 1

    def _is_nested(self, column: str, within: Sequence[str]) -> bool:
        """Whether its values keep to one cell each, as an id's or a measurement's do."""
        cells, cell = defaultdict(set), self._cell(within)
        for record in self.records:
            cells[record.benchmark, record.labels[column]].add(cell(record))
        return fmean(len(own) == 1 for own in cells.values()) >= 0.5

    def _set_aside(self, columns: Sequence[str]) -> None:
        self.ignored += columns
        self.axes = self._without(columns)

    def _without(self, columns: Sequence[str]) -> list[str]:
        return [axis for axis in self.axes if axis not in columns]

    def _set_aside_by_name(self, varying: Sequence[str]) -> None:
        numbers = list(filter(self._are_numbers, varying))
        rates = list(filter(is_a_rate, numbers))
        self._set_aside([c for c in varying if _A_TIMESTAMP.search(c) or c in rates])
        # One that alone tells rows apart may have been chosen, as a limit on memory is.
        readings = [c for c in numbers if c in self.axes and _A_READING.search(c)]
        cell = self._cell(self._without(readings))
        self._set_aside([c for c in readings if self._follows_from(c, cell)])

    def _take_as_rounds(self, varying: Sequence[str]) -> None:
        """Cells stay paired by it, since a seed may have a cost of its own."""
        named = [c for c in varying if _A_REPEAT.fullmatch(c) and self._are_numbers(c)]
        for column in (each for each in named if each in self.axes and len(self._values(each)) > 2):
            rest = self._without([column])
            if self._compares(rest) and not self._is_nested(column, rest):
                self.axes = rest
                self.records = [
                    replace(r, round=".".join(filter(None, (r.round, r.labels[column]))))
                    for r in self.records
                ]
                self.notes.append(f"{column} was taken to number the repeats. {_HOW_TO_CHOOSE}")

    def _follows_from(self, column: str, cell: Callable[[Record], Hashable]) -> bool:
        keys = {(record.benchmark, cell(record), record.labels[column]) for record in self.records}
        return len(keys) == len({key[:2] for key in keys})

    def _recover_repeats(self, sure: Sequence[str]) -> None:
        unique = [c for c in self.axes if c not in sure and not self._has_repeats([*sure, c])]
        rest = self._without(unique)
        if not (self._has_repeats(rest) and self._compares(rest)):
            return
        self._set_aside([column for column in unique if self._is_nested(column, rest)])

    def _traits(self, sure: Sequence[str]) -> list[str]:
        """With one timing a cell: the columns whose values belong to a benchmark."""
        traits, unshared = [], []
        for column in (c for c in self.axes if c not in sure and len(self._values(c)) > 1):
            own = defaultdict(set)
            for record in self.records:
                own[record.benchmark].add(record.labels[column])
            if fmean(len(values) > 1 for values in own.values()) < 0.5:
                traits.append(column)
            elif len(self._values(column)) >= 1.5 * max(map(len, own.values())):
                unshared.append(column)
        rest = self._without([*traits, *unshared])
        if not self._compares(rest):
            return []
        measured = [column for column in unshared if self._is_nested(column, rest)]
        self._set_aside(measured)
        return [*traits, *(column for column in unshared if column not in measured)]

    def _rename(self, columns_of: Callable[[Record], Sequence[str]]) -> None:
        def name(record: Record) -> str:
            own = ",".join(f"{column}={record.labels[column]}" for column in columns_of(record))
            return f"{record.benchmark}[{own}]" if own else record.benchmark

        self.records = [replace(record, benchmark=name(record)) for record in self.records]

    def _tell_rows_apart(self, traits: Sequence[str]) -> list[str]:
        """The fewest that give each row of a cell a name of its own."""

        def names(columns: Sequence[str]) -> int:
            cell = self._cell([*self.axes, *columns])
            return len({(r.benchmark, r.round, cell(r)) for r in self.records})

        telling: list[str] = []
        while names(telling) < names(traits):
            telling.append(max(traits, key=lambda c: (names([*telling, c]), -len(self._values(c)))))
        self._rename(lambda _: telling)
        return telling

    def _keep_unlike_rows_apart(self, settings: Sequence[str]) -> None:
        seen = defaultdict(set)
        for record in self.records:
            for column in (column for column in settings if record.labels[column]):
                seen[record.benchmark, column].add(record.labels[column])
        changed = Counter(column for (_, column), values in seen.items() if len(values) > 1)
        self._rename(lambda r: [c for c in settings if len(seen[r.benchmark, c]) > 1])
        self.notes += [
            f"{column} is not the same in every cell for {counted(count, 'benchmark')}. "
            "Rows that differ in it were not compared."
            for column, count in changed.items()
        ]

    def keep_only(self, axes: Sequence[str]) -> None:
        """Of the other columns, those that belong to a benchmark still keep its rows apart."""
        others = [column for column in self.axes if column not in axes]
        traits = [] if self._has_repeats(axes) else self._traits(axes)
        self.axes = self._without(others)
        self._take_as_traits(traits)

    def _take_as_traits(self, traits: Sequence[str]) -> None:
        self.axes = self._without(traits)
        telling = self._tell_rows_apart(traits)
        rest = [column for column in traits if column not in telling]
        settings = [c for c in rest if are_counts(self._values(c)) or not self._are_numbers(c)]
        self._keep_unlike_rows_apart(settings)
        self.ignored += [column for column in rest if column not in settings]

    def _check_one_timing_a_cell(self, sure: Sequence[str], file: str) -> None:
        for column in (axis for axis in self.axes if axis not in sure):
            rest = self._without([column])
            if (count := len(self._values(column))) > _MOST_VALUES:
                raise UsageError(
                    f'{file}: "{column}" has {count:,} values, and leaves each cell one timing. '
                    "Name the axes with --axis, or pass --axis none"
                )
            if count > 2 and self._compares(rest):
                self.notes.append(
                    f"{column} was taken for an axis. If it only numbers the repeats, name the "
                    "axes with --axis."
                )

    def sort_out(self, sure: Sequence[str], file: str) -> None:
        """The `sure` columns stay axes, whatever their values look like."""
        varying = [c for c in self.axes if c not in sure and len(self._values(c)) > 1]
        self._set_aside_by_name(varying)
        if not self._has_repeats(self.axes):
            self._recover_repeats(sure)
        if not self._has_repeats(self.axes):
            self._take_as_rounds(varying)
            self._recover_repeats(sure)
        if not self._has_repeats(self.axes):
            self._take_as_traits(self._traits(sure))
        if not self._has_repeats(self.axes):
            self._check_one_timing_a_cell(sure, file)
        if self.ignored:
            were, they = ("were", "they look") if self.ignored[1:] else ("was", "it looks")
            self.notes.append(
                f"{listed(self.ignored, most=8)} {were} set aside, since {they} measured or "
                f"recorded rather than chosen. {_HOW_TO_CHOOSE}"
            )

"""Timings taken elsewhere -> runs, one for each date."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timezone
from pathlib import PurePath

from ..model.axis_kinds import UNSET
from ..model.benchmark import Task
from ..model.cell import Cell
from ..model.errors import UsageError
from ..model.run import Header, Options, Process, Result, RoundEnd, Run
from ..model.text import listed
from ..store.runs import Results, new_run_id
from .columns import Choices, ColumnUnit, axis_name, chosen_axes, is_a_known_axis
from .labels import Labels
from .records import Record, Sheet, read_sheet
from .spelling import lookalikes, respelled

Key = tuple[str | None, ...]


@dataclass(frozen=True)
class TableFile:
    file: str
    data: bytes
    labels: Mapping[str, str] = field(default_factory=dict)  # axis values, for all of its rows


def _with_blanks_read(cells: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], Key]:
    """A blank that another axis accounts for doesn't apply there. Any other blank is a value."""
    distinct = list(dict.fromkeys(cells))
    columns = list(zip(*distinct, strict=True))

    def blank_means(axis: int) -> str | None:
        blank = [not value for value in columns[axis]]
        others = (column for i, column in enumerate(columns) if i != axis and all(column))
        explained = any(
            len(set(zip(column, blank, strict=True))) == len(set(column)) for column in others
        )
        return None if explained or all(blank) else UNSET

    meanings = [blank_means(axis) for axis in range(len(columns))]
    return {
        cell: tuple(v or meaning for v, meaning in zip(cell, meanings, strict=True))
        for cell in distinct
    }


def _processes(rows: Sequence[tuple[Key, Record]]) -> dict[tuple[Key, str], dict[str, Result]]:
    """By cell and round. Where the table has no rounds, each row is a process."""
    found: dict[tuple[Key, str], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    seen = Counter[object]()
    for cell, record in rows:
        seen[cell, record.benchmark] += 1
        if record.cost or record.failure:
            round_id = record.round or str(seen[cell, record.benchmark])
            found[cell, round_id][record.benchmark].append(record)
    failures = {(cell, r.benchmark): r.failure for cell, r in rows if r.failure}
    timed, first_round = {cell for cell, _ in found}, next(iter(found))[1]
    for cell in (cell for cell, _ in rows if cell not in timed):
        found[cell, first_round] = {}  # its benchmarks are missing, but it didn't fail

    def result(cell: Key, name: str, own: Sequence[Record]) -> Result:
        if failure := failures.get((cell, name)):  # as in a measured run, one is enough
            return Result("failed", f'the table says "{failure}"')
        return Result(samples=tuple(record.cost for record in own if record.cost))

    return {
        (cell, round_id): {name: result(cell, name, own) for name, own in results.items()}
        for (cell, round_id), results in found.items()
    }


def _run(rows: Sequence[tuple[Key, Record]], template: Header, unit: ColumnUnit) -> Run:
    notes = lookalikes(template.axes)
    cells = {
        key: Cell(axes, notes=tuple(notes[item] for item in axes.items() if item in notes))
        for key in dict.fromkeys(cell for cell, _ in rows)
        for axes in [dict(zip(template.axes, key, strict=True))]
    }
    ids = {key: cell.id for key, cell in cells.items()}
    processes = tuple(
        # Two hosts share no rounds.
        Process(ids[key], f"{template.id}-{cells[key].host}-{round_id}", cells[key].axes, results)
        for (key, round_id), results in _processes(rows).items()
    )
    hosts = {ids[key]: cell.host for key, cell in cells.items()}
    rounds = tuple(dict.fromkeys(RoundEnd(p.round, 0.0, host=hosts[p.cell]) for p in processes))
    names = dict.fromkeys(record.benchmark for _, record in rows)
    header = replace(
        template,
        options=replace(template.options, rounds=len(rounds)),
        cells=tuple(cells.values()),
        tasks=tuple(Task(name, {name: None}, unit=unit.name, higher=unit.higher) for name in names),
    )
    return Run(header, processes, rounds)


def _labels_of(sources: Sequence[TableFile], sheets: Sequence[Sheet]) -> list[dict[str, str]]:
    """Files that nothing else tells apart go by their names."""
    given = [{axis_name(a): value for a, value in source.labels.items()} for source in sources]
    for own, sheet in zip(given, sheets, strict=True):
        for axis in own.keys() & sheet.columns.labels.keys():
            message = f'"{axis}" is a column already; give --as another name'
            raise sheet.table.error(sheet.table.header_line, message)
    are_told_apart = any(given) or any(
        sheet.columns.date is not None or any(map(is_a_known_axis, sheet.columns.labels))
        for sheet in sheets
    )
    if are_told_apart or not sources[1:]:
        return given
    paths = [source.file for source in sources]
    names = [PurePath(path).name for path in paths]
    return [{"file": label} for label in (names if len({*names}) == len({*paths}) else paths)]


def _with_one_heading_a_column(sheets: Sequence[Sheet]) -> list[Sheet]:
    """Such as "Size" in one file and "size" in the next. The first spelling wins."""
    firsts: dict[str, str] = {}

    def respell(sheet: Sheet) -> Sheet:
        own = sheet.columns.labels
        names = {c: c if is_a_known_axis(c) else firsts.get(c.lower(), c) for c in own}
        if len(set(names.values())) < len(own):
            return sheet
        firsts.update({name.lower(): name for name in names.values()})
        records = [
            replace(r, labels={names[c]: value for c, value in r.labels.items()})
            for r in sheet.records
        ]
        labels = {names[column]: place for column, place in own.items()}
        return Sheet(sheet.table, replace(sheet.columns, labels=labels), records)

    return list(map(respell, sheets))


def _check_every_file_has(columns: Sequence[str], sheets: Sequence[Sheet]) -> None:
    """Or the column, such as one of remarks, would be blamed for all that parts the files."""
    for column in columns:
        filled = [s for s in sheets if any(r.labels.get(column) for r in s.records)]
        lacking = [sheet for sheet in sheets if column not in sheet.columns.labels]
        if filled and lacking:
            raise UsageError(
                f'{filled[0].table.file} has a column "{column}", and {lacking[0].table.file} '
                "has none. Add it there, or name the axes with --axis, or pass --axis none"
            )


def _joined(sources: Sequence[TableFile], sheets: Sequence[Sheet], choices: Choices) -> Labels:
    given, records = _labels_of(sources, sheets), list[Record]()
    earlier = Counter[object]()  # files with the same cells hold other processes of them
    for labels, sheet in zip(given, sheets, strict=True):
        own = [replace(r, labels={**labels, **r.labels}) for r in sheet.records]
        keys = [(r.benchmark, r.day, r.round, *sorted(r.labels.items())) for r in own]
        records += [
            replace(r, round=f"{r.round}.{earlier[key]}") if r.round and earlier[key] else r
            for r, key in zip(own, keys, strict=True)
        ]
        earlier.update(set(keys))
    sure = list(dict.fromkeys(axis for labels in given for axis in labels))
    columns = list(dict.fromkeys(c for sheet in sheets for c in sheet.columns.labels))
    found = Labels(respelled(records, [*sure, *columns]), list(dict.fromkeys([*sure, *columns])))
    if choices.axes is None:
        sure += filter(is_a_known_axis, columns)
        found.sort_out(sure, sources[0].file)
        _check_every_file_has([axis for axis in found.axes if axis not in sure], sheets)
    else:
        sure += chosen_axes(choices.axes, found.axes, sheets[0].table)
        found.keep_only(sure)
    return found


def _unit_of(sheets: Sequence[Sheet]) -> ColumnUnit:
    if other := next((sheet for sheet in sheets if sheet.unit != sheets[0].unit), None):
        raise UsageError(
            f"{sheets[0].table.file} is in {sheets[0].unit.name} and {other.table.file} in "
            f"{other.unit.name}; choose a column that both have with --value"
        )
    if len({sheet.columns.date is None for sheet in sheets}) > 1:
        raise UsageError("only some of these files have a date column; import them apart")
    return sheets[0].unit


def runs_from(
    sources: Sequence[TableFile], options: Options, now: datetime, choices: Choices
) -> list[Run]:
    """Oldest first. An axis's baseline is the first value in all of the tables."""
    sheets = [read_sheet(source.data, source.file, choices) for source in sources]
    unit, found = _unit_of(sheets), _joined(sources, _with_one_heading_a_column(sheets), choices)
    typed = [tuple(record.labels[axis] for axis in found.axes) for record in found.records]
    cells, by_day = (
        _with_blanks_read(typed),
        defaultdict[date | None, list[tuple[Key, Record]]](list),
    )
    for cell, record in zip(typed, found.records, strict=True):
        by_day[record.day].append((cells[cell], record))
    values = {
        axis: tuple(dict.fromkeys(v for cell in cells.values() if (v := cell[i])))
        for i, axis in enumerate(found.axes)
    }
    runs, stem = [], new_run_id(now)
    for day in sorted({r.day for r in found.records if r.cost or r.failure}, key=str):
        created = datetime.combine(day, time(), timezone.utc) if day else now
        header = Header(
            f"{stem}-{day}" if day else stem,
            "import",
            created.isoformat(timespec="seconds"),
            options,
            values,
            (),
            (),
            listed([source.file for source in sources]),
            notes=tuple(found.notes),
        )
        runs.append(_run(by_day[day], header, unit))
    return runs


def _timings_in(run: Run) -> object:
    own = (
        (p.axes, name, r.samples, r.status) for p in run.processes for name, r in p.results.items()
    )
    return sorted(map(repr, own))


def with_those_stored(runs: Sequence[Run], store: Results) -> tuple[list[Run], list[Run]]:
    """Each run, or the one that an earlier import of a growing table made of it; and the new."""
    dates, earlier = {run.header.created for run in runs}, defaultdict[str, list[Run]](list)
    for folder in store.oldest_first():
        if (header := folder.read_header()).kind == "import" and header.created in dates:
            earlier[header.created].append(folder.read())
    found = [
        next((e for e in earlier[run.header.created] if _timings_in(e) == _timings_in(run)), run)
        if run.header.created.endswith("T00:00:00+00:00")
        else run
        for run in runs
    ]
    return found, [run for run, own in zip(runs, found, strict=True) if own is run]

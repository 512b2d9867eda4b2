"""The pivot table: benchmarks down, one axis across, and the change beside each value."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from ..model.errors import UsageError, suggest
from ..model.findings import Analysis, Comparison, Finding
from ..model.run import Run
from ..model.text import listed
from .cells import CellSummary, Measured
from .notes import varying_axes
from .wording import direction, percent, quantity, settings

BENCHMARK = "benchmark"
_MOST_COLUMNS = 4
_LEGEND = {"~": "~ the same, within the threshold", "?": "? unclear; <N% bounds the change"}

Values = Mapping[str, str | None]


@dataclass(frozen=True)
class Pivot:
    header: list[str]
    rows: list[list[str]]
    figures: list[bool]  # which columns hold them
    footnotes: list[str]


@dataclass(frozen=True)
class _Entry:
    """The cells behind one place in the table."""

    values: Values
    measured: list[Measured]
    cells: frozenset[str]

    @property
    def cost(self) -> float | None:
        known = [m.seconds for m in self.measured if m.seconds]
        return geometric_mean(known) if known else None


def _outcome(cell: CellSummary, benchmark: str) -> Measured | None:
    return cell.benchmarks.get(benchmark) or (
        None if cell.status == "ok" else Measured(cell.status)
    )


def _split(
    cells: Sequence[CellSummary], axes: Sequence[str]
) -> dict[tuple[str | None, ...], list[CellSummary]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(cell.cell.axes[axis] for axis in axes)].append(cell)
    return groups


class _Builder:
    def __init__(self, run: Run, analysis: Analysis, cells: Sequence[CellSummary]) -> None:
        self._run, self._cells = run, [c for c in cells if c.status != "skipped"] or list(cells)
        self.varying = varying_axes(self._cells)
        self._tasks = {name: task for task in run.header.tasks for name in task.reports}
        self._findings: dict[str, list[Finding]] = defaultdict(list)
        self._comparisons: dict[str, list[Comparison]] = defaultdict(list)
        for finding in (f for f in analysis.findings if f.metric == "time"):
            self._findings[finding.benchmark].append(finding)
        for comparison in (c for c in analysis.comparisons if c.metric == "time"):
            self._comparisons[comparison.benchmark].append(comparison)
        leading = [
            *(f.old for f in analysis.findings),
            *(c.old for c in analysis.comparisons),
            self.varying[:1],
        ]
        self.default_columns = [axis for axis in leading[0] if axis in self.varying]
        self.averaged: dict[str, None] = {}
        self.names = sorted(self._tasks, key=self._rank)

    def _rank(self, name: str) -> tuple[bool, float]:
        sizes = [math.log(finding.ratio) for finding in self._findings[name]]
        return not sizes or max(sizes) < 0, -max(map(abs, sizes), default=0)

    def _figure(self, name: str, entry: _Entry, scale_of: float) -> str:
        if entry.cost is None:
            return next((m.status for m in entry.measured if m.status != "ok"), "-")
        spreads = [m.spread for m in entry.measured if m.spread is not None]
        spread = f" ± {median(spreads) * 100:2.0f}%" if spreads else ""
        return quantity(entry.cost, self._tasks[name], scale_of) + spread

    def _change(self, name: str, old: _Entry, new: _Entry, where: Values) -> str:
        if old.cost is None or new.cost is None:
            return ""
        ratio, here = new.cost / old.cost, {**where, **new.values}
        large = abs(math.log(ratio)) > math.log1p(self._run.header.options.threshold)
        changed = {
            a
            for a, v in new.values.items()
            if None not in (v, old.values[a]) and v != old.values[a]
        }
        for finding in self._findings[name]:
            same_step = all(old.values.get(axis, ...) == was for axis, was in finding.old.items())
            exact = same_step and changed <= finding.old.keys() and len(set(finding.ratios)) == 1
            if exact and all(here.get(axis) == value for axis, value in finding.cause.items()):
                return direction(finding.ratio)
        touched = [
            c
            for c in self._comparisons[name]
            if changed & c.new.keys() and all(new.values.get(a, v) == v for a, v in c.new.items())
        ]
        if self._run.header.kind == "nightly":
            touched = [comparison for comparison in touched if comparison.ends[1] in new.cells]
        states = {comparison.state for comparison in touched}
        if "changed" in states:
            return direction(ratio) if large else "~"
        if states and "unclear" not in states:
            return "inert" if states == {"inert"} else "~"
        bounds = [c.ruled_out for c in touched if c.state == "unclear"]
        bound = max(filter(None, bounds)) if bounds and all(bounds) else None
        if bound and abs(math.log(ratio)) < math.log1p(bound) / 2:
            return f"? <{percent(bound)}"
        return f"? {direction(ratio)}" if large or not bound else f"? <{percent(bound)}"

    def entries(
        self, name: str, cells: Sequence[CellSummary], columns: Sequence[Values]
    ) -> list[_Entry]:
        groups = _split(cells, list(columns[0]))
        found = []
        for values in columns:
            members = groups.get(tuple(values.values()), [])
            if len(measured := [cell for cell in members if name in cell.benchmarks]) > 1:
                self.averaged.update(dict.fromkeys(varying_axes(measured)))
            outcomes = [m for cell in members if (m := _outcome(cell, name))]
            found.append(_Entry(values, outcomes, frozenset(m.cell.id for m in members)))
        return found

    def values_of(self, axes: Sequence[str]) -> list[Values]:
        order = self._run.header.axes

        def rank(key: tuple[str | None, ...]) -> list[int]:
            return [
                order[a].index(v) if v is not None else -1 for a, v in zip(axes, key, strict=True)
            ]

        return [
            dict(zip(axes, key, strict=True)) for key in sorted(_split(self._cells, axes), key=rank)
        ]

    def lines(
        self, name: str, down: Sequence[str] | None, across: Sequence[str]
    ) -> Iterator[tuple[Values, list[str]]]:
        """Each row's own axis values, then a figure and a change for each column."""
        if down is None:  # only what this benchmark's findings tell apart
            involved = {
                axis for finding in self._findings[name] for axis in (*finding.cause, *finding.old)
            }
            down = [axis for axis in self.varying if axis in involved and axis not in across]
        columns = self.values_of(across)
        for where in self.values_of(down):
            cells = [
                c
                for c in self._cells
                if all(v is None or c.cell.axes[a] in (v, None) for a, v in where.items())
            ]
            if None in where.values():
                cells = [c for c in cells if all(c.cell.axes[a] == v for a, v in where.items())]
            entries = self.entries(name, cells, columns)
            scale = min((entry.cost for entry in entries if entry.cost), default=1.0)
            texts = []
            for entry in entries:
                change = "" if entry is entries[0] else self._change(name, entries[0], entry, where)
                texts += [self._figure(name, entry, scale), change]
            yield where, texts


def _label(values: Values) -> str:
    return " ".join(settings(values))


def _checked(axes: Sequence[str], run: Run, option: str) -> list[str]:
    names = [name.strip() for text in axes for name in text.split(",") if name.strip()]
    for name in names:
        if name not in (known := [*run.header.axes, BENCHMARK]):
            raise UsageError(
                f'{option}: "{name}" is not an axis of this run; {suggest(name, known)}'
            )
    return list(dict.fromkeys(names))


def _benchmarks_across(builder: _Builder, down: list[str]) -> tuple[list[str], list[list[str]]]:
    by_name = [list(builder.lines(name, down, [])) for name in builder.names]
    rows = [
        [_label(line[0][0]), *(texts[0] for _, texts in line)]
        for line in zip(*by_name, strict=True)
    ]
    return ["", *builder.names], rows


def _values_across(
    builder: _Builder, down: list[str] | None, across: list[str], stacked: bool
) -> tuple[list[str], list[list[str]]]:
    labels = [_label(values) or "time" for values in builder.values_of(across)]
    rows = []
    for name in builder.names:
        for where, texts in builder.lines(name, down, across):
            if stacked:
                rows += [
                    [name, f"{_label(where)} {label}".strip(), *texts[2 * i : 2 * i + 2]]
                    for i, label in enumerate(labels)
                ]
            else:
                rows.append([name, _label(where), *texts])
    headings = (
        ["time", "change"] if stacked else [text for label in labels for text in (label, "change")]
    )
    return ["", "", *headings], rows


def make_pivot(
    run: Run,
    analysis: Analysis,
    cells: Sequence[CellSummary],
    rows: Sequence[str] = (),
    cols: Sequence[str] = (),
) -> Pivot:
    down, across = _checked(rows, run, "--rows"), _checked(cols, run, "--cols")
    if both := set(down) & set(across):
        raise UsageError(f"{min(both)} is in both --rows and --cols; keep it in one")
    if BENCHMARK in across and len(across) > 1:
        raise UsageError("--cols takes either axes or benchmark, not both; move the axes to --rows")
    builder, axes_down = (
        _Builder(run, analysis, cells),
        [axis for axis in down if axis != BENCHMARK],
    )
    if across == [BENCHMARK]:
        header, body = _benchmarks_across(builder, axes_down or builder.varying)
    else:
        free = [axis for axis in builder.varying if axis not in down]
        chosen = across or [axis for axis in builder.default_columns if axis in free] or free[:1]
        stacked = not across and len(builder.values_of(chosen)) > _MOST_COLUMNS
        header, body = _values_across(builder, axes_down if down else None, chosen, stacked)
    used = [i for i in range(len(header)) if any(row[i] for row in body)]
    marks = {row[i][:1] for row in body for i in used if header[i] == "change"}
    footnotes = ["; ".join(text for mark, text in _LEGEND.items() if mark in marks)]
    if builder.averaged:
        footnotes.append(
            f"Rows that don't name them average over {listed(list(builder.averaged), most=20)}."
        )
    return Pivot(
        [header[i] for i in used],
        [[row[i] for i in used] for row in body],
        [header[i] not in ("", "change") for i in used],
        list(filter(None, footnotes)),
    )

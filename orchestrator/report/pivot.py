"""The pivot table: benchmarks down, one axis across, and the change beside each value."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from ..analysis.cells import CellSummary, Measured
from ..analysis.ranking import shown_seconds
from ..model.errors import UsageError, suggest
from ..model.findings import Analysis, Pair
from ..model.run import Run
from ..model.text import listed
from .averaging import axes_kept_apart, matched_cells
from .notes import varying_axes
from .wording import bound_text, direction, settings, with_unit

BENCHMARK = "benchmark"
_MOST_COLUMNS = 4
_LEGEND = {
    "~": "~ means the same, within the threshold.",
    "?": "? means too noisy to tell, and <N% is how large the change could be.",
}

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

    measured: list[Measured]
    seconds: dict[str, float]  # by cell

    @property
    def cost(self) -> float | None:
        return geometric_mean(self.seconds.values()) if self.seconds else None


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


def _change_text(ratio: float, pairs: Sequence[Pair], threshold: float) -> str:
    """`ratio` is that of the two figures shown, and `pairs` lead from the one to the other."""
    states, large = {pair.state for pair in pairs}, abs(math.log(ratio)) > math.log1p(threshold)
    if states & {"slower", "faster"}:
        return direction(ratio)
    if states == {"inert"}:
        return "inert"
    if states and "unclear" not in states and not large:
        return "~"
    bounds = [pair.ruled_out for pair in pairs if pair.state == "unclear"]
    bound = max(filter(None, bounds)) if bounds and all(bounds) else None
    if bound and (not large or abs(math.log(ratio)) < math.log1p(bound) / 2):
        return f"? <{text}" if (text := bound_text(bound)) else "?"
    return f"? {direction(ratio)}"


def ranked_benchmarks(names: Sequence[str], analysis: Analysis) -> list[str]:
    """Slowdowns first. Where nothing could be tested, they go by their ratios."""
    sizes, untested = defaultdict(list), defaultdict(list)
    for finding in (f for f in analysis.findings if f.metric == "time"):
        sizes[finding.benchmark].append(math.log(finding.ratio or 1))
    if all(c.why == "rounds" for c in analysis.comparisons):
        for c in analysis.comparisons:
            untested[c.benchmark].append(c.ratio)

    def rank(name: str) -> tuple[bool, float, float]:
        own = sizes[name]
        largest = max(map(abs, own), default=0)
        return not own or max(own) < 0, -largest, -max(untested[name], default=0)

    return sorted(names, key=rank)


class _Builder:
    def __init__(self, run: Run, analysis: Analysis, cells: Sequence[CellSummary]) -> None:
        self._run, self._analysis = run, analysis
        self._cells = [c for c in cells if c.status != "skipped"] or list(cells)
        self.varying = varying_axes(self._cells)
        self._tasks = {name: task for task in run.header.tasks for name in task.reports}
        self._pairs_to: dict[tuple[str, str], list[Pair]] = defaultdict(list)
        for comparison in (c for c in analysis.comparisons if c.metric == "time"):
            for pair in comparison.pairs:
                self._pairs_to[comparison.benchmark, pair.new].append(pair)
        leading = [
            *(f.old for f in analysis.findings),
            *(c.old for c in analysis.comparisons),
            self.varying[:1],
        ]
        self.default_columns = [axis for axis in leading[0] if axis in self.varying]
        self.averaged: dict[str, None] = {}
        self.left_out: dict[str, None] = {}  # benchmarks with cells that no average could match
        self.names = ranked_benchmarks(list(self._tasks), analysis)

    def _figure(self, name: str, entry: _Entry, scale_of: float) -> str:
        if entry.cost is None:
            return next((m.status for m in entry.measured if m.status != "ok"), "-")
        spreads = [m.spread for m in entry.measured if m.spread is not None]
        spread = f" ± {median(spreads) * 100:2.0f}%" if spreads else ""
        return with_unit(entry.cost, self._tasks[name], scale_of) + spread

    def _pairs_between(self, name: str, old: _Entry, new: _Entry, row: set[str]) -> list[Pair]:
        """Direct ones where there are any, and otherwise those on the way through the row."""
        into = [pair for cell in new.seconds for pair in self._pairs_to[name, cell]]
        if direct := [pair for pair in into if pair.old in old.seconds]:
            return direct
        found: list[Pair] = []
        reached = set(new.seconds)
        while steps := [pair for pair in into if pair.old in row]:
            found += steps
            earlier = {pair.old for pair in steps} - reached
            reached |= earlier
            into = [pair for cell in earlier for pair in self._pairs_to[name, cell]]
        return found if reached & old.seconds.keys() else []

    def _change(self, name: str, old: _Entry, new: _Entry, row: set[str]) -> str:
        if old.cost is None or new.cost is None:
            return ""
        pairs = self._pairs_between(name, old, new, row)
        if not pairs and self._run.header.kind == "nightly":  # one reference beside the other
            return ""
        return _change_text(new.cost / old.cost, pairs, self._run.header.options.threshold)

    def _seconds(self, name: str) -> dict[str, float]:
        return {c.cell.id: s for c in self._cells if (s := shown_seconds(self._analysis, c, name))}

    def _matched(self, name: str, shown: Sequence[str]) -> set[str] | None:
        timed = self._seconds(name)
        measured = {c.cell.id: c.cell.axes for c in self._cells if c.cell.id in timed}
        return matched_cells(measured, shown, [a for a in self.varying if a not in shown])

    def axes_down(self, name: str, asked: Sequence[str], across: Sequence[str]) -> list[str]:
        """Those asked for, and any that this benchmark's times must not be averaged over."""
        apart = axes_kept_apart(self._analysis, self._cells, self.varying, name)
        if self._matched(name, list({*asked, *apart, *across})) is None:
            apart = self.varying
        return [*asked, *(axis for axis in apart if axis not in (*asked, *across))]

    def _entry(self, name: str, cells: Sequence[CellSummary], seconds: dict[str, float]) -> _Entry:
        if len(averaged := [cell for cell in cells if cell.cell.id in seconds]) > 1:
            self.averaged.update(dict.fromkeys(varying_axes(averaged)))
        outcomes = [m for cell in averaged or cells if (m := _outcome(cell, name))]
        return _Entry(outcomes, {cell.cell.id: seconds[cell.cell.id] for cell in averaged})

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
        self, name: str, down: Sequence[str], across: Sequence[str]
    ) -> Iterator[tuple[Values, list[str]]]:
        """Each row's own axis values, then a figure and a change for each column."""
        seconds, matched = self._seconds(name), self._matched(name, [*down, *across]) or set()
        if len(matched) < len(seconds):
            self.left_out[name] = None
            seconds = {cell: seconds[cell] for cell in matched}
        columns, by_row = self.values_of(across), _split(self._cells, down)
        # Where an axis doesn't apply, as build flags to a wheel, the cell fits any value of it.
        partial = {key: cells for key, cells in by_row.items() if None in key}
        for where in self.values_of(down):
            key = tuple(where.values())
            own = _split(by_row[key], across)
            fitting = (
                k for k in partial if all(v in (None, w) for v, w in zip(k, key, strict=True))
            )
            for other in fitting:
                own = {**_split(partial[other], across), **own}
            entries = [self._entry(name, own.get(tuple(c.values()), []), seconds) for c in columns]
            scale = min((entry.cost for entry in entries if entry.cost), default=1.0)
            row, texts = {cell for entry in entries for cell in entry.seconds}, []
            first = next((entry for entry in entries if entry.cost), entries[0])
            for entry in entries:
                change = "" if entry is first else self._change(name, first, entry, row)
                texts += [self._figure(name, entry, scale), change]
            yield where, texts


def _label(values: Values) -> str:
    return " ".join(settings(values))


def split_axes(typed: Sequence[str], run: Run) -> list[str]:
    """At commas, unless they are part of an axis's name."""
    parts = ([text] if text in run.header.axes else text.split(",") for text in typed)
    return [name.strip() for names in parts for name in names if name.strip()]


def _checked(axes: Sequence[str], run: Run, option: str) -> list[str]:
    names = split_axes(axes, run)
    for name in names:
        if name not in (known := [*run.header.axes, BENCHMARK]):
            raise UsageError(
                f'{option}: "{name}" is not an axis of this run; {suggest(name, known)}'
            )
    return list(dict.fromkeys(names))


def _benchmarks_across(builder: _Builder, down: list[str]) -> tuple[list[str], list[list[str]]]:
    needed = {axis for name in builder.names for axis in builder.axes_down(name, down, [])}
    down = [*down, *(axis for axis in builder.varying if axis in needed and axis not in down)]
    if any(builder.axes_down(name, down, []) != down for name in builder.names):
        down = list(dict.fromkeys([*down, *builder.varying]))
    by_name = [list(builder.lines(name, down, [])) for name in builder.names]
    rows = [
        [_label(line[0][0]), *(texts[0] for _, texts in line)]
        for line in zip(*by_name, strict=True)
    ]
    return ["", *builder.names], rows


def _values_across(
    builder: _Builder, down: list[str], across: list[str], stacked: bool
) -> tuple[list[str], list[list[str]]]:
    labels = [_label(values) or "time" for values in builder.values_of(across)]
    rows = []
    for name in builder.names:
        for where, texts in builder.lines(name, builder.axes_down(name, down, across), across):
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
        header, body = _values_across(builder, axes_down, chosen, stacked)
    used = [i for i in range(len(header)) if any(row[i] for row in body)]
    marks = {row[i][:1] for row in body for i in used if header[i] == "change"}
    footnotes = [" ".join(text for mark, text in _LEGEND.items() if mark in marks)]
    if builder.averaged:
        footnotes.append(
            "Each row is the average over any of these axes that it doesn't name: "
            f"{listed(list(builder.averaged), most=20)}."
        )
    if builder.left_out:
        footnotes.append(
            f"The averages of {listed(list(builder.left_out))} leave out the cells that lack a "
            "counterpart in another row or column."
        )
    return Pivot(
        [header[i] for i in used],
        [[row[i] for i in used] for row in body],
        [header[i] not in ("", "change") for i in used],
        list(filter(None, footnotes)),
    )

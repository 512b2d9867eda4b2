"""The cells that a search asks for, built when they are first needed, within its disk limit."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..build.builder import BuildOptions, BuildTarget
from ..build.cells import attached, build_targets, builder_for
from ..hosts.machine import Machine
from ..hosts.shipping import ship_images
from ..model.axes import left_out_value
from ..model.cell import Cell, Environment, Request
from ..model.progress import Progress
from ..model.run import Run
from ..plan.planning import Plan, assessed
from ..spec.expand import AxisValues, cell_for, is_excluded
from ..spec.expected import default_python

DEFAULT_DISK_LIMIT = 50e9


class DiskLimit:
    """It drops only environments that the search made itself."""

    def __init__(self, machine: Machine, run: str, limit: float | None, progress: Progress) -> None:
        self._machine, self._run, self._progress = machine, run, progress
        self._limit = DEFAULT_DISK_LIMIT if limit is None else limit
        # Runtime, name and size, the least recently needed first. It outlives a kill.
        self._made: list[list[str]] = machine.cache.recall("made", run) or []

    def add(self, environments: Iterable[Environment | None]) -> None:
        for new in filter(None, environments):
            size = self._machine.runtimes[new.runtime].size(new)
            self._made = [made for made in self._made if made[1] != new.name]
            self._made.append([new.runtime, new.name, str(size)])
            self._machine.cache.remember("made", self._run, self._made)

    def _is_over(self) -> bool:
        sizes = [int(size) for *_, size in self._made]
        free = shutil.disk_usage(self._machine.cache.folder()).free
        return sum(sizes) > self._limit or free < 2 * max(sizes)

    def keep_to_it(self, needed: Iterable[Environment | None] = ()) -> None:
        names = {environment.name for environment in needed if environment}
        self._made.sort(key=lambda made: made[1] in names)
        while self._made and self._made[0][1] not in names and self._is_over():
            runtime, name, _ = self._made.pop(0)
            self._machine.runtimes[runtime].remove(Environment(runtime, name, ""))
            self._machine.cache.remember("made", self._run, self._made)
            self._progress.say(f"dropped  {name}, to stay within the disk limit")


class SearchCells:
    def __init__(
        self, run: Run, plan: Plan, machine: Machine, disk: DiskLimit, progress: Progress
    ) -> None:
        self.plan, self._machine, self._disk, self._progress = plan, machine, disk, progress
        self.ends: list[AxisValues] = []
        self._implies: Callable[[AxisValues], AxisValues] = dict
        self._environments = {c.request: c.environment for c in run.header.cells if c.environment}
        self._to_be_clean: set[Request] = set()
        # A search that ended is resumed to mend it, so what failed gets another try.
        has_ended = bool(run.answer and run.answer.has_ended)
        self._failed = {c.id: c for c in run.header.cells if c.status == "failed" and not has_ended}

    def set_ends(
        self, ends: Sequence[AxisValues], implies: Callable[[AxisValues], AxisValues] = dict
    ) -> None:
        """No exclusion stops an end. `implies` gives the values that a cell has without saying."""
        self.ends, self._implies = list(ends), implies
        requests = [cell_for(end, (), self.plan.runtime).request for end in ends]
        names_torch = any("torch" in axes for axes in (self.plan.axes, *ends))
        running = self.plan.project.python
        python = default_python([r for r in requests if r], running, (), names_torch)
        self.plan = replace(self.plan, project=replace(self.plan.project, python=python))

    def forbid_compiling(self) -> None:
        """Of the packages that a cell swaps, since that can take hours."""
        self.plan = replace(self.plan, project=replace(self.plan.project, wheels_only=True))

    def adopt(self, values: AxisValues, environment: Environment | None) -> None:
        """Use an environment that another run built, for as long as it exists."""
        if environment:
            self._environments[self.cell(values).request] = environment

    def cell(self, values: AxisValues) -> Cell:
        """As far as it is known, with nothing built."""
        plan = self.plan
        added = [a for a in sorted(values) if a == "torch" or values[a] != left_out_value(a)]
        cell = cell_for(values, list(dict.fromkeys([*plan.axes, *added])), plan.runtime)
        if values not in self.ends and is_excluded(values, plan.matrix):
            return replace(cell, status="skipped", reason="the matrix excludes it")
        if failed := self._failed.get(cell.id):
            return replace(failed, axes=cell.axes, implied=())
        return assessed([cell], plan.project, plan.matrix)[0]

    def is_built(self, values: AxisValues) -> bool:
        return self.cell(values).request in self._environments

    def side_by_side(self, cells: Iterable[Cell]) -> tuple[Cell, ...]:
        """With the ends first, and each with all the axes that any of them names."""
        places = {self.cell(end).id: place for place, end in enumerate(self.ends)}
        ordered = sorted(cells, key=lambda cell: places.get(cell.id, len(places)))
        owns = [{a: v for a, v in c.axes.items() if a not in c.implied} for c in ordered]
        named = (*owns, *map(self._implies, self.ends))
        axes = list(dict.fromkeys(axis for own in named for axis in own))

        def completed(cell: Cell, own: dict[str, str | None]) -> Cell:
            values = {axis: value for axis, value in own.items() if value is not None}
            implied = [axis for axis in axes if axis not in own]
            every = {
                **cell_for(values, axes, self.plan.runtime).axes,
                **self._implies(values),
                **own,
            }
            return replace(cell, axes={a: every[a] for a in axes}, implied=tuple(implied))

        return tuple(map(completed, ordered, owns))

    def want_clean(self, values: AxisValues) -> bool:
        """From now on, this cell's torch comes from an empty tree. False if nothing changes."""
        request = self.cell(values).request
        if not request or not request.compiles_torch or request in self._to_be_clean:
            return False
        self._to_be_clean.add(request)
        self._environments.pop(request, None)
        return True

    def _with_its_environment(self, cell: Cell) -> Cell:
        environment = self._environments.get(cell.request) if cell.status == "planned" else None
        is_there = environment and self._machine.runtimes[environment.runtime].has(environment)
        return replace(cell, environment=environment) if is_there else cell

    def _targets_for(self, cell: Cell) -> list[BuildTarget]:
        """It is known by how it differs from the end on its base, and an end from the other."""
        ends = {end.id: end for end in map(self.cell, self.ends)}
        by_base = sorted(
            ends.values(),
            key=lambda e: any(e.axes.get(a) != cell.axes.get(a) for a in ("python", "base")),
        )
        beside = {**(ends if cell.id in ends else {e.id: e for e in by_base[:1]}), cell.id: cell}
        shown = self.side_by_side(beside.values())
        own = [each for each in shown if each.id == cell.id]
        return build_targets(replace(self.plan, cells=own, axes=axis_values(shown)))

    def _build(self, cells: Sequence[Cell], seconds: float | None) -> None:
        """Side by side, unless one compiles, and so needs every core."""
        targets = {t.request: t for cell in cells for t in self._targets_for(cell)}
        options = BuildOptions(
            jobs=1 if any(request.compiles for request in targets) else len(targets),
            clean=bool(targets.keys() & self._to_be_clean),
            seconds=seconds,
        )
        builder = builder_for(self.plan, self._machine, options, self._progress)
        built = builder.build(list(targets.values()))
        self._disk.add(each.environment for each in built.values() if each.made)
        for cell in attached(cells, built):
            if cell.environment:
                self._environments[cell.request] = cell.environment
            else:
                self._failed[cell.id] = cell

    def build(self, values: Sequence[AxisValues], seconds: float | None = None) -> list[Cell]:
        """Each with its environment on its host, or why it has none. May raise TimeoutError."""
        cells = [self._with_its_environment(self.cell(each)) for each in values]
        if missing := [c for c in cells if c.status == "planned" and not c.environment]:
            needed = map(self.cell, values if values[1:] else self.ends)
            self._disk.keep_to_it(self._environments.get(cell.request) for cell in needed)
            self._build(missing, seconds)
            cells = [self._with_its_environment(self.cell(each)) for each in values]
        return ship_images(cells, self.plan.matrix, self._machine, self._progress)


def axis_values(cells: Sequence[Cell]) -> dict[str, tuple[str, ...]]:
    """Of cells that are side by side. Those of the first come first, as baselines."""
    return {
        axis: tuple(dict.fromkeys(value for c in cells if (value := c.axes[axis]) is not None))
        for axis in (cells[0].axes if cells else ())
    }

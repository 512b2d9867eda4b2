"""Built cells -> a stored run, new or resumed."""

import secrets
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from ..analysis.stopping import advise
from ..measure.jobs import Files, job_for, place
from ..measure.lane import Launcher, run_lanes
from ..measure.schedule import Schedule
from ..model.cell import Cell
from ..model.device import Device
from ..model.errors import UsageError
from ..model.progress import Progress
from ..model.run import Header, Options, Run
from ..model.text import listed
from ..runtimes import host
from ..runtimes.protocol import Sandbox
from ..runtimes.worker import pack
from ..store.runs import Results, RunFolder, new_run_id
from .devices import choose_devices
from .planning import Machine, Plan, Selection


@dataclass(frozen=True)
class Wishes:
    """Measuring options from the command line. None leaves the choice to the matrix or the run."""

    rounds: int | None = None
    max_rounds: int | None = None
    budget: float | None = None
    threshold: float | None = None
    seed: int | None = None
    pin: bool | None = None
    overlap: bool | None = None
    spread: int | None = None

    def over(self, options: Options) -> Options:
        return replace(
            options, **{name: value for name, value in vars(self).items() if value is not None}
        )


def options_for(plan: Plan, selection: Selection, wishes: Wishes) -> Options:
    matrix = plan.matrix
    return wishes.over(
        Options(
            threshold=matrix.threshold,
            check=matrix.check,
            seed=secrets.randbelow(1 << 31),
            pin=matrix.pin,
            device=plan.device,
            runtime=plan.runtime,
            benchmark=tuple(selection.benchmark),
            only=tuple(selection.only),
        )
    )


def devices_for(plan: Plan, options: Options, machine: Machine) -> list[Device]:
    each = max(task.gpus for task in plan.benchmarks.tasks)
    return choose_devices(
        options.device, machine.gpus if options.device != "cpu" else (), each, options.spread
    )


def new_run(
    plan: Plan, cells: list[Cell], options: Options, source: Path, kind: str = "bench"
) -> Run:
    now = datetime.now(timezone.utc)
    created = now.isoformat(timespec="seconds")
    return Run(
        Header(
            new_run_id(now),
            kind,
            created,
            options,
            plan.axes,
            tuple(cells),
            plan.benchmarks.tasks,
            str(source.resolve()),
        )
    )


def latest_measured(selection: Selection) -> Run:
    """The latest run of this matrix, in a store that may hold those of others."""
    measured = [
        (f, h)
        for f in Results(selection.results_folder).oldest_first()
        if (h := f.read_header()).kind == "bench"
    ]
    own = [
        folder
        for folder, header in measured
        if Path(str(header.source)).name == selection.file.name
    ]
    if not own:
        raise UsageError(
            f"{selection.results_folder} holds no run of {selection.file}; leave out --resume"
        )
    return own[-1].read()


def selection_of(run: Run, selection: Selection) -> Selection:
    options = run.header.options
    if selection.only or selection.benchmark or selection.device or selection.runtime:
        raise UsageError(
            "--resume keeps the run's cells, benchmarks and device; leave those options out"
        )
    return replace(
        selection,
        only=options.only,
        benchmark=options.benchmark,
        device=options.device,
        runtime=options.runtime,
    )


def resumed(run: Run, plan: Plan, cells: list[Cell], wishes: Wishes) -> Run:
    """A cell that has samples keeps its environment, even where a later build pinned another."""
    header = run.header
    before, now = (
        {task.name: task.digest for task in tasks}
        for tasks in (header.tasks, plan.benchmarks.tasks)
    )
    changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    if changed or [cell.id for cell in cells] != [cell.id for cell in header.cells]:
        what = listed(changed) if changed else "the matrix's cells"
        raise UsageError(
            f"{what} changed since run {header.id}, so it can't go on; leave out --resume"
        )
    sampled = {process.cell for process in run.counted_processes()}
    kept = [
        replace(new, status="planned", reason=None, environment=old.environment)
        if old.id in sampled
        else new
        for old, new in zip(header.cells, cells, strict=True)
    ]
    options = wishes.over(header.options)
    return replace(
        run, header=replace(header, cells=tuple(kept), tasks=plan.benchmarks.tasks, options=options)
    )


def measure(run: Run, plan: Plan, folder: RunFolder, machine: Machine, progress: Progress) -> Run:
    header, benchmarks = run.header, plan.benchmarks
    devices = devices_for(plan, header.options, machine)
    placement = place(header.tasks, header.cells, header.options, host.cores())
    archive = pack({f"files/{name}": path for name, path in benchmarks.files.items()})
    files = Files(archive if benchmarks.files else None, benchmarks.folder, benchmarks.import_paths)

    def open_sandbox(cell: Cell, device: Device) -> Sandbox:
        assert cell.environment
        return machine.runtimes[cell.environment.runtime].open(cell.environment, device, plan.data)

    launcher = Launcher(
        open=open_sandbox,
        job=lambda cell, device: job_for(cell, header.tasks, files, placement, device, devices),
        archive=files.archive,
        waiting=placement.waiting,
    )
    with folder.writing():
        folder.write_header(header)
        schedule = Schedule(run, folder, advise, progress)
        try:
            run_lanes(devices, schedule, launcher)
        finally:
            schedule.finish()
    return folder.read()

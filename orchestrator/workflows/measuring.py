"""Built cells -> a run to measure, new or resumed."""

import platform
import secrets
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from ..model.cell import Cell
from ..model.errors import UsageError
from ..model.hosts import LOCAL
from ..model.run import Header, Options, Run
from ..model.text import listed
from ..store.runs import Results, new_run_id
from .devices import choose_devices
from .planning import Machine, Plan, Selection
from .sites import check_hosts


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


def check_devices(plan: Plan, options: Options, machine: Machine) -> None:
    """A missing GPU, or a missing Slurm, should not cost a build."""
    check_hosts(plan)
    if all(cell.host == LOCAL for cell in plan.cells):
        gpus = machine.gpus if options.device != "cpu" else ()
        each = max(task.gpus for task in plan.benchmarks.tasks)
        choose_devices(options.device, gpus, each, options.spread)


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
            platform.node(),
        )
    )


def latest_of(selection: Selection, kind: str) -> Run:
    folder = next(Results(selection.results_folder).of_matrix(selection.file, kind), None)
    if folder is None:
        raise UsageError(
            f"{selection.results_folder} holds no {kind} run of {selection.file}; "
            "leave out --resume"
        )
    return folder.read()


def selection_of(run: Run, selection: Selection) -> Selection:
    options = run.header.options
    kept = replace(
        selection,
        only=options.only,
        benchmark=options.benchmark,
        device=options.device,
        runtime=options.runtime,
    )
    for name in ("only", "benchmark", "device", "runtime"):
        given, own = getattr(selection, name), getattr(kept, name)
        if given and given != "auto" and tuple(given) != tuple(own or ()):
            raise UsageError(f"--resume keeps the run's own --{name}; leave that option out")
    return kept


def check_benchmarks_unchanged(header: Header, plan: Plan) -> None:
    before, now = (
        {task.name: task.digest for task in tasks}
        for tasks in (header.tasks, plan.benchmarks.tasks)
    )
    if changed := [name for name in {**before, **now} if before.get(name) != now.get(name)]:
        raise UsageError(
            f"{listed(changed)} changed since run {header.id}, so it can't go on; "
            "leave out --resume"
        )


def resumed(run: Run, plan: Plan, cells: list[Cell], wishes: Wishes) -> Run:
    """A cell that has samples keeps its environment, even where a later build pinned another."""
    header = run.header
    check_benchmarks_unchanged(header, plan)
    if [cell.id for cell in cells] != [cell.id for cell in header.cells]:
        raise UsageError(
            f"the matrix's cells changed since run {header.id}, so it can't go on; "
            "leave out --resume"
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

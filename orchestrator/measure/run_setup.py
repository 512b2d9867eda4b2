"""How every command that measures starts: with a new run, or by resuming the latest one."""

import platform
import secrets
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from ..hosts.machine import Machine
from ..model.cell import Cell
from ..model.errors import UsageError
from ..model.hosts import LOCAL
from ..model.progress import Progress
from ..model.run import Header, Options, Run
from ..model.text import listed
from ..plan.devices import choose_devices
from ..plan.planning import Plan, Selection, check_hosts, make_plan
from ..stats.pairs import MIN_ROUNDS
from ..store.runs import Results, new_run_id
from .collecting import with_tests_collected


@dataclass(frozen=True)
class Overrides:
    """Measuring options from the command line. None leaves the choice to the matrix or the run."""

    rounds: int | None = None
    max_rounds: int | None = None
    budget: float | None = None
    threshold: float | None = None
    seed: int | None = None
    pin: bool | None = None
    overlap: bool | None = None
    spread: int | None = None
    check: tuple[str, ...] | None = None

    def applied_to(self, options: Options) -> Options:
        given = {name: value for name, value in vars(self).items() if value is not None}
        # --max-rounds asks for an adaptive run, also of one that began with --rounds.
        return replace(replace(options, rounds=None) if self.max_rounds else options, **given)


def options_for(plan: Plan, selection: Selection, overrides: Overrides) -> Options:
    matrix = plan.matrix
    return overrides.applied_to(
        Options(
            threshold=matrix.threshold,
            check=matrix.check,
            seed=secrets.randbelow(1 << 31),
            pin=matrix.pin,
            device=plan.device,
            runtime=plan.runtime,
            benchmark=tuple(selection.benchmark),
            only=tuple(selection.only),
            against=selection.against,
            covers_whole_jobs=True,
        )
    )


def _check_devices(plan: Plan, options: Options, machine: Machine) -> None:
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
            excluded=tuple(map(dict, plan.matrix.exclude)),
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


def _selection_of(run: Run, selection: Selection) -> Selection:
    options = run.header.options
    kept = replace(
        selection,
        only=options.only,
        benchmark=options.benchmark,
        device=options.device,
        runtime=options.runtime,
        against=options.against,
    )
    for name in ("only", "benchmark", "device", "runtime", "against"):
        given, own = getattr(selection, name), getattr(kept, name)
        if given and given != "auto" and tuple(given) != tuple(own or ()):
            raise UsageError(f"--resume keeps the run's own --{name}; leave that option out")
    return kept


def _check_benchmarks_unchanged(header: Header, plan: Plan) -> None:
    before, now = (
        {task.name: task.digest for task in tasks}
        for tasks in (header.tasks, plan.benchmarks.tasks)
    )
    if changed := [name for name in {**before, **now} if before.get(name) != now.get(name)]:
        raise UsageError(
            f"{listed(changed)} changed since run {header.id}, so it can't be continued; "
            "leave out --resume"
        )


def _resumed(run: Run, plan: Plan, overrides: Overrides) -> Run:
    _check_benchmarks_unchanged(run.header, plan)
    methods = {name: task.method for task in plan.benchmarks.tasks for name in task.reports}
    measured = ((n, r) for p in run.processes for n, r in p.results.items() if r.samples)
    if older := sorted({name for name, r in measured if r.method != methods.get(name, r.method)}):
        raise UsageError(
            f"run {run.header.id} timed {listed(older)} in the way of another version of "
            "torch-matrix, so it can't be continued; leave out --resume"
        )
    before = run.header.options
    options = overrides.applied_to(before)
    # Whoever asks for other rounds has seen the answer so far, and that look is paid for.
    has_new_end = (options.rounds, options.max_rounds) != (before.rounds, before.max_rounds)
    if has_new_end and run.finished_rounds >= MIN_ROUNDS:
        options = replace(options, extensions=before.extensions + 1)
    return replace(run, header=replace(run.header, tasks=plan.benchmarks.tasks, options=options))


@dataclass(frozen=True)
class Start:
    selection: Selection
    plan: Plan
    options: Options
    resumed: Run | None  # with the command's options laid over its own


def start(
    kind: str,
    selection: Selection,
    overrides: Overrides,
    resume: bool,
    machine: Machine,
    progress: Progress,
    may_build: bool = True,
) -> Start:
    earlier = latest_of(selection, kind) if resume else None
    selection = _selection_of(earlier, selection) if earlier else selection
    plan = make_plan(selection, machine)
    options = (
        overrides.applied_to(earlier.header.options)
        if earlier
        else options_for(plan, selection, overrides)
    )
    _check_devices(plan, options, machine)
    plan = with_tests_collected(plan, options, machine, progress, may_build)
    resumed = _resumed(earlier, plan, overrides) if earlier else None
    return Start(selection, plan, resumed.header.options if resumed else options, resumed)


def with_rebuilt_cells(run: Run, cells: list[Cell]) -> Run:
    """A cell that has samples keeps its environment, even where a later build pinned another."""
    header = run.header
    if [cell.id for cell in cells] != [cell.id for cell in header.cells]:
        raise UsageError(
            f"the matrix's cells changed since run {header.id}, so it can't be continued; "
            "leave out --resume"
        )
    sampled = {process.cell for process in run.counted_processes()}
    kept = [
        replace(new, status="planned", reason=None, environment=old.environment)
        if old.id in sampled
        else new
        for old, new in zip(header.cells, cells, strict=True)
    ]
    return replace(run, header=replace(header, cells=tuple(kept)))

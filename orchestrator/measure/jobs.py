"""A cell -> the worker's job, and the worker's outcome -> a stored process. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from packaging.utils import canonicalize_name
from pydantic import TypeAdapter

from ..model.axis_kinds import NONE, WORKING_TREE
from ..model.benchmark import FunctionTask, Task
from ..model.cell import Cell
from ..model.device import Device
from ..model.run import Options, Process, Result, WholeRun
from ..model.runtimes import uses_images
from ..spec import labels
from ..spec.values import process_axes, settings_of, variables_of
from ..worker.protocol import Conditions, Failure, Figures, Fingerprint, Job, TaskSpec
from ..worker.results import Outcome

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_RESULT_FIELDS = {each.name for each in fields(Result)}
_RESULT, _WHOLE_RUNS = TypeAdapter(Result), TypeAdapter(dict[str, WholeRun])
LARGEST_GROUP = 12  # of cells in turns. With more, a cell's turns would lie too far apart
_BYTES_A_WORKER = 1 << 30  # once it has imported torch and a few large libraries


@dataclass(frozen=True)
class Packed:
    archive: bytes | None = None
    absent: Sequence[str] = ()  # files of the working tree that its commit doesn't have


@dataclass(frozen=True)
class Files:
    """The user's files, packed once so that an edit in mid-run changes nothing."""

    by_commit: Mapping[str, Packed]  # of the `project` axis
    folder: str = "."
    import_paths: tuple[str, ...] = ()
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # by placeholder
    project: str | None = None  # the folder that they came from
    is_whole: bool = False  # all the rest of that must be there too

    def of(self, cell: Cell) -> Packed:
        return self.by_commit[commit_of(cell)]


def commit_of(cell: Cell) -> str:
    return (
        cell.environment.resolved.get("project", WORKING_TREE) if cell.environment else WORKING_TREE
    )


@dataclass(frozen=True)
class Placement:
    """How the machine's cores are used. The same for every cell, or pinning would be an axis."""

    cores: Mapping[str, int | None]  # by task; None is all of them
    width: int
    waiting: int  # processes that may be starting up while one is timed
    together: int  # with no core to spare for that: processes that start at once, between timings
    alive: int  # the most that the host's memory allows, those that start up included
    in_turns: int  # the most that take turns

    @property
    def starts_early(self) -> bool:
        return self.waiting > 0 or self.together > 1


def _most_threads(cells: Sequence[Cell]) -> int:
    asked = [settings_of(cell.axes).get("threads") for cell in cells]
    asked += [variables_of(cell.axes).get(name) for cell in cells for name in _THREAD_VARIABLES]
    return max((int(count) for count in asked if count and count.isdigit()), default=1)


def cores_of(tasks: Sequence[Task], cells: Sequence[Cell], pin: bool) -> dict[str, int | None]:
    threads = _most_threads(cells)
    return {
        task.name: max(task.cores or task.gpus, threads) if pin and task.asks_for_pinning else None
        for task in tasks
    }


def place(
    tasks: Sequence[Task],
    cells: Sequence[Cell],
    options: Options,
    machine_cores: int,
    free_bytes: int,
) -> Placement:
    cores = cores_of(tasks, cells, options.pin)
    width = max(filter(None, cores.values()), default=1)
    # One core is left for this process and the engine.
    spare = (machine_cores - 1) // options.spread - width
    # Half of the memory is left for the benchmarks themselves.
    fitting = free_bytes // 2 // options.spread // _BYTES_A_WORKER
    alive = max(1, min(fitting, 2 * LARGEST_GROUP)) if options.overlap else 1
    in_turns = min(alive, LARGEST_GROUP)
    if alive > 1 and spare > 0 and None not in cores.values():
        return Placement(cores, width, min(in_turns, spare), 1, alive, in_turns)
    together = min(in_turns, machine_cores) if options.spread == 1 else 1
    return Placement(cores, width, 0, together, alive, in_turns)


def in_running_order(tasks: Sequence[Task]) -> list[Task]:
    """Functions share a process, where the user's come before a built-in settles the allocator."""
    return sorted(tasks, key=lambda t: (not isinstance(t, FunctionTask), t.kind == "builtin"))


def _revealed(value: Any, secrets: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _revealed(each, secrets) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_revealed(each, secrets) for each in value]
    if isinstance(value, str):
        return re.sub(r"\*{3}\d+", lambda mask: secrets.get(mask[0], mask[0]), value)
    return value


def job_for(
    cell: Cell,
    tasks: Sequence[Task],
    files: Files,
    placement: Placement,
    device: Device,
    slots: Sequence[Device],
    cells: Sequence[Cell],
) -> Job:
    def slot(device: Device) -> int:
        return device.gpus[0].index if device.gpus else 0

    def spec(task: Task) -> TaskSpec:
        own = {**asdict(task), "kind": task.kind, "cores": placement.cores[task.name]}
        arguments = {key: own[key] for key in ("command", "load", "args", "params") if key in own}
        own |= _revealed(arguments, files.secrets)
        return TaskSpec(**{key: own[key] for key in TaskSpec._fields if key in own})

    assert cell.request
    axes = process_axes(cell.axes)
    packages: dict[str, str] = {
        canonicalize_name(name): f"pip.{name}" for name, v in cell.request.pip if v != NONE
    }
    packages |= {canonicalize_name(name): f"source.{name}" for name, _ in cell.request.source}
    return Job(
        device=device.kind,
        gpus=[gpu.uuid for gpu in device.gpus],
        tasks=list(map(spec, tasks)),
        secrets=list(files.secrets.values()),
        axes={**axes, "env": {n: v and files.secrets.get(v, v) for n, v in axes["env"].items()}},
        folder=files.folder,
        import_paths=files.import_paths,
        project=files.project,
        is_whole=files.is_whole,
        is_a_commit=commit_of(cell) != WORKING_TREE,
        absent=files.of(cell).absent,
        is_container=bool(cell.environment and uses_images(cell.environment.runtime)),
        compiled=["torch", *packages],
        packages={**({"torch": "the cell"} if cell.request.torch else {}), **packages},
        compares_environments=len({c.environment.name for c in cells if c.environment}) > 1,
        slot=slot(device),
        slots=list(map(slot, slots)),
        width=placement.width,
        starts_on_all_cores=placement.together > 1,
    )


def _status(failure: Failure | None) -> dict[str, Any]:
    if not failure:
        return {}
    return {"status": "skipped" if failure.kind == "skip" else "failed", "reason": failure.text}


def _result(found: Figures | Failure, task: Task, typical: float | None) -> Result:
    own = _status(found) if isinstance(found, Failure) else {**found, "typical": typical}
    known = {name: value for name, value in own.items() if name in _RESULT_FIELDS}
    return _RESULT.validate_python({**known, "digest": task.digest, "method": task.method})


def blank_process(cell: Cell, round_id: str, device: Device) -> Process:
    resolved = cell.environment.resolved if cell.environment else {}
    return Process(cell.id, round_id, cell.axes, {}, resolved=resolved, device=device.name)


def _way_to_add(failure: str, cell: Cell) -> str:
    missing = re.fullmatch(r"ModuleNotFoundError: No module named '(\w+)'", failure)
    if not (missing and cell.request and cell.request.start == "fresh" and cell.environment):
        return ""
    name, notes = canonicalize_name(missing[1]), " ".join(cell.environment.notes)
    if extra := re.search(rf"\[([\w.-]+)\] \([^)]*(?<![\w-]){name}(?![\w-])", notes):
        return f"; it is in the extra {extra[1]}, so write [{extra[1]}] after the file's name"
    return "; add its package or its extra to `requirements`, or its folder to `files`"


def filled(
    blank: Process,
    cell: Cell,
    tasks: Sequence[Task],
    outcome: Outcome,
    conditions: Conditions,
    typical: Mapping[str, float],
    failures: Mapping[str, Failure],
) -> Process:
    """`typical` times and `failures` are by task. No one worker knows those."""

    def mismatch(loaded: Fingerprint) -> Failure | None:
        assert cell.request
        problem = labels.mismatch(cell.request, blank.resolved, outcome.fingerprint | loaded)
        return Failure("refusal", problem) if problem else None

    def checked(found: Figures | Failure, task: Task) -> Result:
        """Each script is a process of its own, and may have loaded other libraries."""
        loaded = None if isinstance(found, Failure) else found.get("loaded")
        failure = failures.get(task.name) or (mismatch(loaded) if loaded else None)
        if isinstance(found, Failure):
            found = found._replace(text=found.text + _way_to_add(found.text, cell))
        return _result(failure or found, task, typical.get(task.name))

    owners = {name: task for task in tasks for name in task.reports}
    return replace(
        blank,
        results={name: checked(found, owners[name]) for name, found in outcome.results.items()},
        undisturbed=_WHOLE_RUNS.validate_python(outcome.undisturbed),
        startup=dict(outcome.startup),
        **conditions._asdict(),
        **_status(outcome.failure or mismatch({})),
    )

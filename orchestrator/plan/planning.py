"""matrix.yaml on disk -> a checked plan. Nothing is fetched or built."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ..hosts import slurm
from ..hosts.machine import Machine
from ..model.axes import family
from ..model.axis_kinds import LIBRARIES, UNSET, WORKING_TREE
from ..model.benchmark import PytestEntry
from ..model.cell import Cell, Request
from ..model.errors import MatrixError, UsageError
from ..model.hosts import LOCAL, Host
from ..model.matrix import Matrix, Origin
from ..model.project import Project
from ..model.runtimes import uses_images
from ..model.text import listed
from ..resolve.local import pythons, wheel_file
from ..resolve.project import working_tree
from ..spec import expand, tasks
from ..spec.compat import Assessment, Circumstances, assess
from ..spec.dependencies import file_and_extras
from ..spec.document import read_document
from ..spec.expected import default_python, expect
from ..spec.parse import DEVICE, matrix_of
from ..spec.values import is_a_dockerfile, is_path, is_url, is_wheel
from ..worker.secrets import hidden_values
from . import against
from .benchmarks import Benchmarks, existing, read_benchmarks
from .build_tools import find_build_tools
from .devices import first_gpu
from .inputs import read_input
from .requirements import read_file, read_requirements

_MIRROR_VARIABLES = {"registry": "MATRIX_REGISTRY_MIRROR", "torch": "MATRIX_TORCH_INDEX"}


@dataclass(frozen=True)
class Selection:
    file: Path = Path("matrix.yaml")
    results: Path | None = None
    only: Sequence[str] = ()
    benchmark: Sequence[str] = ()
    device: str | None = None
    runtime: str | None = None
    matrix: Matrix | None = None  # that was worked out, in place of the file's
    against: str | None = None  # the ref of the project that its working tree is compared with
    follows_scripts: bool = False  # a command's script comes from a cell's commit, as `files` do

    @property
    def results_folder(self) -> Path:
        return self.results or self.file.parent / "results"


@dataclass(frozen=True)
class Plan:
    matrix: Matrix
    project: Project
    cells: list[Cell]
    axes: dict[str, tuple[str, ...]]
    benchmarks: Benchmarks
    data: dict[str, Path]
    runtime: str  # of the cells that name none
    device: str  # cpu, cuda or cuda:N
    choices: list[str]  # what `auto` came to, and why
    warnings: list[str]
    writable: Sequence[str] = ()


def read_matrix(file: Path) -> Matrix:
    try:
        data = read_input(file, "a matrix")
    except OSError as error:
        fix = "`matrix init` writes one, and -f names another"
        raise UsageError(f"can't read {file}: {error.strerror}; {fix}") from None
    return matrix_from(*read_document(data, str(file)))


def matrix_from(
    document: object, origin: Origin, secrets: Mapping[str, str] | None = None
) -> Matrix:
    """With this machine's mirrors. `secrets` are by the placeholders that the document has."""
    mirrors = {
        key: os.environ[name] for key, name in _MIRROR_VARIABLES.items() if os.environ.get(name)
    }
    # A plain word in the file is no secret because some variable happens to hold it too.
    hidden = [value for value in hidden_values(os.environ).values() if re.search(r"\d", value)]
    return matrix_of(document, origin, mirrors, secrets, hidden)


def hosts_used(matrix: Matrix) -> dict[str, Host]:
    names = [value for _, axis, value in matrix.mentions() if axis == "host"]
    return {name: matrix.host(name) for name in names or [LOCAL]}


def check_hosts(plan: Plan) -> None:
    for name in dict.fromkeys(cell.host for cell in plan.cells if cell.status == "planned"):
        if plan.matrix.host(name).slurm:
            slurm.check_present(name)


def _reach_hosts(matrix: Matrix, folder: Path, machine: Machine) -> None:
    hosts = {
        name: replace(
            each, tls=each.tls and str(existing(matrix, folder, each.tls, ("hosts", name, "tls")))
        )
        for name, each in matrix.hosts.items()
    }
    in_order = [name if each.docker else LOCAL for name, each in hosts_used(matrix).items()]
    machine.runtimes.use(
        hosts, [matrix.build_on] if matrix.build_on else list(dict.fromkeys(in_order))
    )


def _shows_a_gpu(name: str, each: Host, machine: Machine) -> bool:
    if each.slurm:
        return slurm.has_gpus(each.slurm)
    if not each.docker:
        return bool(machine.gpus)
    try:
        info = machine.runtimes.engine_of(name).engine.info
    except MatrixError:
        return False
    return "nvidia" in repr([info.get("Runtimes"), info.get("DiscoveredDevices")])


def _engine_lacks(matrix: Matrix, device: str, machine: Machine) -> str | None:
    """What would stop this machine's engine, after it had downloaded gigabytes."""
    engine = machine.runtimes.engine_of(LOCAL).engine
    uses_gpu_here = device != "cpu" and LOCAL in hosts_used(matrix) and bool(machine.gpus)
    return engine.lacks_to_build() or (engine.lacks_for_gpus() if uses_gpu_here else None)


def _auto_runtime(
    matrix: Matrix, selection: Selection, folder: Path, machine: Machine
) -> tuple[str, str]:
    """The runtime of the cells that name none, and why."""
    chosen, device = selection.runtime or matrix.runtime, selection.device or matrix.device
    if chosen != "auto":
        return chosen, ""
    mentions = matrix.mentions()
    if any(host.docker for host in hosts_used(matrix).values()):
        return "docker", " (the matrix names a Docker host)"
    if any(axis == "base" and value != "cuda" for _, axis, value in mentions):
        return "docker", " (the matrix names a base image)"
    for _, axis, value in mentions:
        if (
            axis == "python"
            and is_path(value)
            and os.path.exists(folder / Path(value).expanduser())
        ):
            return "venv", " (the matrix names an interpreter of this machine)"
    named = {axis for _, axis, _ in mentions}
    files = [value for _, axis, value in mentions if axis == "requirements" and value != UNSET]
    there = (folder / f for f in files if os.path.exists(folder / file_and_extras(f)[0]))
    if read_requirements(matrix, folder).conda or any(read_file(f, f.name).conda for f in there):
        return "venv", " (the matrix names a conda environment)"
    if "base" not in named and any(pair[1:] == ("install", "preinstalled") for pair in mentions):
        return "venv", " (preinstalled, with no base image named)"
    if any(h.slurm for h in hosts_used(matrix).values()) and not any(
        map(shutil.which, ("apptainer", "singularity"))
    ):
        return "venv", " (Slurm, with no Apptainer)"
    if not machine.runtimes.engine_answers():
        return "venv", " (no Docker engine answers)"
    if lacking := _engine_lacks(matrix, device, machine):
        return "venv", f" (a Docker engine answers, but {lacking})"
    return "docker", " (an engine answers)"


def _check_paths(matrix: Matrix, folder: Path, cells: Sequence[Cell]) -> None:
    on_host = {c.request.python for c in cells if c.request and not uses_images(c.request.runtime)}
    for place, axis, value in matrix.mentions():
        is_file = family(axis) in ("torch", "pip") and is_wheel(value) and not is_url(value)
        if is_file or (
            is_path(value)
            and (family(axis) in (*LIBRARIES, "lib") or (axis == "python" and value in on_host))
        ):
            existing(matrix, folder, value, place)
        if axis == "project" and value != WORKING_TREE:
            working_tree(folder).sha(value)
        if axis == "requirements" and value != UNSET:
            existing(matrix, folder, file_and_extras(value)[0], place)
            read_file(folder / Path(value).expanduser(), matrix.origin.where(place))
        if axis == "base" and is_a_dockerfile(value):
            existing(matrix, folder, value, place)
    for i, lender in enumerate(matrix.borrow_from):
        existing(matrix, folder, lender, ("borrow_from", i))
    for name, repository in matrix.sources.items():
        if not is_url(repository):
            existing(matrix, folder, repository, ("sources", name, "repo"))


def _device(asked: str, matrix: Matrix, cells: Sequence[Cell], machine: Machine) -> str:
    if not DEVICE.fullmatch(asked):
        raise UsageError(f'--device can\'t be "{asked}"; write auto, cpu, cuda or cuda:N')
    if asked != "auto":
        return asked
    has_gpu = any(_shows_a_gpu(*item, machine) for item in hosts_used(matrix).items())
    usable = has_gpu and any(cell.request and expect(cell.request).cuda != "cpu" for cell in cells)
    return "cuda" if usable else "cpu"


def assessed(cells: Sequence[Cell], project: Project, matrix: Matrix) -> list[Cell]:
    @cache
    def assessment(request: Request, names_torch: bool) -> Assessment:
        given = Circumstances(project.gpu, project.python, project.build_tools, names_torch)
        return assess(request, given)

    found = []
    for cell in cells:
        assert cell.request
        verdict = assessment(cell.request, "torch" in cell.axes)
        if cell.request.runtime != "docker" and matrix.host(cell.host).docker:
            cell = replace(
                cell,
                status="skipped",
                reason=f"{cell.host} is a Docker host, so it runs no {cell.request.runtime}",
            )
        elif verdict.reason:
            cell = replace(cell, status="skipped", reason=verdict.reason, nearest=verdict.nearest)
        found.append(replace(cell, notes=verdict.notes) if verdict.notes else cell)
    return found


def _unused_torches(requests: Sequence[Request], project: Project) -> list[str]:
    having = sorted(
        request.python
        for request in requests
        if request.torch == "latest" and is_path(request.python) and not request.base
        if any(project.path(request.python).parents[1].glob("lib/*/*-packages/torch-*-info"))
    )
    fix = "add `install: preinstalled` to the axes to measure what is installed there"
    what = f"the torch in {listed(having)} is not used, and the latest release is installed instead"
    return [f"{what}; {fix}"] if having else []


def _needed_for_tests(matrix: Matrix, requests: Sequence[Request]) -> list[str]:
    """An environment that is used as it is must bring its own."""
    has_tests = any(isinstance(entry, PytestEntry) for entry in matrix.entries)
    are_fresh = all(request.start == "fresh" for request in requests)
    return ["pytest-benchmark"] if has_tests and are_fresh else []


def _writable(matrix: Matrix, folder: Path) -> list[str]:
    """A folder that is missing will be made."""
    paths = [os.path.normpath(folder / Path(typed).expanduser()) for typed in matrix.writable]
    for i, (typed, path) in enumerate(zip(matrix.writable, paths, strict=True)):
        if not typed.strip():
            raise matrix.origin.error(("writable", i), "an entry of writable is empty; name a path")
        if Path(path).suffix[1:2].isalpha() and not os.path.exists(path):
            message = f"{typed} does not exist, so it can't be made writable; name its folder"
            raise matrix.origin.error(("writable", i), message)
    return paths


def make_plan(selection: Selection, machine: Machine) -> Plan:
    matrix = selection.matrix or read_matrix(selection.file)
    folder = existing(matrix, selection.file.parent.resolve(), matrix.folder, ("folder",))
    matrix = against.with_ref(matrix, selection.against) if selection.against else matrix
    benchmarks = read_benchmarks(
        matrix,
        folder,
        selection.results_folder,
        selection.follows_scripts,
        selection.file.resolve(),
    )
    requirements = read_requirements(matrix, folder)
    data = {
        name: existing(matrix, folder, path, ("data", name)).resolve()
        if any(not h.docker and name not in h.data for h in hosts_used(matrix).values())
        else folder / path
        for name, path in matrix.data.items()
    }
    _reach_hosts(matrix, folder, machine)
    runtime, why = _auto_runtime(matrix, selection, folder, machine)
    cells = expand.expand(matrix, runtime)
    _check_paths(matrix, folder, cells)

    device = _device(selection.device or matrix.device, matrix, cells, machine)
    # Another host's GPU isn't known until a container runs there.
    only_here = list(hosts_used(matrix)) == [LOCAL]
    gpu = first_gpu(device, machine.gpus) if device != "cpu" and only_here else None
    running = f"{sys.version_info.major}.{sys.version_info.minor}"
    requests = list({cell.request for cell in cells if cell.request})
    names_torch = "torch" in cells[0].axes
    python = default_python(requests, running, (), names_torch)
    if python != running and not uses_images(runtime):
        python = default_python(requests, running, pythons(), names_torch)
    wheels = tuple(map(wheel_file, requirements.wheels))
    project = Project(
        folder,
        (*requirements.lines, *_needed_for_tests(matrix, requests)),
        wheels,
        matrix.sources,
        matrix.mirrors,
        python,
        gpu,
        device != "cpu",
        matrix.secrets,
        requirements_file=matrix.requirements_file,
        conda=requirements.conda,
        lenders=matrix.borrow_from,
    )
    project = replace(project, build_tools=find_build_tools(requests, project, machine))

    warnings = expand.idle_axes(cells)
    if matrix.hosts and only_here and not matrix.build_on:
        warnings.append('"hosts" does nothing here: no cell has a host axis')
    in_docker = only_here and any(request.runtime == "docker" for request in requests)
    if in_docker and machine.runtimes.engine_answers():
        lacking = _engine_lacks(matrix, device, machine)
        warnings += [f"{lacking}; install it, or use runtime: venv"] if lacking else []
    if requirements.left_out:
        warnings.append(
            f"requirements can't change {listed(requirements.left_out)}, which only the axes set"
        )
    warnings += requirements.notes
    if requirements.torch_indexes and "cuda" not in cells[0].axes:
        warnings.append(
            f"requirements name an index for one variant; add cuda: {requirements.cuda}"
        )
    own = sorted({request.requirements for request in requests} - {UNSET})
    notes = (n for value in own for n in read_file(folder / Path(value).expanduser(), value).notes)
    warnings += dict.fromkeys(notes)
    warnings += against.warnings(selection.against, folder) if selection.against else []
    if not cells[0].axes.keys() & {"torch", "install"}:
        warnings += _unused_torches(requests, project)
    where = f"{gpu.name} ({device})" if gpu else device
    choices = [
        f"Runtime: {'by axis' if 'runtime' in matrix.axes else runtime + why}. Device: {where}."
    ]
    if python != running:
        choices.append(f"Python: {python}, since not every torch here has a wheel for {running}.")
    cells = assessed(expand.narrow(cells, selection.only), project, matrix)
    if not any(map(tasks.is_uncollected, benchmarks.tasks)):  # else no name is known yet
        benchmarks = replace(benchmarks, tasks=tasks.select(benchmarks.tasks, selection.benchmark))
    return Plan(
        matrix,
        project,
        cells,
        expand.axis_values(matrix, cells),
        benchmarks,
        data,
        runtime,
        device,
        choices,
        warnings,
        _writable(matrix, folder),
    )

"""matrix.yaml on disk -> a checked plan. Nothing is fetched or built."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from ..model.axes import family
from ..model.cell import Cell
from ..model.device import Gpu
from ..model.errors import UsageError
from ..model.matrix import Matrix
from ..model.network import Network
from ..model.project import Project
from ..model.text import listed
from ..resolve.local import wheel_file
from ..resolve.network import read_network
from ..runtimes import host
from ..runtimes.pool import Runtimes
from ..spec import expand, tasks
from ..spec.compat import assess
from ..spec.expected import default_python, expect
from ..spec.parse import DEVICE, parse_matrix
from ..spec.values import is_path, is_url, is_wheel
from ..store.cache import Cache
from .benchmarks import Benchmarks, existing, read_benchmarks
from .devices import first_gpu
from .requirements import read_requirements

_MIRROR_VARIABLES = {"registry": "MATRIX_REGISTRY_MIRROR", "torch": "MATRIX_TORCH_INDEX"}


class Machine:
    """What one command uses of this machine, each part found when it is first needed."""

    def __init__(self) -> None:
        self.cache = Cache()
        self.runtimes = Runtimes(self.cache.path, lambda: self.network)

    @cached_property
    def network(self) -> Network:
        return read_network(os.environ)

    @cached_property
    def gpus(self) -> list[Gpu]:
        return host.gpus()


@dataclass(frozen=True)
class Selection:
    file: Path = Path("matrix.yaml")
    results: Path | None = None
    only: Sequence[str] = ()
    benchmark: Sequence[str] = ()
    device: str | None = None
    runtime: str | None = None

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


def _read(file: Path) -> Matrix:
    try:
        data = file.read_bytes()
    except OSError as error:
        fix = "`matrix init` writes one, and -f names another"
        raise UsageError(f"can't read {file}: {error.strerror}; {fix}") from None
    mirrors = {
        key: os.environ[name] for key, name in _MIRROR_VARIABLES.items() if os.environ.get(name)
    }
    return parse_matrix(data, str(file), mirrors)


def _auto_runtime(matrix: Matrix, chosen: str, folder: Path, machine: Machine) -> tuple[str, str]:
    """The runtime of the cells that name none, and why."""
    if chosen != "auto":
        return chosen, ""
    mentions = matrix.mentions()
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
    if "base" not in named and any(pair[1:] == ("install", "preinstalled") for pair in mentions):
        return "venv", " (preinstalled, with no base image named)"
    if machine.runtimes.engine_answers():
        return "docker", " (an engine answers)"
    return "venv", " (no Docker engine answers)"


def _check_paths(matrix: Matrix, folder: Path, cells: Sequence[Cell]) -> None:
    on_host = {c.request.python for c in cells if c.request and c.request.runtime == "venv"}
    for place, axis, value in matrix.mentions():
        is_file = family(axis) in ("torch", "pip") and is_wheel(value) and not is_url(value)
        if is_file or (
            is_path(value) and (axis == "cudnn" or (axis == "python" and value in on_host))
        ):
            existing(matrix, folder, value, place)
    for name, repository in matrix.sources.items():
        if not is_url(repository):
            existing(matrix, folder, repository, ("sources", name, "repo"))


def _device(asked: str, cells: Sequence[Cell], machine: Machine) -> str:
    if not DEVICE.fullmatch(asked):
        raise UsageError(f'--device can\'t be "{asked}"; write auto, cpu, cuda or cuda:N')
    if asked != "auto":
        return asked
    usable = machine.gpus and any(
        cell.request and expect(cell.request).cuda != "cpu" for cell in cells
    )
    return "cuda" if usable else "cpu"


def assessed(cells: Sequence[Cell], project: Project) -> list[Cell]:
    assessment = cache(lambda request: assess(request, project.gpu, project.python))
    found = []
    for cell in cells:
        verdict = assessment(cell.request)
        if verdict.reason:
            cell = replace(cell, status="skipped", reason=verdict.reason, nearest=verdict.nearest)
        found.append(replace(cell, notes=verdict.notes) if verdict.notes else cell)
    return found


def make_plan(selection: Selection, machine: Machine) -> Plan:
    matrix, folder = _read(selection.file), selection.file.parent.resolve()
    benchmarks = read_benchmarks(matrix, folder, selection.results_folder)
    requirements = read_requirements(matrix, folder)
    data = {
        name: existing(matrix, folder, path, ("data", name)).resolve()
        for name, path in matrix.data.items()
    }
    runtime, why = _auto_runtime(matrix, selection.runtime or matrix.runtime, folder, machine)
    cells = expand.expand(matrix, runtime)
    _check_paths(matrix, folder, cells)

    device = _device(selection.device or matrix.device, cells, machine)
    gpu = first_gpu(device, machine.gpus) if device != "cpu" else None
    running = f"{sys.version_info.major}.{sys.version_info.minor}"
    python = default_python(list({cell.request for cell in cells if cell.request}), running)
    wheels = tuple(map(wheel_file, requirements.wheels))
    project = Project(
        folder,
        requirements.lines,
        wheels,
        matrix.sources,
        matrix.mirrors,
        python,
        gpu,
        device != "cpu",
    )

    warnings = expand.idle_axes(cells)
    if requirements.left_out:
        warnings.append(
            f"requirements can't change {listed(requirements.left_out)}; the axes decide"
        )
    where = f"{gpu.name} ({device})" if gpu else device
    choices = [
        f"Runtime: {'by axis' if 'runtime' in matrix.axes else runtime + why}. Device: {where}."
    ]
    if python != running:
        choices.append(f"Python: {python}, since not every torch here has a wheel for {running}.")
    cells = assessed(expand.narrow(cells, selection.only), project)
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
    )

"""Each host of a run: getting its environments there, and the lanes that run its rounds."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..measure.jobs import Files, job_for, place
from ..measure.lane import Launcher
from ..model.cell import Cell, Environment
from ..model.device import Device
from ..model.errors import MatrixError
from ..model.hosts import LOCAL, Host
from ..model.progress import Progress
from ..model.run import Header
from ..runtimes import host, slurm
from ..runtimes.apptainer import ApptainerImages
from ..runtimes.protocol import Sandbox
from ..runtimes.worker import pack
from .devices import choose_devices
from .planning import Machine, Plan


def host_of(name: str, plan: Plan) -> Host:
    return plan.matrix.hosts.get(name, Host())


def check_hosts(plan: Plan) -> None:
    for name in dict.fromkeys(cell.host for cell in plan.cells if cell.status == "planned"):
        if host_of(name, plan).slurm:
            slurm.check_present(name)


def data_on(name: str, plan: Plan) -> dict[str, Path]:
    return {**plan.data, **{key: Path(path) for key, path in host_of(name, plan).data.items()}}


def packed_files(plan: Plan) -> Files:
    benchmarks = plan.benchmarks
    archive = pack({f"files/{name}": path for name, path in benchmarks.files.items()})
    return Files(
        archive if benchmarks.files else None,
        benchmarks.folder,
        benchmarks.import_paths,
        plan.matrix.secrets,
    )


class _Courier:
    def __init__(self, plan: Plan, machine: Machine, progress: Progress) -> None:
        self._plan, self._machine, self._progress = plan, machine, progress
        self._pushed = cache(self._push)

    def _push(self, name: str) -> str:
        from ..runtimes import shipping

        image = Environment("docker", name, "")
        return shipping.push(
            image, self._machine.runtimes.builder(), str(self._plan.matrix.registry)
        )

    def _to_cluster(self, image: Environment) -> None:
        images = ApptainerImages(self._machine.cache.path)
        if not images.has(file := images.of(image)):
            self._progress.say(f"converting {image.name} for Apptainer")
            log = self._machine.cache.folder("logs") / f"{Path(file.name).stem}.log"
            with host.building_turn(self._progress):
                images.convert(self._machine.runtimes.builder().save(image), file, log)
        self._machine.cache.note_use(file)

    def _to_engine(self, image: Environment, name: str) -> None:
        from ..runtimes import shipping

        target, source = self._machine.runtimes.engine_of(name), self._machine.runtimes.builder()
        # The same recipe built twice may differ, so the layers decide.
        if target is source or target.layers(image) == (
            source.layers(image) or target.layers(image) or ()
        ):
            return
        registry = self._plan.matrix.registry
        self._progress.say(
            f"{name} lacks {image.name}; sending it{f' through {registry}' * bool(registry)}"
        )
        if registry:
            shipping.pull(image, self._pushed(image.name), target)
        else:
            shipping.copy(image, source, target)

    def deliver(self, cells: Sequence[Cell]) -> list[Cell]:
        """To one host."""
        name, problems = cells[0].host, {}
        images = {e.name: e for c in cells if (e := c.environment) and e.runtime == "docker"}
        for image in images.values():
            try:
                if host_of(name, self._plan).slurm:
                    self._to_cluster(image)
                else:
                    self._to_engine(image, name)
            except MatrixError as error:
                problems[image.name] = f"host {name} lacks the image: {error}"
        for problem in dict.fromkeys(problems.values()):
            self._progress.say(f"FAILED   {problem}")
        return [
            replace(cell, status="failed", reason=problems[e.name], environment=None)
            if (e := cell.environment) and e.name in problems
            else cell
            for cell in cells
        ]


def delivered(
    cells: Sequence[Cell], plan: Plan, machine: Machine, progress: Progress
) -> list[Cell]:
    """A host that is down, or can't get an image, costs only its own cells."""
    if not plan.matrix.hosts:
        return list(cells)
    by_host = [
        [c for c in cells if c.host == name] for name in dict.fromkeys(c.host for c in cells)
    ]
    with ThreadPoolExecutor(len(by_host)) as pool:
        done = {
            c.id: c
            for part in pool.map(_Courier(plan, machine, progress).deliver, by_host)
            for c in part
        }
    return [done[cell.id] for cell in cells]


def devices_on(name: str, header: Header, plan: Plan, machine: Machine) -> list[Device]:
    options, gpus = header.options, []
    if options.device != "cpu" and host_of(name, plan).docker:
        image = next(c.environment for c in header.cells if c.host == name and c.environment)
        gpus = machine.runtimes.engine_of(name).gpus(image)
    elif options.device != "cpu":
        gpus = machine.gpus
    return choose_devices(
        options.device, gpus, max((t.gpus for t in header.tasks), default=1), options.spread
    )


def launcher_for(
    header: Header,
    name: str,
    files: Files,
    data: dict[str, Path],
    devices: list[Device],
    machine: Machine,
) -> Launcher:
    """For this machine or a Docker host. Inside a Slurm job, the node is this machine."""
    cores = host.cores()
    with contextlib.suppress(MatrixError):  # opening a sandbox will say so
        cores = cores if name == LOCAL else machine.runtimes.engine_of(name).engine.info["NCPU"]
    placement = place(header.tasks, header.cells, header.options, cores)

    def open_sandbox(cell: Cell, device: Device) -> Sandbox:
        assert cell.environment
        machine.cache.note_use(environment := cell.environment)
        if environment.runtime == "apptainer":
            return ApptainerImages(machine.cache.path).open(environment, device, data)
        runtime = (
            machine.runtimes.engine_of(name)
            if environment.runtime == "docker"
            else machine.runtimes["venv"]
        )
        return runtime.open(environment, device, data)

    return Launcher(
        open=open_sandbox,
        job=lambda cell, device: job_for(cell, header.tasks, files, placement, device, devices),
        archive=files.archive,
        waiting=placement.waiting,
        together=placement.together,
    )


def for_one_cell(header: Header, plan: Plan, machine: Machine) -> tuple[list[Device], Launcher]:
    """To look into a cell outside any round."""
    name = header.cells[0].host
    if host_of(name, plan).slurm:
        raise MatrixError(
            f"{name} is a Slurm partition, where only rounds run; run this on one of its nodes"
        )
    devices = devices_on(name, header, plan, machine)
    return devices, launcher_for(
        header, name, packed_files(plan), data_on(name, plan), devices, machine
    )

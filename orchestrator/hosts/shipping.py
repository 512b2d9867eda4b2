"""Gets each image to the hosts that will run it. This can move gigabytes over the network."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..model.cell import Cell, Environment
from ..model.errors import MatrixError
from ..model.matrix import Matrix
from ..model.progress import Progress
from ..runtimes import host
from ..runtimes.apptainer import ApptainerImages, can_drop_the_network
from .machine import Machine


class _Shipper:
    def __init__(self, matrix: Matrix, machine: Machine, progress: Progress) -> None:
        self._matrix, self._machine, self._progress = matrix, machine, progress
        self._pushed = cache(self._push)

    def _push(self, name: str) -> str:
        from . import transfer  # it imports Docker's SDK, which is slow

        image = Environment("docker", name, "")
        return transfer.push(image, self._machine.runtimes.builder(), str(self._matrix.registry))

    def _to_cluster(self, image: Environment) -> None:
        images = ApptainerImages(self._machine.cache.path)
        if not images.has(file := images.of(image)):
            self._progress.say(f"converting {image.name} for Apptainer")
            log = self._machine.cache.folder("logs") / f"{Path(file.name).stem}.log"
            with host.building_turn(self._progress):
                images.convert(self._machine.runtimes.builder().save(image), file, log)
        if not can_drop_the_network(file.name):
            self._progress.say(
                "Warning: this site allows no network namespace, so benchmarks keep the network"
            )
        self._machine.cache.note_use(file.name)

    def _to_engine(self, image: Environment, name: str) -> None:
        from . import transfer  # it imports Docker's SDK, which is slow

        target, source = self._machine.runtimes.engine_of(name), self._machine.runtimes.builder()
        # The same recipe built twice may differ, so the layers decide.
        if target is source or target.layers(image) == (
            source.layers(image) or target.layers(image) or ()
        ):
            return
        registry = self._matrix.registry
        self._progress.say(
            f"sending {image.name} to {name}" + (f" through {registry}" if registry else "")
        )
        if registry:
            transfer.pull(image, self._pushed(image.name), target)
        else:
            transfer.copy(image, source, target)

    def ship_to_one_host(self, cells: Sequence[Cell]) -> list[Cell]:
        name, problems = cells[0].host, {}
        images = {e.name: e for c in cells if (e := c.environment) and e.runtime == "docker"}
        for image in images.values():
            try:
                if self._matrix.host(name).slurm:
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


def ship_images(
    cells: Sequence[Cell], matrix: Matrix, machine: Machine, progress: Progress
) -> list[Cell]:
    """A host that is down, or can't get an image, costs only its own cells."""
    if not matrix.hosts:
        return list(cells)
    by_host = [
        [c for c in cells if c.host == name] for name in dict.fromkeys(c.host for c in cells)
    ]
    with ThreadPoolExecutor(len(by_host)) as pool:
        done = {
            c.id: c
            for part in pool.map(_Shipper(matrix, machine, progress).ship_to_one_host, by_host)
            for c in part
        }
    return [done[cell.id] for cell in cells]

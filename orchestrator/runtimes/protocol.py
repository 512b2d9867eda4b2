"""What the rest of the tool needs from a runtime."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..model.cell import Environment
from ..model.device import Device
from ..model.network import Network
from ..model.recipe import Base, Recipe

WORKER_PACKAGE = "matrix_worker"


@dataclass(frozen=True)
class BuildJob:
    recipe: Recipe
    context: Path  # the Dockerfile, common/, inputs/ and, for a wheel, source/
    labels: Mapping[str, str]
    network: Network
    log: Path
    compile_jobs: int
    hear: Callable[[str], None]  # each line that the build prints


@dataclass(frozen=True)
class Mounts:
    """The host's folders that a container must be given."""

    data: Mapping[str, Path] = field(default_factory=dict)  # read-only, by name
    writable: Sequence[str] = ()  # each at its own path


class Sandbox(Protocol):
    """A private folder in an environment, and one worker that runs there."""

    locks: str  # the machine's lock folder, as the worker sees it
    has_the_worker: bool  # or else its code must be put there

    def put(self, archive: bytes) -> None:
        """Unpack a tar archive into the folder. Comes before `start`."""

    def start(self) -> None: ...

    def send(self, line: str) -> None:
        """Write to the worker's standard input."""

    def output(self) -> Iterator[bytes]:
        """What the worker prints, until it exits."""

    def get(self, name: str) -> bytes | None: ...

    def close(self) -> None:
        """End the worker and remove the folder. Safe to call twice, from any thread."""


class Store(Protocol):
    """Environments on a disk."""

    def has(self, environment: Environment) -> bool: ...

    def environments(self) -> list[Environment]:
        """Those that we made, and no others."""

    def size(self, environment: Environment) -> int:
        """In bytes, with what it shares."""

    def remove(self, environment: Environment) -> None: ...


class SandboxOpener(Protocol):
    def open(self, environment: Environment, device: Device, mounts: Mounts) -> Sandbox: ...


class Runtime(Store, SandboxOpener, Protocol):
    def base(self, reference: str, refresh: bool = False) -> Base:
        """Fetch the image or the Python if need be, and identify it."""

    def environment(self, recipe: Recipe) -> Environment:
        """What the recipe is or will be called."""

    def build(self, job: BuildJob) -> None:
        """Make the environment, or leave the compiled wheel in the context's wheel/."""

    def shell(self, environment: Environment, device: Device, mounts: Mounts, root: Path) -> int:
        """Run the worker in `root` as a shell on this terminal, and return its exit code."""

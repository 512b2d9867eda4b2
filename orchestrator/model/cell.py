"""Cells, and the environments that they ask for and get."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from .axis_kinds import BUNDLED, DEFAULT, LIBRARIES, LISTED, NONE, UNSET, WORKING_TREE
from .hosts import LOCAL
from .runtimes import uses_images
from .text import digest, redact

Status = Literal["planned", "ok", "skipped", "failed"]
# What an environment is before its changes: empty, or all that an interpreter or an image has.
Start = Literal["fresh", "interpreter", "image"]
NamedValues = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Request:
    """The environment that a cell needs: a start, and changes to it. Equal requests share one."""

    runtime: str
    install: str = "wheel"
    torch: str | None = "latest"
    cuda: str = DEFAULT
    cudnn: str = BUNDLED
    base: str | None = None
    python: str = DEFAULT
    build: NamedValues = ()
    pip: NamedValues = ()
    source: NamedValues = ()
    requirements: str = UNSET
    project: str = WORKING_TREE
    cublas: str = BUNDLED
    nccl: str = BUNDLED
    triton: str = BUNDLED
    lib: NamedValues = ()
    conda: NamedValues = ()

    @property
    def start(self) -> Start:
        if self.install not in ("preinstalled", "overlay"):
            return "fresh"
        return "image" if uses_images(self.runtime) else "interpreter"

    @property
    def libraries(self) -> dict[str, str]:
        """By axis, those that it swaps."""
        own = {axis: getattr(self, axis) for axis in LIBRARIES if getattr(self, axis) != BUNDLED}
        return own | {f"lib.{name}": value for name, value in self.lib}

    @property
    def compiles_torch(self) -> bool:
        return self.install == "source"

    @property
    def names_a_torch(self) -> bool:
        return self.torch not in (None, NONE, LISTED)

    @property
    def compiles(self) -> bool:
        return self.compiles_torch or bool(self.source)


@dataclass(frozen=True)
class Environment:
    """A built image or venv, or an interpreter taken as it is."""

    runtime: str
    name: str  # the image, or the venv's folder
    python: str
    resolved: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cell:
    axes: dict[str, str | None]
    setup: str | None = None
    status: Status = "planned"
    reason: str | None = None
    log: str | None = None  # of a failed build
    raised: str | None = None  # by importing torch, where that is why it failed
    nearest: dict[str, str] = field(default_factory=dict)  # the change that makes it possible
    notes: tuple[str, ...] = ()
    request: Request | None = None  # None for timings that were taken elsewhere
    environment: Environment | None = None
    # Axes that only other cells of its search name. They are there to be read, and change nothing.
    implied: tuple[str, ...] = ()

    @property
    def host(self) -> str:
        return self.axes.get("host") or LOCAL

    @property
    def is_ready(self) -> bool:
        return self.status == "planned" and self.environment is not None

    @cached_property
    def id(self) -> str:
        """The same in every command on its matrix, and in every stage of a search."""
        own = {axis: value for axis, value in self.axes.items() if axis not in self.implied}
        return digest({axis: redact(v) if v and "://" in v else v for axis, v in own.items()})

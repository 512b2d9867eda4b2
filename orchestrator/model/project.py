"""What all of a matrix's environments share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .build_tools import BuildTools
from .device import Gpu
from .matrix import Mirrors
from .recipe import Attachment


@dataclass(frozen=True)
class CondaEnvironment:
    specs: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    lock: tuple[str, str] | None = None  # or else a pixi.lock, and the name of an environment in it


@dataclass(frozen=True)
class Project:
    folder: Path
    requirements: tuple[str, ...] = ()
    wheels: tuple[Attachment, ...] = ()  # requirements that are local files
    sources: Mapping[str, str] = field(default_factory=dict)
    mirrors: Mirrors = field(default_factory=Mirrors)
    python: str = "3.11"  # for requests that name none
    gpu: Gpu | None = None
    for_gpu: bool = False  # builds may happen on a machine without one
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # by placeholder
    build_tools: BuildTools = field(default_factory=BuildTools)
    requirements_file: str | None = None  # as typed, since a `project` ref has its own
    conda: CondaEnvironment | None = None
    lenders: tuple[str, ...] = ()  # interpreters whose packages an overlay may borrow
    wheels_only: bool = False  # for the packages that an axis names, and those that they move

    def path(self, typed: str) -> Path:
        # Not resolved: a venv's python is a link, and following it would leave the venv.
        return (self.folder / Path(typed).expanduser()).absolute()

"""Everything that decides what an environment or a compiled wheel contains."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from .text import digest

STEPS = ("torch", "packages", "swaps")


@dataclass(frozen=True)
class Installed:
    version: str
    # Where its files work: under "any" Python, under the "same" minor version, or only "here".
    fits: str


@dataclass(frozen=True)
class Base:
    """What an environment starts from: an image, or an interpreter of this machine."""

    reference: str
    id: str  # changes whenever its contents do
    digest: str | None = None  # in its registry
    python: str | None = None  # its version, where that is known before building
    variables: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, Installed] = field(default_factory=dict)  # of an interpreter


@dataclass(frozen=True)
class Attachment:
    """A local file that a step reads."""

    name: str
    path: Path
    digest: str


@dataclass(frozen=True)
class Commit:
    repository: str
    sha: str


@dataclass(frozen=True)
class BuildStep:
    inputs: Mapping[str, Any] = field(default_factory=dict)
    attachments: tuple[Attachment, ...] = ()
    wheels: tuple["Recipe", ...] = ()  # to compile first, and attach


@dataclass(frozen=True)
class Recipe:
    target: Literal["as-is", "environment", "wheel"]  # the stage of the Dockerfile
    runtime: str
    base: Base
    scripts: str  # a digest of the files in dockerfiles/
    python: Mapping[str, str] = field(default_factory=dict)  # the inputs of python.sh
    steps: Mapping[str, BuildStep] = field(default_factory=dict)
    library_path: str = ""
    source: Commit | None = None

    @cached_property
    def family(self) -> str:
        """Of a wheel: the same for all that differ from it only in their build variables."""
        own = self.steps["compile"].inputs
        step = BuildStep({k: v for k, v in own.items() if k not in ("variables", "tree")})
        return replace(self, steps={**self.steps, "compile": step}).key

    @property
    def compiles_torch(self) -> bool:
        return self.target == "wheel" and self.steps["compile"].inputs["name"] == "torch"

    @cached_property
    def key(self) -> str:
        steps = {
            name: [
                step.inputs,
                [(file.name, file.digest) for file in step.attachments],
                [wheel.key for wheel in step.wheels],
            ]
            for name, step in self.steps.items()
        }
        start = [self.target, self.runtime, self.base.id, self.scripts, self.python]
        return digest([start, steps, self.library_path, self.source and self.source.sha], 16)

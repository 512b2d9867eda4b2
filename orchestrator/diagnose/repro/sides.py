"""One side of a `repro` folder: its list of packages, and what run.py must know of it. Pure."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from ...model.axis_kinds import BUNDLED
from ...model.cell import Cell, Request
from ...model.fingerprint import Fingerprint, changed_facts
from ...model.matrix import Mirrors
from ...model.recipe import Attachment, Recipe
from ...model.runtimes import uses_images
from ...report.snippets import setting_line
from ...spec.values import is_path, numbers, settings_of, variables_of

_DOCKERFILE = """\
FROM {image}
USER root
{installing}COPY . /repro
"""
_INSTALLING = """\
RUN python3 -c 'import ensurepip' 2>/dev/null || \\
    {{ apt-get update && apt-get install -y python3-venv ca-certificates git g++ python3-dev; }}
COPY {side} /{side}
RUN cd /{side} && python3 -m venv {options} env && env/bin/pip install --no-deps -r requirements.txt
"""


def _name_in(text: str) -> str:
    """Of a requirement, or of a wheel's file."""
    is_a_file = text.endswith(".whl") and "://" not in text
    return canonicalize_name(re.split("-" if is_a_file else r"[ @\[=<>!~;]", text)[0])


@dataclass(frozen=True)
class ReproSide:
    name: str  # good or bad
    cell: Cell
    request: Request
    recipe: Recipe
    seen: Fingerprint
    conditions: Mapping[str, str]  # its `env.*` and `set.*`
    own_conditions: Mapping[str, str]  # that the other side lacks
    needed: Collection[str] | None  # the packages, where that is not all of them
    unpublished: Collection[str]
    may_attach: bool  # the user's own wheels

    def _needs(self, name: str) -> bool:
        return self.needed is None or _name_in(name) in self.needed

    @property
    def packages(self) -> dict[str, str]:
        return {n: v for n, v in self.seen.get("packages", {}).items() if self._needs(n)}

    @property
    def own_wheels(self) -> list[Attachment]:
        files = (file for step in self.recipe.steps.values() for file in step.attachments)
        return [file for file in files if file.name.endswith(".whl") and self._needs(file.name)]

    def _sources(self) -> dict[str, str]:
        """By package: the requirement that says where it came from, if no index."""
        steps, kinds = self.recipe.steps.values(), ("requirements", "pinned")
        lines = [line for step in steps for kind in kinds for line in step.inputs.get(kind, ())]
        for wheel in (wheel for step in steps for wheel in step.wheels if wheel.source):
            assert wheel.source
            url = re.sub("^/", "file:///", wheel.source.repository)
            lines.append(f"{wheel.steps['compile'].inputs['name']} @ git+{url}@{wheel.source.sha}")
        return {_name_in(line): line for line in lines if "://" in line}

    def _requirements(self) -> Iterator[str]:
        """Every package at its version, to install without a resolver."""
        index = self.recipe.steps["torch"].inputs.get("index") if self.recipe.steps else None
        variant = re.search(r"(\.dev\d+)?\+(cpu|cu\d+)$", self.packages.get("torch", ""))
        if index:
            yield f"--extra-index-url {index['url']}"
        elif variant:
            channel = "/nightly" if variant[1] else ""
            yield f"--extra-index-url {Mirrors.torch}{channel}/{variant[2]}"
        yield "--find-links ."
        wheels, sources = {_name_in(file.name) for file in self.own_wheels}, self._sources()
        withheld = {*self.unpublished, *wheels} - (wheels if self.may_attach else set())
        for name, version in self.packages.items():
            if name in withheld and name not in sources:  # an index might have another of that name
                yield f"# {name}=={version} came from a file or a folder. Name its wheel here."
            else:
                yield sources.get(name, f"{name}=={version}")

    def files(self) -> dict[str, str]:
        files = {"requirements.txt": "\n".join(self._requirements())}
        if uses_images(self.request.runtime):
            base = self.recipe.base
            image = (
                f"{base.reference.partition('@')[0]}@{base.digest}"
                if base.digest
                else base.reference
            )
            options = "--system-site-packages" * (self.request.start == "image")
            installing = _INSTALLING.format(side=self.name, options=options) * bool(
                self.recipe.steps
            )
            files["Dockerfile"] = _DOCKERFILE.format(image=image, installing=installing).rstrip()
        if settings := settings_of(self.conditions):
            lines = (setting_line(name, value) for name, value in settings.items())
            files["sitecustomize.py"] = "\n".join(
                ["# Python runs this first.", "import torch", *lines]
            )
        return {f"{self.name}/{name}": f"{text}\n" for name, text in files.items()}

    def _facts(self, on_gpu: bool) -> dict[str, str]:
        """Under the names that run.py gives them when it checks a side."""
        seen, build = self.seen, self.seen.get("build", {})
        facts = {
            "Python": ".".join(seen.get("python", "").split(".")[:2]),
            "torch's commit": seen.get("commit"),
            "torch's CUDA": seen.get("cuda"),
            "cuDNN": seen.get("cudnn") if on_gpu else None,
            **{f"torch's {name}": value for name, value in build.items() if name.isupper()},
            **self.packages,
        }
        return {name: value for name, value in facts.items() if value}

    def for_run_py(self, other: "ReproSide", on_gpu: bool) -> dict[str, Any]:
        own, theirs = self._facts(on_gpu), other._facts(on_gpu)
        names = list(changed_facts(own, theirs))
        # Flags hold paths and a compiler's habits, so they count only if nothing else differs.
        names = [n for n in names if not re.fullmatch(r"torch's [A-Z]\w*(?<!CUDA)", n)] or names
        variables, cudnn = (
            {**dict(self.request.build), **variables_of(self.conditions)},
            self.request.cudnn,
        )
        if cudnn != BUNDLED:
            variables["PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"] = "1"
        if is_path(cudnn):
            major = str(self.seen.get("cudnn")).partition(".")[0]
            variables |= {"LD_LIBRARY_PATH": cudnn, "LD_PRELOAD": f"libcudnn.so.{major}"}
        python = self.cell.environment.python if self.cell.environment else ""
        is_the_same = self.request == other.request or self.conditions != other.conditions
        has_all_that_differs = self.recipe.base == other.recipe.base and not any(
            axis != "cudnn" and not numbers(value) for axis, value in self.request.libraries.items()
        )
        return {
            "python": python.replace(f"{Path.home()}{os.sep}", "~/", 1)
            if cudnn == BUNDLED or is_path(cudnn)
            else "",
            "version": own.get("Python", "3"),
            "variables": variables,
            "must_have": {name: own.get(name) for name in [*names, *({"torch"} & own.keys())]},
            "is_told_apart": bool(names) or is_the_same or has_all_that_differs,
        }


def run_py_sides(sides: Sequence[ReproSide], on_gpu: bool) -> dict[str, Any]:
    return {a.name: a.for_run_py(b, on_gpu) for a, b in zip(sides, sides[::-1], strict=True)}

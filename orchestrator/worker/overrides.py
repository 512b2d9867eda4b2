"""Whether a timed process really had what its cell's label says."""

from __future__ import annotations

import os
import sys
from pathlib import PurePosixPath
from typing import Iterable, Iterator, Mapping

from . import machine
from .inspecting.stack import is_the_users
from .protocol import Job

_SEARCH_PATHS = ("PATH", "LD_PRELOAD")  # ends of names. Programs add to these as they start
# Wheels share these top-level names with each other, or ship them by mistake.
_NOT_ITS_OWN = {"nvidia", "test", "tests", "benchmarks", "docs", "examples", "scripts", "tools"}


def _modules_in(record: str) -> dict[str, str]:
    """The outermost modules of a wheel's file list, with their files."""
    files = [row.partition(",")[0] for row in record.splitlines()]
    packages = {file[: -len("__init__.py")] for file in files if file.endswith("/__init__.py")}
    found = {}
    for file in (file for file in files if file.endswith((".py", ".so"))):
        parts = file.split("/")
        parts = parts[:-1] if parts[-1] == "__init__.py" else parts
        is_inner = any("/".join([*parts[:n], ""]) in packages for n in range(1, len(parts)))
        if parts and not is_inner and parts[0] not in (*_NOT_ITS_OWN, ".."):
            found[".".join(part.partition(".")[0] for part in parts)] = file
    return found


def expected_modules(job: Job) -> dict[str, list[str]]:
    """By module, the axis that installed it and its file."""
    found: dict[str, list[str]] = {}
    left = dict(job.packages)
    for name, _, info in machine.distributions() if left else ():
        if axis := left.pop(name, None):
            modules = _modules_in(machine.read_text(info / "RECORD"))
            own = {m: file for m, file in modules.items() if m.lower() == name.replace("-", "_")}
            for module, file in (own or modules).items():
                found[module] = [axis, str(info.parent.resolve() / file)]
    return found


def files_of(modules: Iterable[str]) -> dict[str, str]:
    """Of those that this process has imported."""
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in modules}
    return {name: os.path.realpath(file) for name, file in files.items() if file}


def _other_copies(files: Mapping[str, str], job: Job) -> Iterator[str]:
    for module, file in files.items():
        axis, expected = job.modules[module]
        # A package may have a compiled twin beside it, and uv may link to its cache.
        folders = (PurePosixPath(path).parent for path in (expected, os.path.realpath(expected)))
        if PurePosixPath(file).parent in folders:
            continue
        if not is_the_users(file, job.files):
            yield (
                f"it imported {module} from {file}, and not the copy that {axis} installed. Start "
                "it with plain `python`, and take that folder off PYTHONPATH and sys.path"
            )
        else:
            own = os.path.relpath(file, job.files)
            yield (
                f"it imported {module} from your own {own}, which hides the copy that {axis} "
                "installed. Leave it out of `files`"
            )


def _other_settings(settings: Mapping[str, str], job: Job) -> Iterator[str]:
    for name, wanted in job.axes["set"].items():
        if (found := settings.get(name, wanted)) != wanted:
            yield (
                f"it changed set.{name} from {wanted} to {found} itself, so the cell's value was "
                "not measured. Take that line out of it, or the axis out of the matrix"
            )


def _other_variables(changed: Mapping[str, str], job: Job) -> Iterator[str]:
    for name, wanted in job.axes["env"].items():
        # `unset` leaves the choice to the program, which may then set a default of its own.
        if wanted is None or (found := changed.get(name, wanted)) == wanted:
            continue
        if not (name.endswith(_SEARCH_PATHS) and set(wanted.split(":")) <= set(found.split(":"))):
            yield (
                f"it gave {name} another value itself, so the cell's env.{name} was not measured. "
                "Let it set that only where it is unset, or take the axis out of the matrix"
            )


def problem(
    job: Job, files: Mapping[str, str], settings: Mapping[str, str], changed: Mapping[str, str]
) -> str | None:
    """By a process's modules, its settings, and the variables that it changed."""
    reasons = [
        _other_copies(files, job),
        _other_settings(settings, job),
        _other_variables(changed, job),
    ]
    return next((reason for own in reasons for reason in own), None)

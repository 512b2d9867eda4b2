"""Which installed packages this process has imported, and which those depend on."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from .. import machine
from ..protocol import InstalledPackage
from ..results import Profile

_ASKED = re.compile(r"^Requires-Dist: (.+)", re.MULTILINE)
_REQUIRED = re.compile(r"^Requires-Dist: ([\w.-]+)(?![^\n]*\bextra\b)", re.MULTILINE)


_variables_read: dict[str, str] = {}  # and the file that last asked for each


def watch_the_variables() -> None:
    """Those that are asked for by name. A copy of them all says nothing."""
    mapping: Any = type(os.environ)
    get_item = mapping.__getitem__

    def noting(own: object, name: str) -> object:
        caller: Any = sys._getframe(1)
        if caller.f_code.co_name not in ("__iter__", "copy"):
            while caller.f_back and caller.f_code.co_name in ("get", "getenv", "__contains__"):
                caller = caller.f_back
            _variables_read[name] = caller.f_code.co_filename
        return get_item(own, name)

    mapping.__getitem__ = noting


def _is_imported(name: str, info: Path, files: set[str]) -> bool:
    """A .pth file runs as Python starts. An editable install lists none of its modules."""
    listed = [row.partition(",")[0] for row in machine.read_text(info / "RECORD").splitlines()]
    if any(file in files or file.endswith(".pth") for file in listed):
        return True
    modules = machine.read_text(info / "top_level.txt").split() or [name.replace("-", "_")]
    return not listed and any(module in sys.modules for module in modules)


def variables_asked_for() -> tuple[tuple[str, ...], dict[str, str]]:
    """All of them, and those that are not set, each with the file that asked."""
    asked, names = dict(_variables_read), set(os.environ)
    # As by dict(os.environ), which asks for each.
    read = () if asked.keys() >= names else tuple(sorted(map(str, asked)))
    return read, {str(name): file for name, file in asked.items() if name not in names}


def packages_in_use() -> Profile:
    installed = {name: info for name, _, info in reversed(list(machine.distributions()))}
    folders = {f"{info.parent}/" for info in installed.values()}
    # Not by getattr, which would make a lazy module load.
    paths = [
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    ]
    files = {p[len(f) :] for p in paths if isinstance(p, str) for f in folders if p.startswith(f)}
    imported = [name for name, info in installed.items() if _is_imported(name, info, files)]
    required = list(imported)
    for name in required:
        for typed in _REQUIRED.findall(machine.read_text(installed[name] / "METADATA")):
            other = machine.canonical_name(typed)
            if other in installed and other not in required:
                required.append(other)
    # torch asks for NVIDIA's libraries through the extras of cuda-toolkit.
    required += [n for n in installed if "cuda-toolkit" in required and n.startswith("nvidia-")]
    unpublished = [name for name, info in installed.items() if machine.is_unpublished(info)]
    return Profile(
        imported=tuple(imported),
        required=tuple(sorted(set(required))),
        unpublished=tuple(unpublished),
    )


def _files_digest(info: Path) -> str:
    """Sizes are those on disk, so that most edits by hand show."""
    rows = [row.rsplit(",", 2) for row in machine.read_text(info / "RECORD").splitlines()]
    shipped = sorted(r for r in rows if r[1:] and r[1] and not r[0].startswith(("..", info.name)))
    digest = hashlib.sha256()
    for name, checksum, _ in shipped:
        with contextlib.suppress(OSError):
            digest.update(f"{name} {checksum} {(info.parent / name).stat().st_size}".encode())
    return digest.hexdigest()[:12]


def _is_compiled_by_conda(info: Path) -> bool:
    is_pure = "-none-any" in machine.read_text(info / "WHEEL")
    return "conda" in machine.read_text(info / "INSTALLER") and not is_pure


def _top_level(info: Path) -> list[str]:
    files = (row.partition(",")[0] for row in machine.read_text(info / "RECORD").splitlines())
    return sorted({file.partition("/")[0] for file in files if file.endswith(".py")})


def installed_packages() -> dict[str, InstalledPackage]:
    """Every installed package, with what it asks of others."""
    return {
        name: InstalledPackage(
            version,
            _ASKED.findall(machine.read_text(info / "METADATA").partition("\n\n")[0]),
            _files_digest(info),
            machine.is_unpublished(info),
            _is_compiled_by_conda(info),
            _top_level(info),
        )
        for name, version, info in reversed(list(machine.distributions()))
    }

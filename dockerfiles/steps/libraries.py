"""Puts shared libraries in the place of an environment's own, and packages taken from elsewhere.

Every copy that the environment owns becomes a link to the new one, since a path built into a
binary beats LD_LIBRARY_PATH. That variable covers the copies that aren't ours to change.
"""

from __future__ import annotations

import compileall
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Collection, Iterator

from packages import INPUTS, SITE, install_into, installed

_FOLDER = Path(sys.prefix, "lib/swapped")
_IN_AN_IMAGE = "MATRIX_VENV" in os.environ
_ALWAYS_LOADED = re.compile(
    r"nvidia-(cublas|cuda-(runtime|nvrtc|cupti)|cufft|curand|cusolver|cusparse|nvjitlink)(-cu\d+)?"
)
_MISSING = re.compile(r"(\S+) => not found")
_TOO_OLD = re.compile(r"([^/\s]+): version `(\S+)' not found")


def of_the_toolkit(release: str) -> dict[str, str]:
    """The versions of a CUDA release's libraries, as NVIDIA's own package lists them."""
    with tempfile.TemporaryDirectory() as folder:
        wanted = {"requirements": [f"cuda-toolkit=={release}"]}
        if not install_into(sys.executable, wanted, "--no-deps", "--target", folder):
            sys.exit(1)
        (toolkit,) = metadata.distributions(path=[folder])
        lines = toolkit.requires or []
    pins = (re.match(r"([\w-]+)[^;]*?[=>]=(\d+(?:\.\d+)*)", line) for line in lines)
    own = {name for name in installed() if "nvidia-cuda-nvcc" not in name}
    return {p[1]: p[2] for p in pins if p and (_ALWAYS_LOADED.fullmatch(p[1]) or p[1] in own)}


def _copies(names: Collection[str]) -> Iterator[Path]:
    for parent, folders, files in os.walk("/" if _IN_AN_IMAGE else sys.prefix):
        folders[:] = [f for f in folders if parent != "/" or f not in ("proc", "sys", "matrix")]
        yield from (Path(parent, name) for name in files if name in names)


def stand_in(libraries: Collection[Path]) -> None:
    by_name = {library.name: library for library in libraries}
    for copy in [
        copy
        for copy in _copies(by_name)
        if copy.parent.resolve() != by_name[copy.name].parent.resolve()
    ]:
        # ldconfig would point a link back at the file behind it.
        behind = copy.resolve() if _IN_AN_IMAGE and copy.is_symlink() else copy
        for old in {copy, behind} - {by_name[copy.name].resolve()}:
            old.unlink(missing_ok=True)
            old.symlink_to(by_name[copy.name])
    folders = sorted({f"{library.parent}\n" for library in libraries})
    Path(sys.prefix, "library-folders.txt").write_text("".join(folders))


def _copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # it may be a link into another environment
    shutil.copyfile(source, target)
    target.chmod(0o755)
    return target


def _lacked_by(binaries: Collection[Path]) -> set[str]:
    path = ":".join(filter(None, [str(_FOLDER), os.environ.get("LD_LIBRARY_PATH")]))
    variables = {**os.environ, "LD_LIBRARY_PATH": path, "LC_ALL": "C"}
    done = subprocess.run(["ldd", *binaries], env=variables, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    too_old = dict(_TOO_OLD.findall(printed))
    if glibc := next((v for v in too_old.values() if v.startswith("GLIBC_")), None):
        sys.exit(
            f"error: what was taken needs {glibc.replace('_', ' ')}, and this system's is older"
        )
    missing = set(_MISSING.findall(printed))
    return (missing - {copy.name for copy in _copies(missing)} if missing else set()) | set(too_old)


def take_the_attached() -> list[Path]:
    """With what they need and this environment lacks. Returns the libraries."""
    site = INPUTS / "site"
    files = [_copy(f, SITE / f.relative_to(site)) for f in site.rglob("*") if f.is_file()]
    for file in (file for file in files if file.suffix == ".py"):
        compileall.compile_file(file, quiet=2)
    taken = [_copy(file, _FOLDER / file.name) for file in INPUTS.glob("lib/*")]
    binaries = [*taken, *(file for file in files if ".so" in file.suffixes)]
    spare = {file.name: file for file in INPUTS.glob("needs/*")}
    while binaries and (names := sorted(_lacked_by(binaries) & spare.keys())):
        print("note: it also takes", *names)
        taken += [_copy(spare.pop(name), _FOLDER / name) for name in names]
    return taken

"""Things on this machine that go into a build: wheels, cuDNN folders, toolkits, Pythons."""

import os
import re
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path

from uv import find_uv_bin

from ..model.errors import MatrixError
from ..model.recipe import Attachment
from ..model.text import digest


def wheel_file(path: Path) -> Attachment:
    """Named by its members' checksums, which saves reading a gigabyte."""
    try:
        with zipfile.ZipFile(path) as wheel:
            members = [(member.filename, member.CRC) for member in wheel.infolist()]
    except (OSError, zipfile.BadZipFile) as error:
        raise MatrixError(f"{path} is not a readable wheel: {error}") from None
    return Attachment(path.name, path.resolve(), digest(members))


def attached(path: Path, name: str | None = None) -> Attachment:
    real = path.resolve()
    return Attachment(
        name or path.name, real, digest([real.name, real.stat().st_size, real.stat().st_mtime])
    )


def cudnn_folder(folder: Path) -> tuple[Attachment, ...]:
    """Its libraries by soname, and any headers. The folder may hold much else."""
    for place in (folder, folder / "lib", folder / "lib64"):
        found = sorted(p for p in place.glob("libcudnn*.so.*") if re.search(r"\.so\.\d+$", p.name))
        majors = {path.suffix for path in found if path.name.startswith("libcudnn.so")}
        if len(majors) > 1:
            raise MatrixError(f"{place} holds several major versions of cuDNN; keep one in it")
        if majors:
            roots = [place / "include", place.parent / "include", place]
            roots.append(place.parent.parent / "include" / place.name)  # Debian's layout
            roots.append(place.parent.parent / "include")
            headers = next(
                (
                    h
                    for root in roots
                    if (root / "cudnn.h").exists() and (h := sorted(root.glob("cudnn*.h")))
                ),
                [],
            )
            return tuple(attached(path) for path in [*found, *headers] if path.exists())
    raise MatrixError(f"{folder} holds no libcudnn.so.N; give the folder of cuDNN's libraries")


def toolkits() -> dict[str, Path]:
    """Version -> folder, starting with the one that this shell would use."""
    nvcc = shutil.which("nvcc")
    homes = [
        os.environ.get("CUDA_HOME"),
        nvcc and Path(nvcc).resolve().parents[1],
        "/usr/local/cuda",
    ]
    found: dict[str, Path] = {}
    for home in [*map(Path, filter(None, homes)), *sorted(Path("/usr/local").glob("cuda-*"))]:
        if os.access(home / "bin/nvcc", os.X_OK):
            printed = subprocess.run(
                [home / "bin/nvcc", "--version"], capture_output=True, text=True
            )
            if match := re.search(r"release (\d+\.\d+)", printed.stdout):
                found.setdefault(match[1], home.resolve())
    return found


def default_toolkits() -> tuple[str, ...]:
    """Those to choose from when a cell names none. CUDA_HOME leaves no choice."""
    found = tuple(toolkits())
    return found[:1] if os.environ.get("CUDA_HOME") else found


def gcc_version(compiler: str) -> str | None:
    """None for another compiler, or one that isn't here."""
    try:
        done = subprocess.run([*shlex.split(compiler), "--version"], capture_output=True, text=True)
    except (OSError, ValueError):
        return None
    version = re.search(r"\) (\d+\.\d+)", done.stdout)
    return version[1] if version and "Free Software Foundation" in done.stdout else None


def pythons() -> set[str]:
    """The minor versions that a venv can be made from without a download."""
    command = [find_uv_bin(), "python", "list", "--only-installed", "--no-config"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    return set(re.findall(r"^cpython-(3\.\d+)\.\d+-", printed, re.MULTILINE))

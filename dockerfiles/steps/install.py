"""`install.py torch|packages|swaps`: fills the venv that runs it, in an image or on the host."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable

from companions import limits_for
from libraries import of_the_toolkit, stand_in, take_the_attached
from links import base_python, folders_of, link
from packages import INPUTS, SITE, attached_wheels, inputs, install, installed, uv_pip

_CUDNN = SITE / "nvidia/cudnn"
_LIBRARY = re.compile(r"lib[\w-]+\.so(\.\d+)+")


def _as_requirements(wheels: list[str]) -> list[str]:
    return [Path(wheel).as_uri() for wheel in wheels]


def _install_options(step: dict[str, Any]) -> list[str]:
    # uv would take a rebuilt wheel from a local folder for the copy in its cache.
    return [f"--reinstall-package={name}" for name in step.get("stamps", ())]


def _add_torch_index(index: dict[str, Any]) -> None:
    """PyTorch's index has the +cuNNN builds, and stale copies of much else.

    Its pages for torch's own family are always read. For any other package it comes after the
    user's indexes, whose order and strategy stay as they are.
    """
    own = [os.environ.get("UV_INDEX"), os.environ["UV_DEFAULT_INDEX"]]
    links = [os.environ.get("UV_FIND_LINKS"), *index["pages"]]
    os.environ["UV_INDEX"] = " ".join(filter(None, own))
    os.environ["UV_DEFAULT_INDEX"] = index["url"]
    os.environ["UV_FIND_LINKS"] = ",".join(filter(None, links))


def _overlay() -> None:
    """See the base interpreter's packages, behind our own."""
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders_of(base_python())]
    (SITE / "_base.pth").write_text("".join(lines))


def torch(step: dict[str, Any]) -> None:
    if step.get("overlay"):
        _overlay()
    wanted = [*step.get("requirements", ()), *_as_requirements(attached_wheels())]
    if step.get("overlay") and wanted:
        sys.path += folders_of(base_python())
        if (own := installed().get("torch")) and own.version == step["version"]:
            return
        followers = [name for name in step["followers"] if name in installed()]
        install(
            [*wanted, *followers],
            "--only-binary=torch",
            *_install_options(step),
            constraints=limits_for(step["version"]),
            overrides=step["unresolved"],
            replacing=["torch", *followers],
        )
    else:
        install(wanted, "--only-binary", "torch", *_install_options(step))
    for companion in step.get("companions", ()):
        install([companion], needed=False)
    if step.get("unset"):  # the worker removes them, since a Dockerfile can't
        Path(sys.prefix, "unset-variables.txt").write_text("\n".join(step["unset"]))


def _as_many_as_fit(pins: list[str], fit: Callable[[list[str]], bool]) -> list[str]:
    """A pin that the rest can't live with leaves only its package's name."""
    chosen = [re.sub(r"===?[^ ;]+| --hash\S+", "", pin) for pin in pins]

    def put_back(start: int, end: int) -> None:
        """By halves, since a lock has hundreds, and few of them are in the way."""
        if fit([*chosen[:start], *pins[start:end], *chosen[end:]]):
            chosen[start:end] = pins[start:end]
        elif end - start > 1 and (end - start < len(pins) or fit(chosen)):
            put_back(start, middle := (start + end) // 2)
            put_back(middle, end)

    if pins:
        put_back(0, len(pins))
    return chosen


def packages(step: dict[str, Any]) -> None:
    pinned, own = step.get("pinned", ()), installed().get("torch")
    wanted = [*step.get("requirements", ()), *pinned, *_as_requirements(attached_wheels())]
    if (yielding := step.get("yielding", [])) and own:
        wanted.append("torch")  # so that its own needs count

    def with_these(more: list[str], *options: str) -> bool:
        # What the user's own requirements list may be built, unless it has been moved.
        moved = [re.split(r"[^\w.-]", line)[0] for line in (*pinned, *{*more} - {*yielding})]
        unbuilt = moved if step.get("requirements") or yielding else [":all:"]
        return install(
            [*wanted, *more],
            *options,
            *(f"--only-binary={name}" for name in unbuilt if step.get("wheels_only")),
            *_install_options(step),
            constraints=[*step.get("constraints", ()), *(limits_for(own.version) if own else ())],
            overrides=[*pinned, *step.get("unresolved", ())],
            needed=not options,
        )

    with_these(_as_many_as_fit(yielding, lambda pins: with_these(pins, "--dry-run", "--quiet")))


def _cuda_major() -> str:
    """From torch's own record, without importing it, or else from the toolkit."""
    for entry in sys.path:
        if (record := Path(entry, "torch/version.py")).exists():
            if match := re.search(r"^cuda\b.*= ['\"](\d+)\.", record.read_text(), re.MULTILINE):
                return match[1]
            sys.exit("error: this torch is CPU-only, so it has no library of CUDA's to swap")
    if shutil.which("nvcc"):
        printed = subprocess.check_output(["nvcc", "--version"], text=True)
        return str(re.findall(r"release (\d+)", printed)[0])
    sys.exit("error: this environment has no torch and no CUDA toolkit to swap a library under")


def _copy_cudnn() -> None:
    bundled = [name for name in installed([str(SITE)]) if re.fullmatch(r"nvidia-cudnn-cu\d+", name)]
    if bundled and not uv_pip("uninstall", *bundled):
        sys.exit(1)
    for source in INPUTS.glob("*cudnn*"):
        target = _CUDNN / ("include" if source.suffix == ".h" else "lib") / source.name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)


def _nvidias_libraries() -> list[Path]:
    """Those in this venv itself, but for cuDNN."""
    own = (d for name, d in installed([str(SITE)]).items() if re.match(r"nvidia-(?!cudnn)", name))
    files = (SITE / file for package in own for file in package.files or ())
    return [path for path in files if _LIBRARY.fullmatch(path.name)]


def swaps(step: dict[str, Any]) -> None:
    """Replace libraries that torch pins, which is why no resolver may look at them."""
    lines, cudnn = list(step.get("libraries", ())), step.get("cudnn")
    if cudnn == "attached":
        _copy_cudnn()
    elif cudnn:
        lines.append(f"nvidia-cudnn-cu{{cuda}}=={cudnn}")
    if step.get("cuda_release") or any("{cuda}" in line for line in lines):
        major = str(step.get("cuda_major") or _cuda_major())
        lines = [line.replace("{cuda}", major) for line in lines]
    if release := step.get("cuda_release"):
        if not release.startswith(f"{major}."):
            sys.exit(f"error: this torch was built for CUDA {major}, and can't load CUDA {release}")
        named = [line.partition("=")[0] for line in lines]
        lines += [f"{n}=={v}" for n, v in of_the_toolkit(release).items() if n not in named]
    links, is_an_overlay = step.get("links"), (SITE / "_base.pth").exists()
    if unwanted := [n for n in (links["hidden"] if links else ()) if n in installed([str(SITE)])]:
        uv_pip("uninstall", *unwanted)  # before another package writes the same files
    install([*lines, *_as_requirements(attached_wheels())], "--no-deps", *_install_options(step))
    # The worker preloads cuDNN's front library, which finds the other parts beside it.
    first = list(_CUDNN.glob("lib/libcudnn.so.*")) if cudnn else []
    own = _nvidias_libraries() if is_an_overlay and lines else []
    if links:
        link(links["borrowed"], links["hidden"], has_own_cudnn=bool(cudnn))
        first += [] if links["checks_cudnn"] else _CUDNN.glob("lib/libcudnn.so.*")
    elif is_an_overlay:
        (SITE / "nvidia/__init__.py").unlink(missing_ok=True)  # it would hide the base's
    if libraries := [*own, *take_the_attached()]:
        stand_in(libraries)
    Path(sys.prefix, "swapped.txt").write_text("".join(f"{path}\n" for path in first))


if __name__ == "__main__":
    os.umask(0o022)
    if index := inputs().get("index"):
        _add_torch_index(index)
    {"torch": torch, "packages": packages, "swaps": swaps}[sys.argv[1]](inputs())

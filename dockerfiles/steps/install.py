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
from links import base_python, folders_of, link
from packages import INPUTS, SITE, attached_wheels, inputs, install, installed, uv_pip

_CUDNN = SITE / "nvidia/cudnn"
_LIBRARY = re.compile(r"lib(cublas|cublasLt|nccl|cusparseLt)\.so\.\d+")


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
            sys.exit("error: this torch is CPU-only, so it has no cuDNN to swap")
    if shutil.which("nvcc"):
        printed = subprocess.check_output(["nvcc", "--version"], text=True)
        return str(re.findall(r"release (\d+)", printed)[0])
    sys.exit("error: this environment has no torch and no CUDA toolkit to swap cuDNN under")


def _copy_cudnn() -> None:
    bundled = [name for name in installed([str(SITE)]) if re.fullmatch(r"nvidia-cudnn-cu\d+", name)]
    if bundled and not uv_pip("uninstall", *bundled):
        sys.exit(1)
    for source in INPUTS.glob("*cudnn*"):
        target = _CUDNN / ("include" if source.suffix == ".h" else "lib") / source.name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)


def _libraries_of(names: list[str]) -> list[Path]:
    own = installed([str(SITE)])
    files = [SITE / file for name in names for file in own[name].files or ()]
    return [path for path in files if _LIBRARY.fullmatch(path.name)]


def swaps(step: dict[str, Any]) -> None:
    """Replace libraries that torch pins, which is why no resolver may look at them."""
    wanted = [*step.get("libraries", ()), *_as_requirements(attached_wheels())]
    cudnn = step.get("cudnn")
    if cudnn == "attached":
        _copy_cudnn()
    elif cudnn:
        wanted.append(f"nvidia-cudnn-cu{step.get('cuda_major') or _cuda_major()}=={cudnn}")
    install(wanted, "--no-deps", *_install_options(step))
    # The worker preloads these. cuDNN's front library finds the other parts beside it.
    first = list(_CUDNN.glob("lib/libcudnn.so.*")) if cudnn else []
    own = _libraries_of([name for name in installed([str(SITE)]) if "nvidia-" in name])
    if links := step.get("links"):
        link(links["borrowed"], links["hidden"], has_own_cudnn=bool(cudnn))
        first += [] if links["checks_cudnn"] else _CUDNN.glob("lib/libcudnn.so.*")
    elif (SITE / "_base.pth").exists():
        first += [path for path in own if "cusparseLt" not in path.name]
        (SITE / "nvidia/__init__.py").unlink(missing_ok=True)  # it would hide the base's
    if step.get("under_source_build"):  # which heeds LD_LIBRARY_PATH, unlike a wheel
        folders = sorted({f"{path.parent}\n" for path in own})
        Path(sys.prefix, "library-folders.txt").write_text("".join(folders))
    Path(sys.prefix, "swapped.txt").write_text("".join(f"{path}\n" for path in first))


if __name__ == "__main__":
    os.umask(0o022)
    if index := inputs().get("index"):
        _add_torch_index(index)
    {"torch": torch, "packages": packages, "swaps": swaps}[sys.argv[1]](inputs())

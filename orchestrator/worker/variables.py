"""The environment variables that benchmarks run with."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any, Iterable, Mapping

from .machine import read_text
from .mirror.layout import NO_TRACKING
from .script.launching import python_shims

_OF_THE_DRIVER = re.compile(r"/\.singularity\.d/libs|/usr/local/(nvidia/lib|cuda/compat)")
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


def _prepend(variables: dict[str, str], name: str, entries: Iterable[object]) -> None:
    joined = ":".join(filter(None, [*map(str, entries), variables.get(name)]))
    if joined:
        variables[name] = joined


def _load_swapped_libraries_first(variables: dict[str, str]) -> None:
    """Only a library that is already loaded beats the search path built into torch."""
    swapped = [Path(line) for line in read_text(Path(sys.prefix, "swapped.txt")).splitlines()]
    folders = read_text(Path(sys.prefix, "library-folders.txt")).splitlines()
    folders += [str(path.parent) for path in swapped]
    _prepend(variables, "LD_LIBRARY_PATH", dict.fromkeys(folders))
    # By name, since LD_PRELOAD splits a path at its spaces.
    _prepend(variables, "LD_PRELOAD", (path.name for path in swapped))
    if any(path.name.startswith("libcudnn") for path in swapped):
        variables["PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"] = "1"  # it refuses any downgrade


def of_cell(job: Mapping[str, Any]) -> dict[str, str]:
    """The environment's own variables, changed by the cell's `env.*`."""
    # An NVCR image sets these for its own torch, which this environment replaces.
    unset = read_text(Path(sys.prefix, "unset-variables.txt")).splitlines()
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    if job["axes"]["set"].get("deterministic") == "on":
        variables.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS refuses without it
    for name, value in job["axes"]["env"].items():
        if value is None:
            variables.pop(name, None)
        else:
            variables[name] = value
    return variables


def _keep_the_drivers_folders(variables: dict[str, str]) -> None:
    """A container finds the driver through LD_LIBRARY_PATH, which an axis may have replaced."""
    own = list(filter(None, variables.get("LD_LIBRARY_PATH", "").split(":")))
    given = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    if lost := [folder for folder in given if _OF_THE_DRIVER.match(folder) and folder not in own]:
        variables["LD_LIBRARY_PATH"] = ":".join([*own, *lost])


def _with_defaults(
    variables: Mapping[str, str], job: Mapping[str, Any], defaults: Mapping[str, str]
) -> dict[str, str]:
    """But for those that an axis unsets."""
    return {**{n: v for n, v in defaults.items() if n not in job["axes"]["env"]}, **variables}


def for_benchmarks(job: Mapping[str, Any], root: Path) -> dict[str, str]:
    variables = of_cell(job)
    _keep_the_drivers_folders(variables)
    _load_swapped_libraries_first(variables)
    _prepend(variables, "PATH", [python_shims(root), Path(sys.executable).parent])
    _prepend(variables, "PYTHONPATH", (root / "files" / path for path in job["import_paths"]))
    if job["mirror"]:
        variables.update({n: v for n, v in NO_TRACKING.items() if n not in job["axes"]["env"]})
    variables["MATRIX_DATA"] = str(root / "data")
    return _with_defaults(variables, job, {"PYTHONHASHSEED": "0"})


def with_empty_caches(
    variables: Mapping[str, str], job: Mapping[str, Any], folder: Path
) -> dict[str, str]:
    """Kernels that an earlier process compiled would hide the cost of the first call."""
    return _with_defaults(variables, job, {name: str(folder / name) for name in _CACHES})


def changed(now: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Those that a process set for itself."""
    return {name: value for name, value in now.items() if given.get(name) != value}

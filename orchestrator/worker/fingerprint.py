"""What this process really loaded and had set. Read after the work, since loading is lazy."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from pathlib import Path
from typing import Any, Callable, Mapping

from . import libraries, profilers, settings
from .protocol import Fingerprint, Job
from .secrets import bears_on_speed, shown

_LIBRARY = re.compile(
    r"lib(cudnn|cublas|cudart|cuda\.|nccl|nvrtc|nvJitLink|cufft|cusparse|cusolver|curand"
    r"|gomp|iomp|omp|mkl|openblas|scipy_openblas|blas|blis|jemalloc|tcmalloc)[^/]*$"
)
# Set by us or by torch to a path or an id that differs in every process.
_INCIDENTAL = {
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR",
    "TORCHELASTIC_ERROR_FILE",
    "TORCHELASTIC_RUN_ID",
}
# mpirun tells each rank who and where it is.
_OF_A_LAUNCH = re.compile(
    r"OMPI_(?!MCA_)(COMM_|UNIVERSE|APP_|NUM_|FIRST|ARGV|COMMAND|FILE_)|OMPI_MCA_(orte|ess|pmix|initial|num_|shmem_RUNTIME)"
)


def speed_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: shown(name, value)
        for name, value in sorted(variables.items())
        if bears_on_speed(name) and name not in _INCIDENTAL and not _OF_A_LAUNCH.match(name)
    }


def telling_changes(changed: Mapping[str, str], job: Job) -> dict[str, str]:
    """Of the variables that a process set, those that bear on speed or fill in for an axis."""
    filled = [n for n, value in job.axes["env"].items() if value is None and n in changed]
    own = {name: shown(name, changed[name]) for name in filled}
    # Our own folder is another in every process.
    return {n: v.replace(job.root, ".") for n, v in {**own, **speed_variables(changed)}.items()}


def visible_gpus() -> list[str]:
    """Their UUIDs. Only for a process that has started CUDA."""
    driver, count, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), []
    driver.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        raw = ctypes.create_string_buffer(16)
        driver.cuDeviceGetUuid(raw, index)
        found.append("GPU-" + re.sub(r"(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-", raw.raw.hex()))
    return found


def mapped_libraries() -> list[str]:
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    paths = {line.split(None, 5)[-1] for line in lines if ".so" in line}
    return sorted(path for path in paths if _LIBRARY.match(Path(path).name))


def cudnn_text(number: int) -> str:
    scale = 10000 if number >= 90000 else 1000
    return f"{number // scale}.{number % scale // 100}.{number % 100}"


def _attempt(probe: Callable[[], Any]) -> Any:
    # Releases differ in what they offer, and a missing fact must not cost the timings.
    try:
        return probe()
    except Exception:
        return None


def _loaded_cudnn(torch: Any) -> str | None:
    # cudnn.version() raises on a downgrade, which is just when we most need the answer.
    number = _attempt(lambda: torch._C._cudnn.getVersionInt())
    number = number or _attempt(lambda: torch.backends.cudnn.version())
    return cudnn_text(number) if number else None


def _library_version(paths: list[str], stem: str) -> str | None:
    path = next((path for path in paths if Path(path).name.startswith(f"lib{stem}.so")), None)
    if path is None:
        return None
    library, value = ctypes.CDLL(path), ctypes.c_int()
    if stem == "nccl":
        library.ncclGetVersion(ctypes.byref(value))
        scale = 10000 if value.value >= 10000 else 1000
        return f"{value.value // scale}.{value.value % scale // 100}.{value.value % 100}"
    parts = []
    for which in range(3):
        library.cublasGetProperty(which, ctypes.byref(value))
        parts.append(str(value.value))
    return ".".join(parts)


def _build_settings(torch: Any) -> dict[str, str]:
    summary, _, listed = torch.__config__.show().partition("Build settings:")
    found = dict(re.findall(r"([A-Z][A-Z0-9_]+)=(.*?),(?= [A-Z][A-Z0-9_]+=|\s*$)", listed))
    for name, pattern in {
        "compiler": r"- ((?:GCC|clang) \S+)",
        "mkl": r"Math Kernel Library Version (\S+)",
        "onednn": r"(?:MKL-DNN|oneDNN) v(\S+)",
        "magma": r"Magma (\S+)",
        "cpu_capability": r"CPU capability usage: (.+)",
    }.items():
        if match := re.search(pattern, summary):
            found[name] = match[1]
    traits = {
        "has_mkl": _attempt(lambda: torch.backends.mkl.is_available()),
        "has_magma": _attempt(lambda: torch.cuda.has_magma),
        "cxx11_abi": _attempt(lambda: torch._C._GLIBCXX_USE_CXX11_ABI),
    }
    return {**found, **{name: str(value) for name, value in traits.items() if value is not None}}


def _torch_facts(torch: Any) -> Fingerprint:
    built_for = _attempt(lambda: torch._C._cudnn.getCompileVersion())
    return {
        "torch": _attempt(lambda: str(torch.__version__)),
        "commit": _attempt(lambda: torch.version.git_version),
        "cuda": _attempt(lambda: torch.version.cuda),
        "cudnn": _loaded_cudnn(torch),
        "cudnn_built_for": ".".join(map(str, built_for)) if built_for else None,
        "arch_list": (_attempt(lambda: torch._C._cuda_getArchFlags()) or "").split(),
        "build": _attempt(lambda: _build_settings(torch)) or {},
        "settings": settings.read(torch),
    }


def of_process() -> Fingerprint:
    torch = sys.modules.get("torch")
    facts: Fingerprint = _torch_facts(torch) if torch else {}
    mapped = mapped_libraries()
    return {
        **facts,
        "cublas": _attempt(lambda: _library_version(mapped, "cublas")),
        "nccl": _attempt(lambda: _library_version(mapped, "nccl")),
        "libraries": mapped,
        "shared_libraries": _attempt(libraries.loaded) or {},
        "variables_at_exit": speed_variables(os.environ),
        "affinity": sorted(os.sched_getaffinity(0)),
        "profiled": profilers.has_run(),
    }

"""What this machine can do, and what would spoil its timings."""

import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from ..hosts.machine import Machine
from ..model.errors import MatrixError
from ..model.hosts import Host
from ..model.text import counted, listed
from ..report.listing import Listing
from ..resolve import local
from ..runtimes.engine import Engine
from ..worker.headroom import memory_of_the_host, usable_cores

_GB_FOR_TWO_TORCHES = 15
_GPU_WAYS = {"cdi": "through CDI", "hook": "through NVIDIA's hook, as with --gpus"}


@dataclass(frozen=True)
class Check:
    name: str
    status: str  # ok, warning or absent
    detail: str


def _docker(has_gpu: bool) -> Iterator[Check]:
    try:
        engine = Engine(Host())
        info = engine.info
    except MatrixError as error:
        yield Check("docker", "absent", f"{error}. With runtime: auto, venvs are used")
        return
    yield Check(
        "docker", "ok", f"{'Podman' if engine.is_podman else 'engine'} {info['ServerVersion']}"
    )
    fix = "; until it is installed, runtime: auto uses venvs"
    if lacking := engine.lacks_to_build():
        yield Check("buildkit", "warning", lacking + fix)
    else:
        yield Check("buildkit", "ok", engine.command()[0])
    if has_gpu and (lacking := engine.lacks_for_gpus()):
        yield Check("gpu in docker", "warning", lacking + fix)
    elif has_gpu and engine.gpu_ways:
        yield Check("gpu in docker", "ok", _GPU_WAYS[engine.gpu_ways[0].way])


def _cpu() -> Check:
    cores, load = usable_cores(), os.getloadavg()[0]
    detail = f"{counted(cores, 'core')}, {memory_of_the_host() / 2**30:.0f} GiB, load {load:.1f}"
    governor = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    if load > cores / 2:
        return Check("cpu", "warning", f"{detail}; other work will add noise")
    if governor.exists() and (policy := governor.read_text().strip()) != "performance":
        return Check("cpu", "warning", f"{detail}; the {policy} governor adds noise")
    return Check("cpu", "ok", detail)


def _cache(folder: Path) -> Check:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(nearest).free / 1e9
    fine = free > _GB_FOR_TWO_TORCHES and os.access(nearest, os.W_OK)
    advice = (
        ""
        if fine
        else "; a torch takes about 6 GB, so point MATRIX_CACHE_DIR at a roomy, writable disk"
    )
    return Check("cache", "ok" if fine else "warning", f"{folder}, {free:.0f} GB free{advice}")


def _checks(machine: Machine) -> Iterator[Check]:
    yield Check("python", "ok", platform.python_version())
    yield _cpu()
    for i, gpu in enumerate(machine.gpus):
        yield Check(
            f"cuda:{i}",
            "ok",
            f"{gpu.name}, sm_{gpu.capability[0]}{gpu.capability[1]}, driver {gpu.driver}",
        )
    if not machine.gpus:
        yield Check(
            "gpu", "absent", "no NVIDIA GPU can be seen. With device: auto, the CPU is used"
        )
    yield from _docker(bool(machine.gpus))
    yield _cache(machine.cache.path)
    missing = [tool for tool in ("git", "c++", "ccache") if not shutil.which(tool)]
    toolkits = f"CUDA {listed(list(local.toolkits()))}" if local.toolkits() else "no nvcc"
    detail = (
        f"{toolkits}; source builds in a venv lack {listed(missing)}"
        if missing
        else f"git, c++, ccache, {toolkits}"
    )
    yield Check("compilers", "absent" if missing else "ok", detail)


def examine(machine: Machine) -> Listing:
    checks = list(_checks(machine))
    warnings = sum(check.status == "warning" for check in checks)
    lead = "This machine can run a matrix" + (
        f", with {counted(warnings, 'warning')}." if warnings else "."
    )
    rows = [[check.name, check.status, check.detail] for check in checks]
    notes = ["`matrix doctor --noise` measures how small a change it can detect."]
    return Listing(
        [lead],
        ["check", "status", "detail"],
        rows,
        notes,
        lambda: {"checks": list(map(asdict, checks))},
    )

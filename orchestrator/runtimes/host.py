"""This machine: its GPUs, cores and memory, and its turn to build."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ..model.device import Gpu
from ..model.errors import MatrixError
from ..model.progress import Progress

WORKER_FOLDER = Path(__file__).parents[1] / "worker"
DEFAULT_LOCK_FOLDER = "/tmp/torch-matrix-locks"  # TMPDIR differs between users and Slurm jobs


def lock_folder() -> Path:
    return Path(os.environ.get("MATRIX_LOCK_DIR", DEFAULT_LOCK_FOLDER)).absolute()


def shared_lock_folder() -> Path:
    with contextlib.suppress(OSError):  # else an engine would make it, for root alone
        lock_folder().mkdir(parents=True)
        lock_folder().chmod(0o1777)
    return lock_folder()


def _all_gpus() -> list[Gpu]:
    import pynvml

    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [
            Gpu(
                index,
                pynvml.nvmlDeviceGetUUID(handle),
                pynvml.nvmlDeviceGetName(handle),
                tuple(pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
                driver,
            )
            for index, handle in enumerate(handles)
        ]
    except pynvml.NVMLError:
        return []


def visible(gpus: list[Gpu], chosen: str | None) -> list[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES, which NVML ignores. As in CUDA, a bad entry ends the list."""
    if chosen is None:
        return gpus
    found = []
    for word in map(str.strip, chosen.split(",")):
        match = [
            g for g in gpus if word == str(g.index) or (len(word) > 4 and g.uuid.startswith(word))
        ]
        if not match:
            break
        found.append(match[0])
    return found


def gpus() -> list[Gpu]:
    return visible(_all_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES"))


@contextlib.contextmanager
def building_turn(progress: Progress) -> Iterator[None]:
    """Wait until no `matrix` command here is timing, and keep them from starting."""
    command = [sys.executable, str(WORKER_FOLDER), "locks", str(lock_folder())]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as holder:
        try:
            for line in holder.stdout or ():
                if "waiting" in line:
                    progress.say("waiting for another matrix command to finish a timing")
                if "ready" in line:
                    break
            else:
                raise MatrixError(
                    f"can't use {lock_folder()}; point MATRIX_LOCK_DIR at a writable folder"
                )
            yield
        finally:
            holder.kill()


def seconds_since_the_start() -> float:
    """Of this process, with Python's own start and the imports."""
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")

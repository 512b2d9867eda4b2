"""Watches for what spoils a timing: heat, forced clocks, other users, CPU throttling."""

from __future__ import annotations

import re
import threading
import time
from pathlib import Path
from typing import Sequence

from . import machine
from .nvml import NvmlDevice
from .protocol import Conditions

# The software power cap (0x4) is left out: it is the normal state of a GPU at full load.
_SPOILING_REASONS = {
    0x08: "the GPU's hardware slowed its clocks",
    0x20: "the GPU was too hot",
    0x40: "the GPU was too hot",
    0x80: "the GPU's power brake engaged",
}
_POLL_SECONDS = 0.2
_SMALLEST_CONTEXT_BYTES = 100 << 20
_SECONDS_TO_FALL_IDLE = 1.2  # NVML averages its load over up to a second
_TOLERATED_THROTTLING = 0.02  # of the time spent


def _quota_throttled_seconds() -> float:
    total = 0.0
    for folder in set(machine.cgroup_folders()):
        stat = machine.read_text(folder / "cpu.stat")
        if match := re.search(r"throttled_(usec|time) (\d+)", stat):
            total += int(match[2]) / (1e6 if match[1] == "usec" else 1e9)
    return total


def _thermal_events(cpus: Sequence[int]) -> list[str]:
    root = Path("/sys/devices/system/cpu")
    return [machine.read_text(root / f"cpu{n}/thermal_throttle/core_throttle_count") for n in cpus]


def _holds_a_context(gpu: NvmlDevice) -> bool:
    return (gpu.bytes_in_use() or 0) > _SMALLEST_CONTEXT_BYTES


def _has_another_user(gpu: NvmlDevice) -> bool:
    """In a container, recent drivers list none of the host's processes. Their memory shows."""
    if gpu.process_count():
        return True
    # A desktop holds memory too, and our last process may not have given back its own yet.
    deadline = time.monotonic() + _SECONDS_TO_FALL_IDLE
    while _holds_a_context(gpu) and (not gpu.drives_a_display() or gpu.busy_percent() > 50):
        if time.monotonic() > deadline:
            return True
        time.sleep(_POLL_SECONDS / 4)
    return False


def idle_share(gpu: NvmlDevice, start: float, end: float) -> float | None:
    """Between two times of day. None if none of the driver's periods fits."""
    samples = gpu.load_samples()
    periods = zip(samples, samples[1:])
    loads = [load for (began, _), (ended, load) in periods if start <= began and ended <= end]
    return 1 - sum(loads) / len(loads) / 100 if loads else None


class Watch:
    """Starts when made. Make it before our own processes touch the GPU, stop it after."""

    def __init__(self, gpus: Sequence[NvmlDevice], cpus: Sequence[int]) -> None:
        self._gpus, self._cpus = gpus, cpus
        self._spoiled: set[str] = set()
        self._clocks: list[int] = []
        self._temperatures: list[int] = []
        self._started = time.monotonic()
        self._throttled = _quota_throttled_seconds()
        self._thermal = _thermal_events(cpus)
        self._stopping = threading.Event()
        self._look_for_other_users()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def _look_for_other_users(self) -> None:
        if any(map(_has_another_user, self._gpus)):
            self._spoiled.add("another process was using the GPU")

    def _poll(self) -> None:
        while self._gpus and not self._stopping.wait(_POLL_SECONDS):
            for gpu in self._gpus:
                reasons = gpu.slowdown_reasons()
                self._spoiled.update(why for bit, why in _SPOILING_REASONS.items() if reasons & bit)
                self._clocks += filter(None, [gpu.clock_mhz()])
                self._temperatures += filter(None, [gpu.celsius()])

    def stop(self) -> Conditions:
        self._stopping.set()
        self._thread.join()
        self._look_for_other_users()
        throttled = _quota_throttled_seconds() - self._throttled
        if throttled > _TOLERATED_THROTTLING * (time.monotonic() - self._started):
            self._spoiled.add("the CPU quota throttled the process")
        if _thermal_events(self._cpus) != self._thermal:
            self._spoiled.add("the CPU was too hot")
        clocks = [min(self._clocks), max(self._clocks)] if self._clocks else []
        return Conditions(sorted(self._spoiled), clocks, max(self._temperatures, default=None))

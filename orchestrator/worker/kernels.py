"""Which kernels and operators a step runs. Only ever used in a process that times nothing."""

from __future__ import annotations

import time
from typing import Any

from .timing import Step

_SECONDS = 0.3  # of steps, to warm up and then to record
_MOST_CALLS = 50
_ONLY_WAITS = ("cudaDeviceSynchronize", "cudaStreamSynchronize", "Activity Buffer Request")


class Recording:
    """Starts when made."""

    def __init__(self, torch: Any) -> None:
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if torch.cuda.is_available() else [kinds.CPU]
        self._profiler = torch.profiler.profile(activities=activities)
        self._profiler.__enter__()

    def stop(self, steps: int) -> dict[str, Any]:
        """Seconds and calls for each step, by name."""
        self._profiler.__exit__(None, None, None)
        found: dict[str, Any] = {"kernels": {}, "operators": {}}
        for event in self._profiler.key_averages():
            if event.key in _ONLY_WAITS or getattr(event, "is_user_annotation", False):
                continue
            if str(event.device_type).endswith("CPU"):
                kind, microseconds = "operators", event.self_cpu_time_total
            elif hasattr(event, "self_device_time_total"):
                kind, microseconds = "kernels", event.self_device_time_total
            else:
                kind, microseconds = "kernels", event.self_cuda_time_total
            found[kind][event.key] = [microseconds / 1e6 / steps, event.count / steps]
        return found


def _repeat(step: Step, synchronize: Step) -> int:
    deadline, calls = time.perf_counter() + _SECONDS, 0
    while calls < 2 or (calls < _MOST_CALLS and time.perf_counter() < deadline):
        step()
        synchronize()
        calls += 1
    return calls


def of_step(torch: Any, step: Step, synchronize: Step) -> dict[str, Any]:
    if not hasattr(torch, "profiler"):
        return {}
    _repeat(step, synchronize)
    recording = Recording(torch)
    return recording.stop(_repeat(step, synchronize))

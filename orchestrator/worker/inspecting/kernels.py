"""Which kernels and operators some steps run, by torch's profiler."""

from __future__ import annotations

from typing import Any

from .. import profilers

ONLY_WAITS = (
    *("cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize", "cudaMemcpyAsync"),
    *("Activity Buffer Request", "Command Buffer Full"),
)


class Recording:
    """Starts when made."""

    def __init__(self, torch: Any) -> None:
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if torch.cuda.is_available() else [kinds.CPU]
        with profilers.unnoticed():
            self._profiler = torch.profiler.profile(activities=activities)
            self._profiler.__enter__()
        self._is_running = True

    def close(self) -> None:
        if self._is_running:
            self._is_running = False
            self._profiler.__exit__(None, None, None)

    def host_events(self) -> list[Any]:
        """In the order in which they began."""
        events = (e for e in self._profiler.events() if str(e.device_type).endswith("CPU"))
        return sorted(events, key=lambda event: event.time_range.start)

    def stop(self, steps: int) -> dict[str, Any]:
        """Seconds and calls for each step, by name."""
        self.close()
        found: dict[str, Any] = {"kernels": {}, "operators": {}}
        for event in self._profiler.key_averages():
            if event.key in ONLY_WAITS or getattr(event, "is_user_annotation", False):
                continue
            if str(event.device_type).endswith("CPU"):
                kind, microseconds = "operators", event.self_cpu_time_total
            elif hasattr(event, "self_device_time_total"):
                kind, microseconds = "kernels", event.self_device_time_total
            else:
                kind, microseconds = "kernels", event.self_cuda_time_total
            found[kind][event.key] = [microseconds / 1e6 / steps, event.count / steps]
        return found

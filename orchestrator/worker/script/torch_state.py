"""What torch is doing in this process, without importing it."""

from __future__ import annotations

import sys
from typing import Any


def is_data_loader_worker() -> bool:
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return bool(worker and worker.get_worker_info())


def is_capturing_a_graph(cuda: Any) -> bool:
    """Then nothing of ours may touch the stream. The oldest releases can't tell."""
    return bool(getattr(cuda, "is_current_stream_capturing", bool)())


def synchronize() -> None:
    cuda = sys.modules.get("torch.cuda")
    if cuda and cuda.is_initialized():
        cuda.synchronize()


def compiler_counters() -> Any:
    return getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})


def graphs_compiled() -> int:
    return int(compiler_counters().get("stats", {}).get("unique_graphs", 0))


def has_traced() -> bool:
    """Also where a graph break made the compiler give up, so that it has no graph to show."""
    return bool(graphs_compiled() or compiler_counters().get("frames"))


class GpuClock:
    """Events on the GPU that the script uses most, queued behind its work so that none waits."""

    def __init__(self, torch: Any) -> None:
        self._cuda = torch.cuda
        self.device: int | None = None

    def event(self) -> Any:
        cuda = self._cuda
        if not cuda.is_initialized() or is_capturing_a_graph(cuda):
            return None
        if self.device is None:
            fullest = max(range(cuda.device_count()), key=cuda.memory_reserved)
            if not cuda.memory_reserved(fullest):
                return None
            self.device = fullest
        event = cuda.Event(enable_timing=True)
        event.record(cuda.current_stream(self.device))
        return event

    def synchronize(self) -> None:
        if self.device is not None and not is_capturing_a_graph(self._cuda):
            self._cuda.synchronize(self.device)

    def bytes_allocated(self) -> int:
        return 0 if self.device is None else int(self._cuda.memory_allocated(self.device))

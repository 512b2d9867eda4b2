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


def compiler_counters() -> Any:
    return getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})


def graphs_compiled() -> int:
    return int(compiler_counters().get("stats", {}).get("unique_graphs", 0))


def has_traced() -> bool:
    """Also where a graph break made the compiler give up, so that it has no graph to show."""
    return bool(graphs_compiled() or compiler_counters().get("frames"))

"""Peak memory of one benchmark, above what the process held before it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Callable

from .machine import read_text


def _resident(field: str) -> int | None:
    match = re.search(rf"^{field}:\s+(\d+) kB", read_text("/proc/self/status"), re.MULTILINE)
    return int(match[1]) * 1024 if match else None


def start_peak(cuda: Any) -> Callable[[], int | None]:
    """Reset the high-water mark, and return the function that reads it in bytes."""
    if cuda:
        cuda.empty_cache()
        cuda.reset_peak_memory_stats()
        allocated = cuda.memory_allocated()
        return lambda: int(cuda.max_memory_allocated() - allocated)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return lambda: None
    before = _resident("VmRSS")

    def peak() -> int | None:
        highest = _resident("VmHWM")
        return None if highest is None or before is None else max(highest - before, 0)

    return peak

"""Notices a profiler. One slows a process down even after it has closed."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import Any, Iterator

_INJECTED_BY_NSIGHT = ("CUDA_INJECTION64_PATH", "NSYS_PROFILING_SESSION_ID")
_seen: list[str] = []


def _report_construction(profiler: Any) -> None:
    original = profiler.__init__

    @functools.wraps(original)
    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if getattr(self, "enabled", True):
            _seen.append(profiler.__name__)

    profiler.__init__ = noting


def watch(torch: Any) -> None:
    # torch.profiler builds one of these in every release.
    for name in ("profile", "emit_nvtx"):
        with contextlib.suppress(AttributeError):
            _report_construction(getattr(torch.autograd.profiler, name))


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    """For our own, which start only once the timing is over."""
    before = len(_seen)
    yield
    del _seen[before:]


def has_run() -> bool:
    injected = any(name in os.environ for name in _INJECTED_BY_NSIGHT)
    return bool(_seen) or injected or sys.getprofile() is not None

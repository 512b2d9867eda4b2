"""The lines at which the host waits for the GPU."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections import Counter
from typing import Any, Callable, Iterator, Tuple

from .stack import Places

_WARNING = "called a synchronizing CUDA operation"


WaitingLine = Tuple[str, int]  # its place, and its statement's checksum


@contextlib.contextmanager
def counting_waits(
    torch: Any, places: Places, counts: Counter[WaitingLine], is_ours: Callable[[], bool]
) -> Iterator[None]:
    """torch warns of those that an operator hides. `synchronize` is seen by wrapping it."""
    cuda, synchronize = torch.cuda, torch.cuda.synchronize

    def note() -> None:
        if not is_ours() and (wait := places.statement_in(sys._getframe())):
            counts[wait] += 1

    def synchronize_and_note(*args: Any, **kwargs: Any) -> None:
        note()
        synchronize(*args, **kwargs)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", f".*{_WARNING}")
        warnings.showwarning = lambda message, *_: note() if _WARNING in str(message) else None
        cuda.set_sync_debug_mode("warn")
        cuda.synchronize = synchronize_and_note
        try:
            yield
        finally:
            cuda.synchronize = synchronize
            cuda.set_sync_debug_mode("default")

"""The lines at which the host waits for the GPU."""

from __future__ import annotations

import contextlib
import linecache
import sys
import warnings
import zlib
from collections import Counter
from typing import Any, Callable, Iterator, NamedTuple

from .stack import LIBRARY, USER, Places

_WARNING = "called a synchronizing CUDA operation"


class WaitingLine(NamedTuple):
    where: str
    statement: int  # a checksum of its function and its text, as lines move between releases


def _current_wait(places: Places) -> WaitingLine | None:
    for owner, file, frame in places.outwards(sys._getframe()):
        if owner in (USER, LIBRARY):
            text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
            statement = zlib.crc32(ascii((frame.f_code.co_name, text)).encode())
            return WaitingLine(f"{file}:{frame.f_lineno}", statement)
    return None


@contextlib.contextmanager
def counting_waits(
    torch: Any, places: Places, counts: Counter[WaitingLine], is_ours: Callable[[], bool]
) -> Iterator[None]:
    """torch warns of those that an operator hides. `synchronize` is seen by wrapping it."""
    cuda, synchronize = torch.cuda, torch.cuda.synchronize

    def note() -> None:
        if not is_ours() and (wait := _current_wait(places)):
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

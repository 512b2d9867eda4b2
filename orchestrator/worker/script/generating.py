"""Inside a script: the calls of `generate`, `encode` and pipelines, and the tokens within one."""

from __future__ import annotations

import sys
import time
from statistics import fmean
from types import FrameType, SimpleNamespace
from typing import Any, Container

from ..protocol import Figures
from .timeline import Mark
from .torch_state import GpuClock

_MOST_CALLS = 2000  # that are kept


def _is_such_a_call(frame: FrameType) -> bool:
    code = frame.f_code
    is_a_pipeline = code.co_name == "__call__" and "pipeline" in code.co_filename
    is_named_so = is_a_pipeline or code.co_name in ("generate", "encode")
    return is_named_so and code.co_varnames[:1] == ("self",)


def enclosing_call() -> tuple[FrameType | None, bool]:
    """The outermost such method that is running, and whether any of them generates."""
    frame: FrameType | None = sys._getframe(1)
    found, generates = None, False
    while frame:
        if _is_such_a_call(frame):
            found, generates = frame, generates or frame.f_code.co_name == "generate"
        frame = frame.f_back
    return found, generates


def if_it_is_new(frame: FrameType) -> tuple[Any, object] | None:
    """What stands for its steps, and its object. To hold the frame would hold its tensors."""
    if not frame.f_trace_lines:  # which only a debugger reads, and so can serve as a mark
        return None
    frame.f_trace_lines, owner = False, frame.f_locals.get("self")
    name = f"{type(owner).__name__}.{frame.f_code.co_name}".replace(".__call__", "")
    return SimpleNamespace(__name__=name), owner


class Tokens:
    """The model's first call within `generate` is the prefill, and each later one a token."""

    def __init__(self, clock: GpuClock) -> None:
        self._clock = clock
        # By step: its start, its first and its last token, and their count.
        self._calls: dict[int, list[Any]] = {}
        self._own: list[Any] = []

    def _now(self) -> Mark:
        return Mark(0, time.perf_counter(), self._clock.event(), 0)

    def begin(self, step: int | None) -> None:
        self._own = [] if step is None else [self._now(), None, None, 0]
        if step is not None:
            self._calls[step] = self._own
            self._calls.pop(step - _MOST_CALLS, None)

    def note_a_token(self) -> None:
        if own := self._own:
            own[2] = self._now()
            own[1], own[3] = own[1] or own[2], own[3] + 1

    def figures(self, steps: Container[int]) -> Figures:
        calls = [own for step, own in self._calls.items() if step in steps and own[3] > 1]
        if not calls:
            return {}
        decoding = sum(first.seconds_until(last) for _, first, last, _ in calls)
        return {
            "first_token": fmean(start.seconds_until(first) for start, first, *_ in calls),
            "per_token": decoding / sum(count - 1 for *_, count in calls),
            "tokens": fmean(count for *_, count in calls),
        }

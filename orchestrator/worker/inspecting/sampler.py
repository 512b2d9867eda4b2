"""A sampling profiler which gives the tree of Python's own calls."""

from __future__ import annotations

import contextlib
import re
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from types import CodeType, FrameType
from typing import Any, NamedTuple, Tuple

from ..results import SampledFunction
from .stack import GENERATED, OURS, PYTHON, TORCH, USER, Places, name_of

_INTERVAL = 0.001
_FIRST_BYTES = 8  # of a function's code, which only set it up
_LEAST_SHARE = 0.002  # of the time, for a node of its own
# Their time is their caller's, as it is in a Python that inlines comprehensions.
_UNNAMED = (
    *("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"),
    *("_call_impl", "_wrapped_call_impl", "decorate_context"),
)
_IDLE = re.compile(
    r".*/(threading|queue|selectors|socket|socketserver|runners|connection|thread|base_events)\.py"
    r"|.*/(uvloop|zmq)/.*|.*/serving/watching\.py"
)
_WAITING = ("torch/cuda/", "torch/autograd/")  # for kernels


class _Function(NamedTuple):
    owner: str
    file: str
    name: str
    line: int
    statement: int = 0


Stack = Tuple[Tuple[_Function, int], ...]  # from the inside: each, and the line that it is at


def timed_call(function: Any, args: Any, kwargs: Any) -> tuple[Any, float]:
    """Its result and its seconds. No sample within it counts, so that none counts twice."""
    began = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - began


def _has_yet_to_run(frame: FrameType) -> bool:
    return frame.f_lasti <= _FIRST_BYTES and frame.f_lineno <= frame.f_code.co_firstlineno


class _Node:
    def __init__(self) -> None:
        self.total = 0.0
        self.children: dict[_Function, _Node] = defaultdict(_Node)
        self.lines: Counter[Any] = Counter()  # seconds, by where it was called and the user's line


class Sampler:
    """Of the main thread."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._functions: dict[tuple[str, CodeType], _Function] = {}
        self._kept: dict[Stack, float] = defaultdict(float)
        self._pending: dict[Stack, float] = defaultdict(float)  # of a step that may never end
        self._last, self._is_running, self._is_busy = 0.0, False, False

    def start(self) -> None:
        with contextlib.suppress(ValueError):  # outside the main thread
            self._handler = signal.signal(signal.SIGALRM, self._sample)
            signal.siginterrupt(signal.SIGALRM, False)
            self._last, self._is_running = time.perf_counter(), True
            signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGALRM, self._handler or signal.SIG_DFL)

    def _function_of(self, frame: FrameType) -> _Function:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        owner, file = self._places.of_file(code.co_filename)
        name = name_of(code)
        if code.co_name == "<module>" and module != "__main__":
            name = f"import {module}"
        if code.co_name in _UNNAMED or (owner == OURS and "inspecting" not in code.co_filename):
            owner = PYTHON
        return _Function(owner, file, name, code.co_firstlineno)

    def _stack(self, frame: FrameType | None) -> Stack:
        """Empty within a kernel or a watched call. The standard library's time is its caller's."""
        stack: list[tuple[_Function, int]] = []
        innermost = frame
        while frame:
            code = frame.f_code.co_filename, frame.f_code  # that of two files can be equal
            if (function := self._functions.get(code)) is None:
                function = self._functions[code] = self._function_of(frame)
            if function.owner in (OURS, GENERATED):
                is_within = frame.f_code is timed_call.__code__ or not self._is_outside(stack)
                if is_within and not self._places.is_loading_data(frame):
                    return ()
            elif function.owner != PYTHON:
                stack.append((function, frame.f_lineno))
            frame = frame.f_back
        if not stack or stack[0][0].file.startswith(_WAITING):
            return ()
        if stack[0][0].owner == USER and (own := self._places.statement_in(innermost)):
            stack.insert(0, (stack[0][0]._replace(statement=own[1]), stack[0][1]))
        return tuple(stack)

    @staticmethod
    def _is_outside(stack: list[tuple[_Function, int]]) -> bool:
        """Whether a frame of ours lies round the program's own, and not within a call of its."""
        return any(function.owner != TORCH for function, _ in stack)

    def _sample(self, _: int, frame: FrameType | None) -> None:
        if self._is_busy or (frame and frame.f_code is self._sample.__code__):
            return  # a second signal can come before the first handler's first line
        # A handler runs only when a call into C returns, so that call gets all the time since.
        self._is_busy, seconds = True, time.perf_counter() - self._last
        if frame and _has_yet_to_run(frame):  # or when the next Python function begins
            frame = frame.f_back
        self._pending[self._stack(frame)] += seconds
        self._last, self._is_busy = time.perf_counter(), False

    def end_step(self) -> None:
        pending, self._pending = self._pending, defaultdict(float)
        for stack, seconds in pending.items():
            self._kept[stack] += seconds

    def forget(self) -> None:
        self._kept.clear()

    def _tree(self) -> _Node:
        root = _Node()
        for stack, seconds in self._kept.items():
            node, called_at, users_line = root, None, None
            root.total += seconds
            for function, line in reversed(stack):
                node, here = node.children[function], f"{function.file}:{line}"
                users_line = here if function.owner == USER else users_line
                node.total += seconds
                node.lines[called_at, users_line] += seconds  # type: ignore[assignment]
                called_at = here
        return root

    def result(self, steps: float) -> tuple[SampledFunction, ...]:
        root, found = self._tree(), []  # type: ignore[var-annotated]
        least = _LEAST_SHARE * root.total
        waiting = [(-1, False, *child) for child in root.children.items()]
        while waiting:
            caller, is_loading, function, node = waiting.pop()
            is_loading |= function.file == "torch/utils/data/dataloader.py"
            large = [child for child in node.children.items() if child[1].total >= least]
            own = node.total - sum(child.total for _, child in large)
            called_at, users_line = node.lines.most_common(1)[0][0]
            waiting += [(len(found), is_loading, *child) for child in large]
            found.append(
                SampledFunction(
                    function.file,
                    function.name,
                    function.line,
                    own / steps,
                    node.total / steps,
                    caller,
                    called_at,
                    users_line,
                    is_loading,
                    function.statement,
                )
            )
        return tuple(found)


class ThreadSampler(Sampler):
    """Of every thread that isn't waiting for work. It needs no signal, and so no main thread."""

    def start(self) -> None:
        self._is_running, self._thread = (
            True,
            threading.Thread(target=self._sample_all, daemon=True),
        )
        self._thread.start()

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            self._thread.join()

    def _sample_all(self) -> None:
        last = time.perf_counter()
        while self._is_running:
            time.sleep(_INTERVAL)
            seconds, last = time.perf_counter() - last, time.perf_counter()
            for thread, frame in sys._current_frames().items():
                if thread != threading.get_ident() and not _IDLE.fullmatch(
                    frame.f_code.co_filename
                ):
                    self._pending[self._stack(frame)] += seconds

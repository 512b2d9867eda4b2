"""Hands each public torch call of this thread to a function of ours."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from typing import Any, Callable, Iterator, Mapping

Handler = Callable[[Any, Any, Mapping[str, Any]], Any]  # it must make the call, too

# They do no work, or their arguments are the user's data.
_LEFT_OUT = re.compile(
    r"__(get|set|len|hash|repr|format|deepcopy)__|size|dim|numel|stride|is_\w+|data_ptr|device"
    r"|register_hook|requires_grad_|(as_|new_)?tensor|from_numpy|_set_grad_enabled|backward|grad"
)


def is_left_out(function: Any) -> bool:
    return bool(_LEFT_OUT.fullmatch(getattr(function, "__name__", "")))


def can_be_watched(torch: Any) -> bool:
    """Since torch 1.13."""
    mode = getattr(getattr(torch, "overrides", None), "TorchFunctionMode", None)
    return hasattr(mode, "__enter__")


def autocast_type(torch: Any, device: str) -> str | None:
    """Where it is on."""
    if hasattr(torch, "get_autocast_dtype"):
        is_on, dtype = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    elif device == "cpu":
        is_on, dtype = torch.is_autocast_cpu_enabled(), torch.get_autocast_cpu_dtype()
    else:
        is_on, dtype = torch.is_autocast_enabled(), torch.get_autocast_gpu_dtype()
    return str(dtype) if is_on else None


def tensors_in(torch: Any, value: Any, depth: int = 3) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)) and depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(torch, item, depth - 1)


class TorchCalls:
    def __init__(self, torch: Any, handle: Handler) -> None:
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._is_wanted = self._is_entered = self._is_within = False

        class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(
                _, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                if not self._is_wanted or os.getpid() != self._pid:
                    return function(*args, **(kwargs or {}))
                was_within, self._is_within = self._is_within, True
                try:
                    return handle(function, args, kwargs or {})
                finally:
                    self._is_within = was_within

        self._mode = Mode()

    @property
    def is_watching(self) -> bool:
        """Not within a call, since torch takes the mode away until that returns."""
        is_here = (os.getpid(), threading.get_ident()) == (self._pid, self._thread)
        return self._is_wanted and not self._is_within and is_here

    def start(self) -> None:
        self._is_wanted = True
        if not self._is_entered:
            self._is_entered = True
            self._mode.__enter__()

    def stop(self) -> None:
        self._is_wanted = False
        if self._is_entered and not self._is_within:
            self._is_entered = False
            with contextlib.suppress(RuntimeError):  # it was started in another thread
                self._mode.__exit__(None, None, None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The compiler would trace the mode, and make other code."""
        was_watching = self.is_watching
        if was_watching:
            self.stop()
        try:
            yield
        finally:
            if was_watching:
                self.start()

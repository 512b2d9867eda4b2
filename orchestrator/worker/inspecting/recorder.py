"""Records the public torch calls of a step. Below that level, two cells run other operators."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from collections import Counter
from functools import partial
from typing import Any, Mapping

from .. import settings
from ..results import RecordedCall
from .arguments import Arguments, Unwritable, outline, public_name, without_defaults
from .stack import LIBRARY, USER, Places

_MOST_CALLS = 3000  # distinct ones
# They do no work, or their arguments are the user's data.
LEFT_OUT = re.compile(
    r"__(get|set|len|hash|repr|format|deepcopy)__|size|dim|numel|stride|is_\w+|data_ptr|device"
    r"|register_hook|requires_grad_|(as_|new_)?tensor|from_numpy|_set_grad_enabled|backward|grad"
)


def _autocast(torch: Any, device: str) -> str | None:
    """Its dtype, where it is on."""
    if hasattr(torch, "get_autocast_dtype"):
        is_on, dtype = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    elif device == "cpu":
        is_on, dtype = torch.is_autocast_cpu_enabled(), torch.get_autocast_cpu_dtype()
    else:
        is_on, dtype = torch.is_autocast_enabled(), torch.get_autocast_gpu_dtype()
    return str(dtype) if is_on else None


class Recorder:
    def __init__(self, torch: Any, places: Places, device: str, given: Mapping[str, str]) -> None:
        """`given` holds the settings that the cell starts a benchmark with."""
        self._torch, self._places, self._device, self._given = torch, places, device, given
        self._pid = os.getpid()
        self._calls: dict[Any, dict[str, Any] | None] = {}
        self._kept: Counter[Any] = Counter()
        self._pending: Counter[Any] = Counter()  # of a step that may never end
        self._is_running = self.is_describing = False
        self.steps = 0

    def start(self) -> None:
        class Mode(self._torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
            def __torch_function__(
                _, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                return self._call(function, args, kwargs or {})

        self._mode, self._is_running = Mode(), True
        self._mode.__enter__()

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            with contextlib.suppress(RuntimeError):  # it was started in another thread
                self._mode.__exit__(None, None, None)

    def _described(self, function: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
        torch, places, frame = self._torch, self._places, sys._getframe()
        name, arguments = public_name(torch, function), Arguments(torch)
        if not name or places.is_loading_data(frame):
            return None
        self.is_describing = True
        try:
            texts = [arguments.text(value) for value in args]
            texts += [f"{key}={arguments.text(value)}" for key, value in kwargs.items()]
        except (Unwritable, RuntimeError, TypeError):
            return None
        finally:
            self.is_describing = False
        own = settings.read(torch).items() - self._given.items()
        return {
            "name": name,
            "arguments": texts,
            "tensors": arguments.tensors,
            "autocast": _autocast(torch, self._device),
            "grad_enabled": torch.is_grad_enabled(),
            "settings": {key: value for key, value in sorted(own) if key in settings.AXIS_SETTINGS},
            "where": places.line_in(frame, USER),
            "within": places.line_in(frame, USER, LIBRARY),
        }

    def _await_a_gradient(self, call: dict[str, Any], returned: Any) -> None:
        """Sets its `output` to the way to the tensor that gets one. A logged value gets none."""

        def note(output: str, *_: object) -> None:
            call["output"] = output if call["output"] is None else min(output, call["output"])

        parts = returned if isinstance(returned, (list, tuple)) else [returned]
        for place, part in enumerate(parts):
            if isinstance(part, self._torch.Tensor) and part.grad_fn is not None:
                part.grad_fn.register_hook(partial(note, f"[{place}]" if parts is returned else ""))

    def _call(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        torch, name = self._torch, getattr(function, "__name__", "")
        is_ours = self._is_running and os.getpid() == self._pid
        if not is_ours or LEFT_OUT.fullmatch(name):
            return function(*args, **kwargs)
        own = without_defaults(function, kwargs)
        state = torch.is_grad_enabled(), _autocast(torch, self._device)
        key = function, outline(torch, (args, tuple(own.items()))), state
        if key not in self._calls and len(self._calls) < _MOST_CALLS:
            self._calls[key] = self._described(function, args, own)
        self._pending[key] += 1
        returned = function(*args, **kwargs)
        if not (call := self._calls.get(key)) or call.setdefault("output") is not None:
            return returned
        is_same = bool(args) and returned is args[0]
        changes_it = is_same and (name.endswith("_") or own.get("inplace") is True)
        call["in_place"] = changes_it or name == "__setitem__"
        is_idle = is_same and not changes_it  # as `contiguous` or `to` often are
        if call["grad_enabled"] and not is_idle:
            self._await_a_gradient(call, returned)
        if not call["tensors"] and not isinstance(returned, torch.Tensor):
            self._calls[key] = None
        return returned

    def end_step(self) -> None:
        self._kept.update(self._pending)
        self._pending.clear()
        self.steps += 1

    def result(self) -> list[RecordedCall]:
        found = []
        for key, count in self._kept.items():
            if (call := self._calls.get(key)) and "output" in call:
                same = hashlib.sha256(repr((call["name"], *key[1:])).encode()).hexdigest()[:12]
                found.append(RecordedCall(**call, id=same, times=count / self.steps))
        return found

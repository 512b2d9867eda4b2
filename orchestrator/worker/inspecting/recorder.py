"""Records the public torch calls of a step. Below that level, two cells run other operators."""

from __future__ import annotations

import hashlib
import sys
from collections import Counter, defaultdict
from functools import partial
from typing import Any, Callable, Mapping

from .. import settings
from ..results import RecordedCall, Site
from .arguments import Arguments, Unwritable, outline, public_name, without_defaults
from .sampler import timed_call
from .stack import LIBRARY, USER, Places
from .torch_calls import TorchCalls, autocast_type, is_left_out

_MOST_CALLS = 3000  # distinct ones


def described(
    torch: Any,
    name: str,
    args: Any,
    kwargs: Any,
    device: str,
    given: Mapping[str, str],
    reads_data: bool = True,
) -> RecordedCall | None:
    """`given` holds the settings that the cell starts a benchmark with."""
    arguments = Arguments(torch, reads_data)
    try:
        texts = arguments.texts(args, kwargs)
    except (Unwritable, RuntimeError, TypeError):
        return None
    own = settings.read(torch).items() - given.items()
    return RecordedCall(
        id="",
        name=name,
        arguments=tuple(texts),
        tensors=tuple(arguments.tensors),
        times=1,
        autocast=autocast_type(torch, device),
        grad_enabled=torch.is_grad_enabled(),
        settings={key: value for key, value in sorted(own) if key in settings.AXIS_SETTINGS},
    )


class Recorder:
    def __init__(self, torch: Any, places: Places, device: str, given: Mapping[str, str]) -> None:
        """`given` holds the settings that the cell starts a benchmark with."""
        self._torch, self._places, self._device, self._given = torch, places, device, given
        self._calls: dict[Any, dict[str, Any] | None] = {}
        self._kept: Counter[Any] = Counter()
        self._pending: Counter[Any] = Counter()  # of a step that may never end
        self._seconds: dict[Any, float] = defaultdict(float)
        self._news: list[bool] = []  # for each step: whether it made a call that none had made
        self._known = 0
        self.calls = TorchCalls(torch, self._call)
        self.after_a_call: Callable[[], None] = lambda: None
        self.is_describing = False

    @property
    def steps(self) -> int:
        return len(self._news)

    @property
    def new_shapes(self) -> float:
        """The share of steps that had any."""
        return sum(self._news[1:]) / len(self._news[1:]) if self._news[2:] else 0.0

    def _described(self, function: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
        torch, places, frame = self._torch, self._places, sys._getframe()
        if not (name := public_name(torch, function)) or places.is_loading_data(frame):
            return None
        self.is_describing = True
        call = described(torch, name, args, kwargs, self._device, self._given)
        self.is_describing = False
        where, within = places.line_in(frame, USER), places.line_in(frame, USER, LIBRARY)
        return {"call": call._replace(where=where, within=within)} if call else None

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
        if is_left_out(function):
            return function(*args, **kwargs)
        own = without_defaults(function, kwargs)
        state = torch.is_grad_enabled(), autocast_type(torch, self._device)
        key = function, outline(torch, (args, tuple(own.items()))), state
        if key not in self._calls and len(self._calls) < _MOST_CALLS:
            self._calls[key] = self._described(function, args, own)
        self._pending[key] += 1
        returned, seconds = timed_call(function, args, kwargs)
        self._seconds[key] += seconds
        self.after_a_call()
        if not (call := self._calls.get(key)) or call.setdefault("output") is not None:
            return returned
        is_same = bool(args) and returned is args[0]
        changes_it = is_same and (name.endswith("_") or own.get("inplace") is True)
        call["in_place"] = changes_it or name == "__setitem__"
        is_idle = is_same and not changes_it  # as `contiguous` or `to` often are
        if call["call"].grad_enabled and not is_idle:
            self._await_a_gradient(call, returned)
        if not call["call"].tensors and not isinstance(returned, torch.Tensor):
            self._calls[key] = None
        return returned

    def end_step(self) -> None:
        self._kept.update(self._pending)
        self._pending.clear()
        self._news.append(len(self._calls) > self._known)
        self._known = len(self._calls)

    def forget(self) -> None:
        """All steps so far."""
        for own in (self._kept, self._pending, self._seconds, self._news):
            own.clear()

    def sites(self) -> tuple[Site, ...]:
        """By the host's clock alone, and without the backward pass."""
        calls = ((own["call"], key) for key in self._kept if (own := self._calls.get(key)))
        return tuple(
            Site(
                call.name, call.where, self._kept[key] / self.steps, self._seconds[key] / self.steps
            )
            for call, key in calls
        )

    def result(self) -> list[RecordedCall]:
        found = []
        for key, count in self._kept.items():
            if (call := self._calls.get(key)) and "output" in call:
                same = hashlib.sha256(repr((call["call"].name, *key[1:])).encode()).hexdigest()[:12]
                seen = {"output": call["output"], "in_place": call["in_place"]}
                found.append(call["call"]._replace(**seen, id=same, times=count / self.steps))
        return found

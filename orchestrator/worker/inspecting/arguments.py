"""A call's arguments as text and as a few figures for each tensor, with none of their data."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from typing import Any, Callable, Mapping

from ..results import Data, Tensor

_LONGEST_TEXT = 40
_MOST_NUMBERS = 8  # in a list, beyond which they are data and not a shape
_MASKED = -1e4  # and below: what an additive mask is filled with
_IGNORED_LABEL = -100


class Unwritable(Exception):
    """An argument that no random stand-in could replace."""


def public_name(torch: Any, function: Any) -> str | None:
    name = getattr(function, "__name__", "")
    owners = {
        "torch.nn.functional": torch.nn.functional,
        "torch": torch,
        "torch.Tensor": torch.Tensor,
    }
    for path, owner in owners.items():
        if getattr(owner, name, None) is function:
            return f"{path}.{name}"
    with contextlib.suppress(Exception):
        resolved = torch.overrides.resolve_name(function)
        if resolved and resolved.startswith(("torch.", "aten.")):
            return str(resolved if resolved.startswith("torch.") else f"torch.ops.{resolved}")
    # Something has wrapped the public one, or it is known only by its name.
    is_method = "Tensor" in getattr(function, "__qualname__", "")
    paths = ["torch.Tensor"] if is_method else ["torch.nn.functional", "torch"]
    is_torchs = is_method or (getattr(function, "__module__", None) or "torch").startswith("torch")
    is_plain = is_torchs and not type(function).__module__.startswith("torch._ops")
    return next((f"{p}.{name}" for p in paths if is_plain and hasattr(owners[p], name)), None)


@functools.lru_cache(maxsize=None)
def _defaults(function: Callable[..., Any]) -> Mapping[str, Any]:
    with contextlib.suppress(TypeError, ValueError):
        return {name: each.default for name, each in inspect.signature(function).parameters.items()}
    return {}


def without_defaults(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """torch passes every option along, those that an older release lacks included."""
    defaults = _defaults(function)

    def is_default(name: str, value: Any) -> bool:
        is_plain = value is None or isinstance(value, (bool, int, float, str))
        return is_plain and name in defaults and defaults[name] == value

    return {name: value for name, value in kwargs.items() if not is_default(name, value)}


def outline(torch: Any, value: Any) -> Any:
    """What tells one call from another. A float doesn't: a step size changes with every step."""
    if isinstance(value, torch.Tensor):
        is_plain = value.layout == torch.strided and not getattr(value, "is_nested", False)
        layout = (tuple(value.shape), value.stride()) if is_plain else None
        return layout, str(value.dtype), value.device.type, value.requires_grad
    if isinstance(value, (list, tuple)):
        return tuple(outline(torch, item) for item in value)
    if isinstance(value, float):
        return value if value in (0, 1) else "float"
    is_simple = (int, str, slice, type(None), torch.dtype, torch.memory_format)
    return repr(value) if isinstance(value, is_simple) else type(value).__name__


def is_plain_tensor(torch: Any, tensor: Any) -> bool:
    is_of_torch = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    return is_of_torch and outline(torch, tensor)[0] is not None and tensor.device.type != "meta"


def _is_causal(torch: Any, allowed: Any) -> bool:
    is_square = allowed.dim() > 1 and allowed.shape[-1] == allowed.shape[-2] > 1
    return bool(is_square and torch.equal(allowed, torch.ones_like(allowed).tril()))


def _whole_numbers(tensor: Any) -> Data:
    valid = tensor[tensor != _IGNORED_LABEL] if tensor.dtype.is_signed else tensor
    low, high = (int(valid.min()), int(valid.max())) if valid.numel() else (0, 0)
    is_sorted = tensor.dim() == 1 and len(tensor) > 2 and bool((tensor[1:] >= tensor[:-1]).all())
    return Data("sorted" if is_sorted else "whole", low, high)


def _any_data(tensor: Any) -> Data:
    """Zero is a valid index wherever there is one."""
    if tensor.is_floating_point() or tensor.is_complex():
        return Data("normal")
    return Data("mask", share=0.5) if str(tensor.dtype) == "torch.bool" else Data("whole")


def _data(torch: Any, tensor: Any) -> Data:
    """Just enough to make valid indices, masks and probabilities."""
    if not tensor.numel() or tensor.is_complex():
        return Data("normal" if tensor.is_complex() else "empty")
    if tensor.dtype == torch.bool:
        for kind, allowed in (("causal", tensor), ("anticausal", ~tensor)):
            if _is_causal(torch, allowed):
                return Data(kind)
        return Data("mask", share=round(float(tensor.sum()) / tensor.numel(), 2))
    if not tensor.is_floating_point():
        return _whole_numbers(tensor)
    low, high = (float(end()) for end in (tensor.min, tensor.max))
    if low <= _MASKED and high == 0 and _is_causal(torch, tensor == 0):
        return Data("additive causal")
    row = tensor[(0,) * (tensor.dim() - 1)].abs()
    if int(((row > 0) & (row < torch.finfo(tensor.dtype).tiny)).sum()) > row.numel() / 4:
        return Data("subnormal")
    if low >= 0 and high > 0:
        return Data("positive" if low >= 1 else "probability")
    return Data("normal")


class Arguments:
    """Writes them as Python, with {0}, {1} and so on for the entries of `tensors`."""

    def __init__(self, torch: Any, reads_data: bool = True) -> None:
        self._torch, self._reads_data = torch, reads_data
        self.objects: list[Any] = []  # the tensors themselves, in the order of their descriptions
        self._seen: dict[int, int] = {}
        self.tensors: list[Any] = []  # each a description, or a list of them

    def _described(self, tensor: Any) -> Tensor:
        torch = self._torch
        if not is_plain_tensor(torch, tensor):
            raise Unwritable
        self.objects.append(tensor)
        return Tensor(
            shape=tuple(tensor.shape),
            strides=tuple(tensor.stride()),
            dtype=str(tensor.dtype).rpartition(".")[2],
            device=tensor.device.type,
            requires_grad=tensor.requires_grad,
            data=_data(torch, tensor.detach()) if self._reads_data else _any_data(tensor),
        )

    def _placeholder(self, value: Any, describe: Callable[[], Any]) -> str:
        if id(value) not in self._seen:
            self._seen[id(value)] = len(self.tensors)
            self.tensors.append(describe())
        return f"{{{self._seen[id(value)]}}}"

    def _sequence(self, items: Any) -> str:
        if len(items) > 3 and all(isinstance(item, self._torch.Tensor) for item in items):
            return self._placeholder(items, lambda: tuple(map(self._described, items)))
        if len(items) > _MOST_NUMBERS and all(isinstance(item, float) for item in items):
            return f"[{items[0]:.2g}] * {len(items)}"
        if len(items) > _MOST_NUMBERS and not all(isinstance(item, int) for item in items):
            raise Unwritable
        inner = ", ".join(map(self.text, items))
        return f"[{inner}]" if isinstance(items, list) else f"({inner}{',' * (len(items) == 1)})"

    def texts(self, args: Any, kwargs: Mapping[str, Any]) -> list[str]:
        return [*map(self.text, args), *(f"{key}={self.text(own)}" for key, own in kwargs.items())]

    def text(self, value: Any) -> str:
        torch = self._torch
        if isinstance(value, torch.Tensor):
            return self._placeholder(value, lambda: self._described(value))
        if isinstance(value, (list, tuple)):
            return self._sequence(value)
        if isinstance(value, slice):
            return f"slice({', '.join(map(self.text, (value.start, value.stop, value.step)))})"
        if isinstance(value, torch.device):
            return f'"{value.type}"'
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        if isinstance(value, str) and len(value) <= _LONGEST_TEXT and not set(value) & set('{}"\\'):
            return f'"{"cuda" if value.startswith("cuda:") else value}"'
        plain = (bool, int, type(None), type(...), torch.dtype, torch.memory_format, torch.layout)
        if type(value) in plain:
            return repr(value)
        raise Unwritable

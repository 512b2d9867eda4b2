"""A small sample of what a step returned, to tell "faster" from "faster and less exact"."""

from __future__ import annotations

import math
from typing import Any

_SAMPLED = 32
_STRIDE = 2654435761  # a prime, so that the sample doesn't follow rows or columns


def _from_tensor(tensor: Any) -> tuple[str, list[float]]:
    flat = tensor.detach().reshape(-1)
    count = int(flat.shape[0])
    places = [i * _STRIDE % count for i in range(_SAMPLED)] if count > _SAMPLED else range(count)
    picked = flat[list(places)].cpu()
    values = picked.abs() if picked.is_complex() else picked
    return str(tensor.dtype).rpartition(".")[2], [float(value) for value in values.tolist()]


def summarize(value: Any) -> dict[str, Any] | None:
    """The first tensor or float in `value`, if there is one."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, float):
        value = [value]
    if isinstance(value, (list, tuple)):
        items = value[:_SAMPLED]
        if not items or not all(isinstance(item, float) for item in items):
            return next(filter(None, map(summarize, items)), None)
        dtype, numbers = "float64", list(items)
    elif hasattr(value, "detach"):
        try:
            dtype, numbers = _from_tensor(value)
        except (RuntimeError, TypeError, AttributeError):  # sparse, quantized, meta, ...
            return None
    else:
        return None
    return {"dtype": dtype, "values": [n if math.isfinite(n) else None for n in numbers]}

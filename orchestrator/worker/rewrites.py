"""Small changes to a user's program that `explain` tries as cures, with no edit to its code.

The `rewrite` axis is `contiguous FUNCTION`, `channels_last FUNCTION` or `variable NAME[=VALUE]`.
"""

from __future__ import annotations

import functools
import os
from typing import Any

from .protocol import Job


def of(job: Job) -> str:
    return str(job.axes["rewrite"].get("", ""))


def hold_a_variable(rewrite: str) -> None:
    """Against an import that sets it. Call it before any."""
    how, _, what = rewrite.partition(" ")
    if how != "variable":
        return
    held, has_value, value = what.partition("=")
    if has_value:
        os.environ[held] = value
    mapping: Any = type(os.environ)
    set_item = mapping.__setitem__
    mapping.__setitem__ = lambda own, name, new: name == held or set_item(own, name, new)


def wrap_a_function(torch: Any, rewrite: str) -> None:
    how, _, what = rewrite.partition(" ")
    if how not in ("contiguous", "channels_last"):
        return
    _, *path, name = what.split(".")
    owner = functools.reduce(getattr, path, torch)
    function = getattr(owner, name)

    def laid_out(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if how == "contiguous":
            return value.contiguous()
        return value.contiguous(memory_format=torch.channels_last) if value.dim() == 4 else value

    def rewritten(*args: Any, **kwargs: Any) -> Any:
        return function(*map(laid_out, args), **{k: laid_out(v) for k, v in kwargs.items()})

    setattr(owner, name, rewritten)

"""Small changes to a user's program that `explain` tries as cures, with no edit to its code.

The `rewrite` axis is `contiguous FUNCTION`, `channels_last FUNCTION`, `variable NAME[=VALUE]`,
`dtype OLD NEW` for the weights of every module, or `inductor OPTION=VALUE`.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import os
from typing import Any, Iterator

from .protocol import Job
from .script.imports import around_import


def of(job: Job) -> str:
    return str(job.axes["rewrite"].get("", ""))


def _hold_a_variable(what: str) -> None:
    """Against an import that sets it."""
    held, has_value, value = what.partition("=")
    if has_value:
        os.environ[held] = value
    mapping: Any = type(os.environ)
    set_item = mapping.__setitem__
    mapping.__setitem__ = lambda own, name, new: name == held or set_item(own, name, new)


def _hold_an_option(what: str) -> None:
    """Against the program or a library that sets it."""
    name, _, text = what.partition("=")
    value = ast.literal_eval(text)

    @contextlib.contextmanager
    def importing(config: Any) -> Iterator[None]:
        yield
        setattr(config, name, value)
        kind: Any = type(config)
        assign = kind.__setattr__
        kind.__setattr__ = lambda own, key, new: assign(
            own, key, value if own is config and key == name else new
        )

    around_import("torch._inductor.config", importing)


def before_any_import(rewrite: str) -> None:
    how, _, what = rewrite.partition(" ")
    if how == "variable":
        _hold_a_variable(what)
    elif how == "inductor":
        _hold_an_option(what)


def _cast_the_weights(torch: Any, what: str) -> None:
    """As they are made, loaded or converted, so that it takes no time in a step."""
    old, new = (getattr(torch, name) for name in what.split())
    module = torch.nn.Module
    register, apply = module.register_parameter, module._apply

    def cast(tensor: Any) -> Any:
        return tensor.to(new) if tensor.dtype == old else tensor

    def register_parameter(own: Any, name: str, param: Any) -> None:
        if isinstance(param, torch.nn.Parameter) and param.dtype == old:
            param.data = cast(param.data)
        register(own, name, param)

    module.register_parameter = register_parameter
    module._apply = lambda own, fn, *more, **named: apply(
        own, lambda t: cast(fn(t)), *more, **named
    )


def _wrap_a_function(torch: Any, how: str, what: str) -> None:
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


def once_torch_is_there(torch: Any, rewrite: str) -> None:
    how, _, what = rewrite.partition(" ")
    if how == "dtype":
        _cast_the_weights(torch, what)
    elif how in ("contiguous", "channels_last"):
        _wrap_a_function(torch, how, what)

"""Runs our code round each call of what torch.compile has made."""

from __future__ import annotations

import functools
from typing import Any, Callable, Mapping, NamedTuple


class Compiled(NamedTuple):
    source: Any  # the user's module or function
    options: Mapping[str, Any]
    function: Any


def is_being_traced(torch: Any) -> Callable[[], bool]:
    return getattr(getattr(torch, "compiler", None), "is_compiling", bool)


def around_compiled_calls(torch: Any, around: Callable[[Compiled, Any, Any], Any]) -> None:
    """`around` also takes the arguments, and must make the call."""
    if not hasattr(torch, "compile"):
        return
    original, is_tracing = torch.compile, is_being_traced(torch)

    @functools.wraps(original)
    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(compile, **options)
        made = original(model, **options)
        if made is model or isinstance(model, type):
            return made
        is_module = isinstance(made, torch.nn.Module)
        function = made.forward if is_module else made
        compiled = Compiled(model, options, function)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs) if is_tracing() else around(compiled, args, kwargs)

        if not is_module:
            return call
        made.forward = call
        return made

    torch.compile = compile

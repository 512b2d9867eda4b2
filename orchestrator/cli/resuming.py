"""Stores a measuring command's question first of all, so that `--resume` can't answer another."""

import functools
import inspect
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

import typer

from ..model.errors import UsageError

_OF_THIS_CALL = ("resume", "file", "results", "output", "webhook")


def _question(arguments: dict[str, Any]) -> dict[str, Any]:
    from pydantic_core import to_jsonable_python

    from ..spec.secrets import masked_command, masked_side
    from ..worker.secrets import hidden_values

    asked = {name: value for name, value in arguments.items() if name not in _OF_THIS_CALL}
    for name in ("good", "bad"):
        if isinstance(asked.get(name), str):
            asked[name] = masked_side(asked[name], {})
    if command := asked.get("command"):
        hidden = list(hidden_values(os.environ).values())
        line = shlex.join(command) if command[1:] else command[0]
        asked["command"] = command if masked_command(line, {}, hidden) == line else ["***"]
    return dict(to_jsonable_python(asked))


def _asked_again(
    command: Callable[..., None], stored: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    """What is typed with --resume goes over what was stored."""
    from pydantic import TypeAdapter

    if "***" in repr(stored):
        raise UsageError(
            "the last command was stopped before it measured anything, and its secrets were not "
            "stored, so there is nothing to resume; type it again"
        )
    print("The last command had measured nothing yet, so it starts again.", file=sys.stderr)
    kept = {
        name: TypeAdapter(each.annotation).validate_python(stored[name])
        for name, each in inspect.signature(command).parameters.items()
        if name in stored and (given[name] == each.default or not given[name])
    }
    return {**given, **kept, "resume": False}


def resumable(kind: str, command: Callable[..., None]) -> Callable[..., None]:
    """`kind` is that of the runs that the command makes."""

    @functools.wraps(command)
    def asking(**arguments: Any) -> None:
        from ..store.pending import Pending

        file = arguments["file"]
        pending = Pending(arguments["results"] or file.parent / "results", kind, file)
        if arguments["resume"]:
            if (stored := pending.question()) is None:
                return command(**arguments)
            arguments = _asked_again(command, stored, arguments)
        pending.keep(_question(arguments))
        try:
            command(**arguments)
        except (typer.Exit, UsageError):
            pending.forget()
            raise
        return pending.forget()

    return asking

"""Secrets in axis values and in benchmarks' arguments become placeholders, so none is stored."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..model.axes import kind_of
from ..model.benchmark import CommandEntry, Entry, FileEntry, PytestEntry, ServeEntry
from ..model.matrix import Matrix
from ..model.secrets import opaque_words, secrets_in
from ..model.text import numbered_masks
from ..worker.secrets import is_secret
from .commands import shell_lines
from .servers import line_of


def _is_a_variable(axis: str) -> bool:
    return kind_of(axis).named == "variable"


def _masks_of_merging_urls(matrix: Matrix) -> dict[str, str]:
    """Variables get their values back when they are set. No other axis can."""
    by_axis = defaultdict(list)
    for place, axis, value in matrix.mentions():
        by_axis[axis].append(value)
        if not _is_a_variable(axis) and "://" in value and numbered_masks(by_axis[axis]):
            raise matrix.origin.error(
                place,
                f"two values of {axis} differ only in their credentials, which are never stored, "
                "so they can't be told apart; keep one of them",
            )
    merging = [value for values in by_axis.values() for value in numbered_masks(values)]
    return numbered_masks(merging)


def _masked(text: str, secrets: Sequence[str], placeholders: dict[str, str]) -> str:
    for value in secrets:
        placeholders.setdefault(value, f"***{len(placeholders) + 1}")
    for value in sorted(secrets, key=len, reverse=True):  # one may be part of another
        text = text.replace(value, placeholders[value])
    return text


def _secrets_of(command: str, hidden: Collection[str]) -> list[str]:
    """A variable's value counts where it stands by itself, and is not part of a file's name."""
    typed = [
        value
        for value in hidden
        if re.search(rf"(?<![\w.-])(?<!-m ){re.escape(value)}(?![\w.-])", command)
        and f"{value}.py" not in command
    ]
    return [*typed, *secrets_in(command), *opaque_words(command)]


def masked_command(command: str, placeholders: dict[str, str], hidden: Collection[str]) -> str:
    """`placeholders` is by value, and grows. `hidden` holds variables' values."""
    return _masked(command, _secrets_of(command, hidden), placeholders)


def masked_side(side: str, placeholders: dict[str, str]) -> str:
    return _masked(side, secrets_in(side), placeholders)


def _masked_entry(entry: Entry, placeholders: dict[str, str], hidden: Collection[str]) -> Entry:
    if isinstance(entry, PytestEntry):
        return entry.model_copy(update={"args": masked_command(entry.args, placeholders, hidden)})
    if isinstance(entry, ServeEntry):
        typed = {key: line_of(own) for key in ("serve", "load") if (own := getattr(entry, key))}
        masked_lines = {k: masked_command(line, placeholders, hidden) for k, line in typed.items()}
        return entry.model_copy(update=masked_lines)
    if not isinstance(entry, CommandEntry | FileEntry):
        return entry
    options = [shlex.join([f"--{n}", str(v)]) for n, values in entry.params.items() for v in values]
    lines = shell_lines(entry) if isinstance(entry, CommandEntry) else []
    secrets = _secrets_of("\n".join([*lines, *options]), hidden)

    def masked(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(masked, value))
        return _masked(value, secrets, placeholders) if isinstance(value, str) else value

    update = {"params": {name: masked(values) for name, values in entry.params.items()}}
    if isinstance(entry, CommandEntry):
        update["command"] = masked(entry.command)
    return entry.model_copy(update=update)


def with_secrets_masked(
    matrix: Matrix, known: Mapping[str, str], hidden: Collection[str]
) -> Matrix:
    """`known` gives the values of placeholders that the file has already."""
    placeholders = {value: mask for mask, value in known.items()} | _masks_of_merging_urls(matrix)

    def masked(axis: str, value: str) -> str:
        if value in placeholders and _is_a_variable(axis):
            return placeholders[value]
        if not (_is_a_variable(axis) and is_secret(axis.partition(".")[2], value)):
            return value
        return placeholders.setdefault(value, f"***{len(placeholders) + 1}")

    def each(values: Mapping[str, str]) -> dict[str, str]:
        return {axis: masked(axis, value) for axis, value in values.items()}

    def lists(values: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        return {axis: tuple(masked(axis, v) for v in listed) for axis, listed in values.items()}

    return replace(
        matrix,
        axes=lists(matrix.axes),
        setups={name: each(setup) for name, setup in matrix.setups.items()},
        entries=tuple(_masked_entry(entry, placeholders, hidden) for entry in matrix.entries),
        include=tuple(map(each, matrix.include)),
        exclude=tuple(map(lists, matrix.exclude)),
        secrets={placeholder: value for value, placeholder in placeholders.items()},
    )

"""Axis values that are secrets. Cells hold a placeholder, so nothing stored or printed has one."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ..model.matrix import Matrix

# worker/secrets.py keeps the same rule, for what a benchmark prints.
_SECRET_AXIS = re.compile(
    r"(?i)(env|build)\.(\w*_)?"
    r"(TOKEN|SECRET|PASS(WORD|WD)?|CREDENTIALS?|AUTH|(API|ACCESS|PRIVATE|LICENSE)_?KEY)(_\w*)?"
)
_SHORTEST = 6  # below it, a value is a switch or a count


def with_secrets_masked(matrix: Matrix) -> Matrix:
    placeholders: dict[str, str] = {}

    def masked(axis: str, value: str) -> str:
        if len(value) < _SHORTEST or not _SECRET_AXIS.fullmatch(axis):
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
        include=tuple(map(each, matrix.include)),
        exclude=tuple(map(lists, matrix.exclude)),
        secrets={placeholder: value for value, placeholder in placeholders.items()},
    )

"""Expected failures. The CLI prints them without a traceback and exits with their code."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    REGRESSION = 1
    USAGE = 2
    INCOMPLETE = 3


class MatrixError(Exception):
    """Something outside the user's input went wrong. The message gives the cause and the fix."""

    exit_code = Exit.INCOMPLETE


class UsageError(MatrixError):
    """The command line, matrix.yaml or an input file is wrong."""

    exit_code = Exit.USAGE


class PassingFault(MatrixError):
    """A network fault that may be gone in a moment."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for a name that isn't known: the closest one, or else the choices."""
    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f'did you mean "{by_lower_case[close[0]]}"?'
    shown = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return f"use one of: {shown}" if choices else "none is defined"

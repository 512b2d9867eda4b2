"""Landlock: the kernel denies every write outside a few folders. It needs no privilege."""

from __future__ import annotations

import contextlib
import os
import struct
from typing import Iterable

from .kernel import O_PATH, syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_KERNELS_OWN = ("/dev", "/proc", "/sys")  # the GPU's device files among them


def version() -> int:
    """Raises where this kernel has none."""
    return syscall("Landlock", _CREATE_RULESET, None, 0, 1)


def can_move_between_folders() -> bool:
    return version() >= 2


def ruleset(writable: Iterable[str]) -> int:
    of_files = _WRITE_FILE | (_TRUNCATE if version() >= 3 else 0)
    every = of_files | _REMOVE_AND_MAKE | (_REFER if can_move_between_folders() else 0)
    rules = syscall("Landlock", _CREATE_RULESET, struct.pack("Q", every), 8, 0)
    for path in (*writable, *_KERNELS_OWN):
        with contextlib.suppress(FileNotFoundError):
            place = os.open(path, O_PATH)
            allowed = every if os.path.isdir(path) and path not in _KERNELS_OWN else of_files
            syscall("Landlock", _ADD_RULE, rules, 1, struct.pack("=Qi", allowed, place), 0)
            os.close(place)
    return rules


def restrict_self(rules: int) -> None:
    syscall("Landlock", _RESTRICT_SELF, rules, 0)

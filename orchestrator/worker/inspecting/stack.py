"""Whose code a frame runs, and how to name its place."""

from __future__ import annotations

import os
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Iterator

OURS, TORCH, PYTHON, LIBRARY, USER = "ours", "torch", "python", "library", "user"

_WORKER = str(Path(__file__).parents[1])
_STANDARD = sysconfig.get_path("stdlib")
_PACKAGES = "-packages/"  # site-packages, or Debian's dist-packages


def is_the_users(path: str, files: str) -> bool:
    """Their project may hold an environment, whose files are not theirs."""
    is_installed = _PACKAGES in path or path.startswith(f"{_STANDARD}/")
    return path.startswith(f"{files}/") and not is_installed


class Places:
    def __init__(self, files: str, folder: str) -> None:
        """`files` holds the user's, and their paths are told from `folder`."""
        self._files, self._folder = files, folder
        self.of_file = lru_cache(maxsize=None)(self._of_file)

    def _of_file(self, file: str) -> tuple[str, str]:
        """Its owner, and its name without any path of this machine."""
        path = file if file.startswith("<") else str(Path(file).absolute())
        if path.startswith(f"{_WORKER}/suite/"):
            return USER, f"builtin:{Path(path).name}"
        if path.startswith(_WORKER):
            return OURS, ""
        torch = getattr(sys.modules.get("torch"), "__path__", [None])[0]
        if torch and path.startswith(f"{torch}/"):
            return TORCH, f"torch{path[len(torch) :]}"
        if _PACKAGES in path:
            return LIBRARY, path.rpartition(_PACKAGES)[2]
        if is_the_users(path, self._files):
            return USER, os.path.relpath(path, self._folder)
        if path == "<string>":
            return USER, path
        return (PYTHON, "") if path.startswith(("<", _STANDARD)) else (LIBRARY, path)

    def outwards(self, frame: FrameType | None) -> Iterator[tuple[str, str, FrameType]]:
        while frame:
            yield (*self.of_file(frame.f_code.co_filename), frame)
            frame = frame.f_back

    def line_in(self, frame: FrameType | None, *owners: str) -> str | None:
        """The innermost line that belongs to one of them."""
        lines = (f"{n}:{f.f_lineno}" for owner, n, f in self.outwards(frame) if owner in owners)
        return next(lines, None)

    def is_loading_data(self, frame: FrameType | None) -> bool:
        return any(name == "torch/utils/data/dataloader.py" for _, name, _ in self.outwards(frame))

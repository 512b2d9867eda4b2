"""Whose code a frame runs, and how to name its place."""

from __future__ import annotations

import importlib.util
import linecache
import os
import re
import sys
import sysconfig
import zlib
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Iterator

OURS, TORCH, PYTHON, LIBRARY, USER = "ours", "torch", "python", "library", "user"
GENERATED = "generated"  # by Inductor

_GENERATED = re.compile(r"/\w\w/c[a-z2-7]{51}\.py$")
_WORKER = str(Path(__file__).parents[1])
_STANDARD = sysconfig.get_path("stdlib")
_PACKAGES = "-packages/"  # site-packages, or Debian's dist-packages


def is_the_users(path: str, files: str) -> bool:
    """Their project may hold an environment, whose files are not theirs."""
    is_installed = _PACKAGES in path or path.startswith(f"{_STANDARD}/")
    return path.startswith(f"{files}/") and not is_installed


def name_of(code: CodeType) -> str:
    """With its class, where Python knows that. A comprehension has its function's."""
    name = re.sub(
        r"\.<locals>\.<(genexpr|\w+comp)>", "", getattr(code, "co_qualname", code.co_name)
    )
    return name.rpartition("<locals>.")[2]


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
        if _GENERATED.search(path):
            return GENERATED, ""
        if _PACKAGES in path:
            return LIBRARY, path.rpartition(_PACKAGES)[2]
        if is_the_users(path, self._files):
            return USER, os.path.relpath(path, self._folder)
        if path == "<string>" and sys.argv[:1] == ["-c"]:  # otherwise a dataclass's, or the like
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

    def line_now(self, file: str, line: int, text: str) -> str | None:
        """Of a statement of the user's, which may have moved since it was compiled and cached."""
        lines = linecache.getlines(str(Path(self._folder, file)))
        same = [number for number, own in enumerate(lines, 1) if own.strip() == text.strip()]
        return f"{file}:{min(same, key=lambda number: abs(number - line))}" if same else None

    def statement_in(self, frame: FrameType | None, line: int = 0) -> tuple[str, int] | None:
        """The innermost line of the user's or a library's, and a checksum of its function and text.

        That stays the same where the line moves, between releases.
        """
        for owner, file, each in self.outwards(frame):
            if owner in (USER, LIBRARY):
                number = line if line and each is frame else each.f_lineno
                text = linecache.getline(each.f_code.co_filename, number).strip()
                return f"{file}:{number}", zlib.crc32(ascii((each.f_code.co_name, text)).encode())
        return None

    def is_a_module_of_the_users(self, name: str) -> bool:
        if not (spec := importlib.util.find_spec(name.partition(".")[0])):
            return False
        own = [spec.has_location and spec.origin, *(spec.submodule_search_locations or ())]
        return any(is_the_users(os.path.realpath(place), self._files) for place in own if place)

    def is_loading_data(self, frame: FrameType | None) -> bool:
        return any(name == "torch/utils/data/dataloader.py" for _, name, _ in self.outwards(frame))

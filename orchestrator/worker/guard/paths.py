"""Paths as text, since the guard tests one for each write that it intercepts."""

from __future__ import annotations

import contextlib
import os
import shutil
from functools import lru_cache
from pathlib import Path
from typing import Iterable, Iterator


@lru_cache(maxsize=64)
def _prefixes(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{folder.rstrip('/')}/" for folder in folders)


def is_within(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(_prefixes(tuple(folders)))


def names_in(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def files_under(folder: Path) -> Iterator[Path]:
    """Relative to it. A link counts as a file, wherever it leads."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name).relative_to(folder) for name in (*files, *links))


def remove_tree(folder: Path) -> None:
    """Also what a benchmark, or an overlay, has made read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)

"""Hands what one process put in a cache on to the next, so that only the first fetches it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from pathlib import Path
from typing import Callable

from ..locks import held
from .paths import files_under
from .policy import DownloadCache

_UNFINISHED = (".incomplete", ".partial", ".part", ".tmp", ".lock", "lock")


def _lock(cache: DownloadCache, mode: int) -> contextlib.AbstractContextManager[None]:
    return held(cache.kept.parent / "lock", mode)


def offer(cache: DownloadCache, place_of: Callable[[Path], Path]) -> None:
    """`place_of` takes a path within the cache to where a process will find it."""
    if not cache.kept.exists():
        return
    with _lock(cache, fcntl.LOCK_SH):
        for name in files_under(cache.kept):
            with contextlib.suppress(OSError):  # it will be fetched again
                file, place = cache.kept / name, place_of(name)
                place.parent.mkdir(parents=True, exist_ok=True)
                place.unlink(missing_ok=True)
                place.symlink_to(os.readlink(file) if file.is_symlink() else file)


def keep(cache: DownloadCache, written: Path) -> None:
    """`written` holds a process's changes to that cache, among links to what it was given."""
    with _lock(cache, fcntl.LOCK_EX):
        for name in files_under(written):
            file, kept = written / name, cache.kept / name
            is_new = not os.readlink(file).startswith("/") if file.is_symlink() else file.is_file()
            if is_new and not name.name.endswith(_UNFINISHED):
                with contextlib.suppress(OSError):
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    kept.unlink(missing_ok=True)
                    shutil.move(str(file), kept)

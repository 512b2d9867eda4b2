"""Which of the user's files a benchmark reads, from any of its processes and in any language."""

from __future__ import annotations

import contextlib
import os
import struct
from collections import Counter
from pathlib import Path
from typing import Iterator

from ..guard.enclosure import Enclosure
from ..guard.kernel import libc
from ..guard.paths import files_under

_READ = 0x1 | 0x10  # or only mapped, and then closed
_WRITTEN = 0x2 | 0x80 | 0x100 | 0x200  # changed, moved onto, made or removed
_OVERFLOWED = 0x4000
_EVENT = struct.Struct("iIII")  # of inotify: the folder, what happened, a cookie, the name's length
_CODE = (".py", ".sh", ".yaml", ".yml", ".toml", ".so")
_A_DATASET = 3  # files of one kind that were read, after which it may read any of them


class OpenedFiles:
    def __init__(self, given: Path) -> None:
        self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._given = set(files_under(given))
        self._folders: dict[int, Path] = {}

    def watch(self, enclosure: Enclosure) -> None:
        for folder in {name.parent for name in self._given}:
            place = os.fsencode(f"{enclosure.view}{enclosure.files}/{folder}")
            self._folders[libc.inotify_add_watch(self._events, place, _READ | _WRITTEN)] = folder

    def _history(self) -> Iterator[tuple[int, int, str]]:
        data, place = b"", 0
        with contextlib.suppress(BlockingIOError):
            while True:
                data += os.read(self._events, 1 << 16)
        while place < len(data):
            folder, what, _, length = _EVENT.unpack_from(data, place)
            place += _EVENT.size + length
            yield folder, what, os.fsdecode(data[place - length : place].rstrip(b"\0"))

    def result(self) -> list[str]:
        """Never one that it wrote before it read it, since that one's contents are not needed."""
        first: dict[Path, int] = {}
        may_have_missed = -1 in self._folders
        for folder, what, name in self._history() if self._events >= 0 else ():
            may_have_missed |= bool(what & _OVERFLOWED)
            if what & (_READ | _WRITTEN) and name:
                first.setdefault(self._folders[folder] / name, what)
        read = {name for name in self._given if first.get(name, 0) & _READ}
        kinds = Counter((name.parent, name.suffix) for name in read if name.suffix not in _CODE)
        for file in self._given - first.keys():
            is_data = kinds[file.parent, file.suffix] >= _A_DATASET
            if is_data or (may_have_missed and file.suffix in _CODE):
                read.add(file)
        return sorted(map(str, read))

"""A stand-in for a folder that may not be written to: copies of small files, and links to the rest.

A link gives way to a copy just before something writes through it.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Callable, Collection

from .kernel import O_PATH
from .paths import is_within, names_in, remove_tree

_SIGNS_OF_NO_SOURCE = {"pyvenv.cfg", "conda-meta", "events.jsonl"}  # an environment, or our run
_MOST_IN_A_FOLDER, _MOST_LINKS = 300, 3000  # beyond them, a folder is one link


def _stays_a_link(folder: Path) -> bool:
    names = names_in(folder)
    is_no_source = folder.name.startswith(".") or _SIGNS_OF_NO_SOURCE & set(names)
    return bool(is_no_source) or len(names) > _MOST_IN_A_FOLDER


def add_links(
    copy: Path, originals: Path, own: Path, absent: Collection[str], writable: Collection[str]
) -> None:
    """Small folders within the user's `own` are real, so that resolving a path stays inside."""
    queue, links = [Path()], 0
    for folder in queue:
        for name in names_in(originals / folder):
            path = folder / name
            if name == "__pycache__" or str(path) in absent:
                continue
            is_a_folder = os.path.isdir(originals / path)
            is_wanted = own in path.parents and links < _MOST_LINKS and is_a_folder
            is_wanted = is_wanted and not is_within(
                os.path.realpath(originals / path), set(writable) - {"/"}
            )
            holds_absent = is_a_folder and any(each.startswith(f"{path}/") for each in absent)
            if holds_absent or (is_wanted and not _stays_a_link(originals / path)):
                (copy / path).mkdir(exist_ok=True)
            if (copy / path).is_dir():
                queue.append(path)
            elif not (copy / path).exists():
                (copy / path).symlink_to(originals / path)
                links += 1


def make_folder(place: Path, original: Path) -> None:
    place.mkdir()
    for name in names_in(original):
        (place / name).symlink_to(original / name)


def _resolved(path: str) -> str | None:
    """Far quicker than realpath, for a path that exists."""
    try:
        descriptor = os.open(path or "/", O_PATH)
    except OSError:
        return None
    resolved = os.readlink(f"/proc/self/fd/{descriptor}")
    os.close(descriptor)
    return resolved


class Mirror:
    def __init__(self, top: str, is_writable: Callable[[str], bool]) -> None:
        """Every link under `top` that leads to where nothing may be written is a stand-in."""
        self._top, self._is_writable = top, is_writable

    def _replace(self, link: Path, original: Path, keeps_contents: bool) -> None:
        link.unlink()
        if original.is_dir():
            make_folder(link, original)
        elif keeps_contents and original.exists():
            shutil.copy2(original, link)
        elif original.exists():
            link.touch()

    def prepare(self, path: str, follows_links: bool, keeps_contents: bool = True) -> str:
        """Returns where a write to that path will land."""
        parent, _, name = path.rstrip("/").rpartition("/")
        if (folder := _resolved(parent)) and self._is_writable(folder) and name not in ("..", "."):
            place = f"{folder.rstrip('/')}/{name}"
            if not (follows_links and os.path.islink(place)):
                return place
        parts, here = Path(path).parts, Path("/")
        for number, part in enumerate(parts, 1):
            here = here.parent if part == ".." else here / part
            if (follows_links or number < len(parts)) and os.path.islink(here):
                target = os.path.realpath(here)
                if is_within(str(here), [self._top]) and not self._is_writable(target):
                    self._replace(here, Path(target), keeps_contents)
                else:
                    here = Path(target)
        return str(here)


def link_for_real(copy: Path, name: str, real: str) -> None:
    """So that a relative path leads out of the copy, to a place that is meant to be written."""
    place = Path(Mirror(str(copy), lambda _: False).prepare(f"{copy}/{name}", follows_links=False))
    place.parent.mkdir(parents=True, exist_ok=True)
    if place.is_dir() and not place.is_symlink():
        remove_tree(place)
    place.unlink(missing_ok=True)
    place.symlink_to(real)

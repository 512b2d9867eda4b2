"""torch's build trees: one for each set of flags, kept so that a build compiles only what changed.

CMake writes absolute paths into sources that it generates. So every tree is built in one place,
`active`, and ccache then serves one tree's results to the next.
"""

from __future__ import annotations

import contextlib
import fcntl
import filecmp
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any, Iterator, Mapping

_MOST_KEPT = 8
_FREE_BYTES_WANTED = 20e9
# Ninja notices an edit to one of these by itself. Any other may change what CMake generates.
_NEEDS_NO_CONFIGURE = re.compile(r"(?!tools/|torchgen/).*\.py|.*\.(c|cc|cpp|cu|cuh|h|hpp|md|rst)")
_IN_GIT = re.compile(r"(.*/)?\.git(/.*)?")
# setuptools packs whatever an earlier commit left in these.
_STAGING = ("dist", "*.egg-info", "build/lib", "build/lib.*", "build/bdist.*")


def files_in(folder: Path) -> set[str]:
    found: set[str] = set()
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found.update(os.path.relpath(Path(parent, name), folder) for name in (*files, *links))
    return found


def _is_same(new: Path, old: Path) -> bool:
    if new.is_symlink() or old.is_symlink():
        return new.is_symlink() and old.is_symlink() and os.readlink(new) == os.readlink(old)
    is_alike = old.is_file() and new.stat().st_mode == old.stat().st_mode
    return is_alike and filecmp.cmp(new, old, shallow=False)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


class Tree:
    def __init__(self, folder: Path) -> None:
        self.folder, self.source, self.venv = folder, folder / "source", folder / "venv"
        self._file = folder / "state.json"

    @property
    def _state(self) -> dict[str, Any]:
        return dict(json.loads(self._file.read_bytes())) if self._file.exists() else {}

    def _save(self, **changes: Any) -> None:
        self._file.with_suffix(".new").write_text(json.dumps({**self._state, **changes}))
        self._file.with_suffix(".new").replace(self._file)

    @property
    def commits(self) -> list[str]:
        """Those that have been built here since the tree was last empty."""
        return list(self._state.get("commits", ()))

    @property
    def files(self) -> list[str]:
        """Those of the commit."""
        return list(self._state.get("files", ()))

    @property
    def commands(self) -> str | None:
        """A digest of how it was configured, while it has only ever held one commit."""
        return self._state.get("commands") if len(self.commits) == 1 else None

    def note_commands(self, digest: str) -> None:
        self._save(commands=digest)

    @property
    def changed(self) -> list[str]:
        """The files that were written since the last build that succeeded."""
        return list(self._state.get("changed", ()))

    def empty(self) -> None:
        self._save(commits=["unknown"])  # in case this is interrupted
        _remove(self.source)
        self._save(commits=[], files=[], changed=[], commands=None)

    def use_tools(self, versions: Mapping[str, str]) -> None:
        """Ninja can't see that a compiler or a package's headers were replaced."""
        before = self._state.get("tools", {})
        if any(versions.get(name) != version for name, version in before.items()):
            self.empty()
        self._save(tools=dict(versions))

    def update(self, checkout: Path, commit: str) -> None:
        """Only files that differ are written, since Ninja goes by their times."""
        old, new = set(self.files), files_in(checkout)
        written = {name for name in new if not _is_same(checkout / name, self.source / name)}
        edits = {name for name in written | (old - new) if not _IN_GIT.fullmatch(name)}
        cmake = self.source / "CMakeLists.txt"
        # CMake finds many of torch's sources by pattern, so it must look again for a new one.
        is_plain = edits <= old & new and all(map(_NEEDS_NO_CONFIGURE.fullmatch, edits))
        if cmake.exists() and not is_plain:
            cmake.touch()
        self._save(
            files=sorted(old | new),
            commits=sorted({*self.commits, commit}),
            changed=sorted({*self.changed, *edits}) if old else [],
        )
        for name in old - new:
            _remove(self.source / name)
        for name in sorted(written):
            _remove(self.source / name)
            (self.source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(checkout / name, self.source / name, follow_symlinks=False)
        self._save(files=sorted(new))
        for pattern in _STAGING:
            for staged in self.source.glob(pattern):
                # For a static library, build/lib is CMake's own output folder.
                if staged.name != "lib" or any(staged.glob("*/__init__.py")):
                    _remove(staged)

    def note_success(self) -> None:
        self._save(changed=[])


def _make_room(trees: Path) -> None:
    kept = sorted(trees.glob("kept-*"), key=lambda path: (path / "name").stat().st_mtime)
    while kept and (len(kept) > _MOST_KEPT or shutil.disk_usage(trees).free < _FREE_BYTES_WANTED):
        _remove(trees / "going")
        _remove(kept.pop(0).rename(trees / "going"))  # so that half a tree is never used


@contextlib.contextmanager
def open_tree(trees: Path, name: str) -> Iterator[Tree]:
    trees.mkdir(mode=0o700, parents=True, exist_ok=True)  # CMake's cache may hold a secret flag
    with (trees / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        active = trees / "active"
        if (active / "name").exists():
            active.rename(trees / f"kept-{(active / 'name').read_text()}")
        _remove(active)
        if (trees / f"kept-{name}").exists():
            (trees / f"kept-{name}").rename(active)
        active.mkdir(exist_ok=True)
        (active / "name").write_text(name)
        _make_room(trees)
        yield Tree(active)

"""A mount namespace in which every folder is an overlay, so that each write lands in a layer.

An ordinary user can't lay an overlay on a folder that has a mount below it. Such a folder, the
root for one, is made anew in the layer, and its entries get overlays of their own.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shutil
import stat
import sys
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from .kernel import O_PATH, checked, libc
from .paths import is_within, names_in

NEW_MOUNTS, NEW_USER, NEW_IPC = 0x20000, 0x10000000, 0x8000000
SHARED_MEMORY = "/dev/shm"

_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 1, 0x20, 0x1000, 0x2000, 0x4000, 0x40000
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # which a remount must repeat
_KERNELS_OWN = ("/dev", "/proc", "/sys")
_LARGEST_COPY = 1 << 20
# `volatile` spares a sync of the whole disk when the overlay goes. Older kernels know neither.
_OPTIONS = (",userxattr,volatile", "")


def mount_types() -> dict[str, str]:
    """By mount point."""
    text = os.fsdecode(Path("/proc/self/mounts").read_bytes())
    rows = (line.split(" ") for line in text.split("\n") if line)
    return {re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), row[1]): row[2] for row in rows}


def _mount(source: object, target: object, flags: int, kind: str = "", options: str = "") -> None:
    words = (os.fsencode(str(each)) for each in (source, target, kind))
    checked(libc.mount(*words, ctypes.c_ulong(flags), os.fsencode(options)), f"mounting {target}")


def _escaped(path: object) -> str:
    return re.sub(r"([\\,:])", r"\\\1", str(path))


def _overlay(lower: object, upper: Path, work: Path, target: Path) -> bool:
    work.mkdir()
    layers = f"lowerdir={_escaped(lower)},upperdir={_escaped(upper)},workdir={_escaped(work)}"
    for options in _OPTIONS:
        with contextlib.suppress(OSError):
            _mount("overlay", target, 0, "overlay", layers + options)
            return True
    return False


def unshare() -> bool:
    """Returns whether that took a user namespace. Only a process with one thread can have one."""
    user, group = os.geteuid(), os.getegid()
    if needs_a_user := bool(libc.unshare(NEW_MOUNTS | NEW_IPC)):
        checked(libc.unshare(NEW_USER | NEW_MOUNTS | NEW_IPC), "user namespaces")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("", "/", _RECURSIVE | _PRIVATE)
    return needs_a_user


def _prepare_layers(folder: Path) -> None:
    """They go in memory where the disk can't hold one, as that of most containers can't."""
    for is_in_memory in (False, True):
        if is_in_memory:
            _mount("tmpfs", folder, 0, "tmpfs")
        lower, upper = folder / "trial", folder / "trial-layer"
        for each in (lower, upper):
            each.mkdir()
        if _overlay(lower, upper, folder / "trial-work", lower):
            return
    raise OSError("overlay mounts are refused")


def _bind(source: object, target: str, is_a_folder: bool) -> None:
    if not os.path.exists(target) and is_a_folder:
        Path(target).mkdir(parents=True)
    elif not os.path.exists(target):
        Path(target).touch()
    _mount(source, target, _BIND | _RECURSIVE)


def _bound_sockets() -> set[str]:
    with contextlib.suppress(OSError):
        return set(re.findall(r" (/.+)", os.fsdecode(Path("/proc/net/unix").read_bytes())))
    return set()


def _is_empty(folder: str) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return not any(entries)
    return False


def _places_of_python() -> Iterator[str]:
    """With each link on the way to the interpreter."""
    yield (path := sys.executable)
    while os.path.islink(path):
        folder = os.path.realpath(Path(path).parent)
        yield (path := os.path.normpath(Path(folder, os.readlink(path))))
    yield from map(os.path.realpath, [sys.base_prefix, *sys.path, *os.get_exec_path()])


class View:
    """The whole file system, under `folder`/view. What is written goes to `folder`/layer."""

    def __init__(self, folder: Path, likely: Iterable[str]) -> None:
        """Writes are `likely` in those places."""
        self._folder, self._types = folder, mount_types()  # without our own, which hinder nothing
        _prepare_layers(folder)
        self._split = {str(above) for point in self._types for above in Path(point).parents}
        self._likely = {up for path in map(Path, likely) for up in (path, *path.parents)}
        needed = [*self._likely, *map(Path, [*self._types, *_places_of_python()])]
        self._passed = {up for path in needed for up in (path, *path.parents)}
        self._view, self._layer, self._overlays = folder / "view", folder / "layer", 0

    def _in(self, top: Path, path: object) -> Path:
        return Path(f"{top}{path}")

    def _make_folder(self, path: str | Path, top: Path) -> None:
        made, real = self._in(top, path), Path(path).stat()
        made.mkdir(parents=True, exist_ok=True)
        made.chmod(stat.S_IMODE(real.st_mode) | 0o700)
        with contextlib.suppress(OSError):
            os.chown(made, real.st_uid, real.st_gid)

    def _show_read_only(self, path: str) -> None:
        target = self._in(self._view, path)
        _mount(path, target, _BIND)
        try:
            locked = os.statvfs(target).f_flag & _LOCKED_FLAGS
            _mount("", target, _BIND | _REMOUNT | _READ_ONLY | locked)
        except OSError:
            if os.path.lexists(path):  # or else it has just been deleted
                raise RuntimeError(f"{path} can't be made read-only") from None

    def _add_folder(self, path: str) -> None:
        target, self._overlays = self._in(self._view, path), self._overlays + 1
        upper, work = self._in(self._layer, path), self._folder / f"work-{self._overlays}"
        if is_within(path, [SHARED_MEMORY]):
            self._make_folder(path, self._layer)
        # In a user namespace, the kernel can't copy another owner's folder into the layer.
        for inner in sorted(each for each in self._likely if Path(path) in each.parents):
            with contextlib.suppress(OSError):
                if inner.is_dir():
                    self._make_folder(inner, self._layer)
        if _overlay(path, upper, work, target):
            return
        # Before Linux 5.13, a layer can't lie within the folder that it covers.
        if Path(path) in self._folder.parents:
            self._add_each(path, names_in(path))
        else:
            self._show_read_only(path)

    def _add(self, path: str) -> None:
        target = self._in(self._view, path)
        if path in _KERNELS_OWN:
            _bind(path, str(target), is_a_folder=True)
        elif self._types.get(path) == "autofs":  # to look at it would mount it
            target.mkdir()
            inner = (Path(p) for p in (*self._types, *self._split))
            self._add_each(path, {each.name for each in inner if str(each.parent) == path})
        elif stat.S_ISLNK(mode := (facts := os.lstat(path)).st_mode):
            target.symlink_to(os.readlink(path))
        elif stat.S_ISDIR(mode):
            self._make_folder(path, self._view)
            if path in self._split:
                self._add_each(path, names_in(path))
            elif not _is_empty(path) and Path(path) != self._folder:
                self._add_folder(path)
        elif stat.S_ISREG(mode) and facts.st_size <= _LARGEST_COPY:
            shutil.copy2(path, target)
        else:
            target.touch()
            self._show_read_only(path)

    def _add_each(self, folder: str, names: Iterable[str]) -> None:
        """Also those on the way to a known place, as a folder may be open to pass but not list."""
        passed = {each.name for each in self._passed if str(each.parent) == folder and each.name}
        for name in {*names, *passed}:
            with contextlib.suppress(OSError):  # it has gone, or the user can't read it either
                self._add(str(Path(folder, name)))

    def enter(self, writable: Sequence[str]) -> list[tuple[str, int]]:
        """Makes it this namespace's root. Returns the real places, for `open_up`."""
        for each in (self._view, self._layer):
            each.mkdir()
        _mount(self._layer, self._view, _BIND)
        self._add_each("/", names_in("/"))
        if os.path.isdir(SHARED_MEMORY):
            size = shutil.disk_usage(SHARED_MEMORY).total
            _mount("tmpfs", self._in(self._view, SHARED_MEMORY), 0, "tmpfs", f"size={size}")
            self._add_each(SHARED_MEMORY, names_in(SHARED_MEMORY))
        for path in map(os.path.realpath, _bound_sockets()):  # none works through an overlay
            with contextlib.suppress(OSError):
                if Path(path).is_socket():
                    _mount(path, self._in(self._view, path), _BIND)
        real = [(path, os.open(path, O_PATH)) for path in writable]
        os.chdir(self._view)
        _mount(".", "/", _MOVE)
        os.chroot(".")
        return real


def open_up(real: Iterable[tuple[str, int]]) -> None:
    """Inside the view, lets those places be written for real."""
    for path, descriptor in real:
        source = f"/proc/self/fd/{descriptor}"
        _bind(source, path, os.path.isdir(source))

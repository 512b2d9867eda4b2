"""The shared libraries that two images loaded -> those that a cell can take from either. Pure."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple

from ...model.axis_kinds import LIBRARIES
from ...model.text import listed
from ...spec.values import numbers
from ...worker.libraries import PARTS, name_of
from .difference import Difference, Side

_OF_GLIBC = re.compile(r"c|m|mvec|dl|rt|pthread|util|resolv|nsl|nss_\w+|anl|thread_db")
_OF_THE_DRIVER = re.compile(r"cuda|cudadebugger|nvidia-.+")
_FROM_NVIDIA = re.compile(r"cu.+|nv.+|nccl")  # built for an old glibc, wherever they lie
_OF_THE_SYSTEM = re.compile(r"(/usr)?/lib(64|/[\w-]+-linux-gnu)(/.*)?")


class _Library(NamedTuple):
    folder: str
    version: str  # by its file's name
    interface: str  # the number in the name that programs ask for
    parts: dict[str, str]  # the digest of each file that was loaded


def _libraries_of(side: Side) -> dict[str, _Library]:
    by_name = defaultdict[str, list[tuple[PurePosixPath, str, str]]](list)
    for path, (real, digest) in side.fingerprint.get("shared_libraries", {}).items():
        own = name_of(path)
        whole = (n for n, parts in PARTS.items() if any(fnmatchcase(own, p) for p in parts))
        by_name[next(whole, own)].append((PurePosixPath(path), real, digest))
    found = {}
    for name, files in by_name.items():
        first, real, _ = min(files, key=lambda file: len(file[0].name))
        stated = side.fingerprint.get(name) if name in LIBRARIES else None
        found[name] = _Library(
            str(first.parent),
            str(stated or real.partition(".so.")[2] or "unnumbered"),
            first.name.partition(".so.")[2].partition(".")[0],
            {name_of(str(file)): digest for file, _, digest in files},
        )
    return found


class SharedLibraries:
    def __init__(self, good: Side, bad: Side) -> None:
        self._sides, self._own = (good, bad), (_libraries_of(good), _libraries_of(bad))
        self._glibcs = [side.fingerprint.get("glibc", "") for side in self._sides]

    def _differing(self) -> Iterator[tuple[str, _Library, _Library]]:
        """But for those that pip installed on both sides, which differ as packages."""
        for name in sorted(self._own[0].keys() & self._own[1].keys()):
            old, new = (own[name] for own in self._own)
            differs = any(new.parts.get(part, own) != own for part, own in old.parts.items())
            if differs and not all("-packages/" in each.folder for each in (old, new)):
                yield name, old, new

    @staticmethod
    def _can_move(name: str, old: _Library, new: _Library) -> bool:
        is_fixed = _OF_GLIBC.fullmatch(name) or _OF_THE_DRIVER.fullmatch(name)
        return not (is_fixed or name.startswith("python")) and old.interface == new.interface

    @staticmethod
    def _labels(old: _Library, new: _Library) -> tuple[str, str]:
        return old.version, new.version + " (another build)" * (old.version == new.version)

    def _needs_its_glibc(self, name: str, library: _Library, side: int) -> bool:
        is_newer = numbers(self._glibcs[side]) > numbers(self._glibcs[not side])
        is_the_systems = _OF_THE_SYSTEM.fullmatch(library.folder) and not _FROM_NVIDIA.fullmatch(
            name
        )
        return bool(is_newer and is_the_systems)

    def differences(self, known: Collection[str]) -> Iterator[Difference]:
        for name, *pair in self._differing():
            axis = name if name in LIBRARIES else f"lib.{name}"
            comes_with_torch = "torch" in known and any("-packages/" in e.folder for e in pair)
            if self._can_move(name, *pair) and axis not in known and not comes_with_torch:
                old, new = (
                    f"image:{s.image}#{e.folder}" for s, e in zip(self._sides, pair, strict=True)
                )
                stays = (
                    self._needs_its_glibc(name, pair[0], 0),
                    self._needs_its_glibc(name, pair[1], 1),
                )
                yield Difference(
                    axis, *self._labels(*pair), {axis: (old, new)}, only_on_its_base=stays
                )

    def untested(self) -> Iterator[str]:
        """What goes with the rest of each image."""
        fixed = {n: pair for n, *pair in self._differing() if not self._can_move(n, *pair)}
        if self._glibcs[0] != self._glibcs[1]:
            yield f"glibc {' -> '.join(self._glibcs)}"
        elif any(map(_OF_GLIBC.fullmatch, fixed)):
            yield f"glibc {self._glibcs[0]} (another build)"
        for name, pair in fixed.items():
            if name == "cuda":
                yield f"the driver's libcuda {' -> '.join(self._labels(*pair))}"
            elif not (_OF_GLIBC.fullmatch(name) or _OF_THE_DRIVER.fullmatch(name)):
                yield f"{LIBRARIES.get(name, f'lib{name}')} {' -> '.join(self._labels(*pair))}"
        for own, other, side in ((*self._own, "good"), (*self._own[::-1], "bad")):
            alone = (
                n for n in sorted(own.keys() - other.keys()) if "-packages/" not in own[n].folder
            )
            if names := [f"lib{name}" for name in alone if not _OF_GLIBC.fullmatch(name)]:
                yield f"{listed(names, most=5)} on the {side} side only"

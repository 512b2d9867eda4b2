"""The guard where no overlay can be had: a process writes to stand-ins, and nowhere else.

Landlock, or a container, does the denying. Seccomp lets us see each write first: to put a copy in
place of a link, to cover what Landlock doesn't, and to name what was denied.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import tempfile
import threading
from pathlib import Path

from . import downloads, landlock, mirror, seccomp
from .enclosure import Enclosure, Writes
from .kernel import receive_descriptors, send_descriptors
from .mounts import SHARED_MEMORY
from .paths import is_within, remove_tree
from .policy import Policy
from .seccomp import Done, FileChange

_KERNELS_OWN = ("/dev", "/proc", "/sys")


class Mirroring(Enclosure):
    """For a container, in which the originals are read-only and all else is the container's own."""

    def __init__(self, policy: Policy, files: Path, originals: str) -> None:
        super().__init__(policy, files)
        self._originals = originals
        self._mirror = mirror.Mirror(str(policy.root), self._is_writable)
        self._ours, self._theirs = socket.socketpair()
        self._written: set[str] = set()
        self._denied: set[str] = set()

    def _is_writable(self, path: str) -> bool:
        return is_within(path, self.policy.writable) or not is_within(path, [self._originals])

    def _places(self, change: FileChange) -> list[str]:
        keeps_contents = change.action != seccomp.OPEN or not change.flags & os.O_TRUNC
        places = [
            # Those paths mean something else in this process, and lead to no file of the user's.
            path
            if is_within(path, _KERNELS_OWN) and not is_within(path, [SHARED_MEMORY])
            else self._mirror.prepare(path, change.follows_links, keeps_contents)
            for path in change.paths
        ]
        if change.action != seccomp.MAKE:
            self._written.add(places[-1])
        return places

    def _decide(self, change: FileChange) -> Done | None:
        self._places(change)
        return None

    def _intercept(self) -> None:
        send_descriptors(self._theirs, "", [seccomp.intercept_changes()])

    def enter(self) -> None:
        with contextlib.suppress(OSError):  # then a write through a link fails, and harms nothing
            self._intercept()

    def started(self) -> None:
        self._theirs.close()
        for listener in receive_descriptors(self._ours)[1]:
            serving = threading.Thread(target=seccomp.serve, args=(listener, self._decide))
            serving.daemon = True
            serving.start()

    def close(self, has_ended_well: bool) -> Writes:
        for end in (self._ours, self._theirs):
            end.close()
        own = [path for path in list(self._written) if is_within(path, [str(self.files)])]
        return Writes(self.worth_naming(map(self.in_the_project, own)), sorted(self._denied))


class Denying(Mirroring):
    def __init__(self, policy: Policy, files: Path) -> None:
        """Raises OSError where this kernel has no Landlock."""
        self._moves_for_it = not landlock.can_move_between_folders()
        super().__init__(policy, files, "/")
        self._scratch = Path(tempfile.mkdtemp(prefix="", dir=policy.root))
        self._allowed = [str(self._scratch), str(policy.shared), *policy.writable]
        self._allowed += [str(files)] if is_within(str(files), [str(policy.root)]) else []
        self._rules = landlock.ruleset([*self._allowed, SHARED_MEMORY])
        self._own_memory: set[str] = set()
        self._decoys: dict[str, Path] = {}
        self._stand_ins: dict[str, Path] = {}  # by the real folder
        self._add_stand_ins()

    def _stand_in(self, variable: str, real: str | None) -> None:
        if variable in self.policy.fixed or (real and is_within(real, self.policy.writable)):
            return
        place = self._scratch / variable.lower()
        if real:
            mirror.make_folder(place, Path(real))
            self._stand_ins[real] = place
        else:
            place.mkdir()
        self.variables[variable] = str(place)

    def _stand_in_for(self, path: str) -> Path | None:
        outer = [real for real in self._stand_ins if is_within(path, [real])]
        real = max(outer, key=len, default=None)
        return self._stand_ins[real] / os.path.relpath(path, real) if real else None

    def _add_stand_ins(self) -> None:
        given = {name: os.path.realpath(v) for name, v in self.policy.variables.items() if v}
        self._stand_in("TMPDIR", given.get("TMPDIR"))
        self._stand_in("HOME", given.get("HOME"))
        # Resolved, a path through the home's stand-in would lead to the real cache.
        for cache in reversed(self.policy.caches):
            if cache.variable != "HOME" and cache.variable in given:
                self._stand_in(cache.variable, cache.path)
        for cache in self.policy.caches:
            if top := self._stand_in_for(cache.path):
                downloads.offer(cache, lambda name: self._prepared(top / name))

    def _prepared(self, path: Path) -> Path:
        return Path(self._mirror.prepare(str(path), follows_links=False))

    def _is_writable(self, path: str) -> bool:
        if is_within(path, self._allowed):
            return True
        if not is_within(path, [SHARED_MEMORY]):
            return is_within(path, _KERNELS_OWN) or not path.startswith("/")  # a pipe
        name = "/".join(path.split("/")[:4])
        if not os.path.lexists(name):
            self._own_memory.add(name)
        return name in self._own_memory

    def _decoy(self, path: str, change: FileChange) -> Done | None:
        """For a file with nothing in it to be read back, such as a new log or a lock."""
        if change.action == seccomp.REMOVE and path in self._decoys:
            self._decoys.pop(path).unlink(missing_ok=True)
            return Done()
        folder, is_there = os.path.dirname(path), os.path.lexists(path)  # noqa: PTH120
        if is_there:
            is_blank = os.path.isfile(path) and not Path(path).stat().st_size
        else:
            is_blank = os.access(folder, os.W_OK) and bool(change.flags & os.O_CREAT)
        if change.action != seccomp.OPEN or not (is_blank or path in self._decoys):
            return None
        if path not in self._decoys:
            self._decoys[path] = Path(tempfile.mkdtemp(dir=self._scratch), "file")
            if is_there:
                self._decoys[path].touch()
        return Done(descriptor=os.open(self._decoys[path], change.flags, 0o600))

    def _fails_anyway(self, path: str, change: FileChange) -> bool:
        if change.action == seccomp.MAKE:
            return os.path.lexists(path)
        is_new = change.action == seccomp.OPEN and change.flags & os.O_CREAT
        needed = os.path.dirname(path) if is_new else path  # noqa: PTH120
        return change.action not in (seccomp.RENAME, seccomp.LINK) and not os.path.lexists(needed)

    def _decide(self, change: FileChange) -> Done | None:
        places = self._places(change)
        if outside := next((path for path in places if not self._is_writable(path)), None):
            if done := self._decoy(outside, change):
                return done
            if self._fails_anyway(outside, change):
                return None
            if change.action == seccomp.LINK:  # programs then copy the file
                return Done(errno.EXDEV)
            self._denied.add(outside)
            return Done(errno.EROFS)
        if self._moves_for_it and len({os.path.dirname(path) for path in places}) > 1:  # noqa: PTH120
            (os.rename if change.action == seccomp.RENAME else os.link)(*places)
            return Done()
        return None

    def enter(self) -> None:
        self._intercept()
        landlock.restrict_self(self._rules)

    def close(self, has_ended_well: bool) -> Writes:
        writes = super().close(has_ended_well)
        for cache in self.policy.caches if has_ended_well else ():
            top = self._stand_in_for(cache.path)
            if top and is_within(os.path.realpath(top), [str(self._scratch)]):
                downloads.keep(cache, top)
        for name in self._own_memory:
            with contextlib.suppress(OSError):
                remove_tree(Path(name)) if os.path.isdir(name) else Path(name).unlink()
        os.close(self._rules)
        remove_tree(self._scratch)
        elsewhere = [
            f"{real}/{os.path.relpath(path, place)}"
            for real, place in self._stand_ins.items()
            for path in list(self._written)
            if is_within(path, [str(place)])
        ]
        discarded = self.worth_naming([*writes.discarded, *elsewhere, *self._decoys])
        return Writes(discarded, writes.denied)

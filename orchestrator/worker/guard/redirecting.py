"""The guard of choice: a process may write anywhere, and it all goes to a layer of its own."""

from __future__ import annotations

import contextlib
import filecmp
import os
import random
import shutil
import signal
import socket
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from . import downloads, mounts
from .enclosure import Enclosure, Writes
from .kernel import O_PATH, checked, libc, receive_descriptors, send_descriptors
from .paths import files_under, is_within, remove_tree
from .policy import Policy

_LONGEST_SET_UP = 30  # seconds. A network disk that has gone would hold it forever
_NAMESPACES = {"user": mounts.NEW_USER, "ipc": mounts.NEW_IPC, "mnt": mounts.NEW_MOUNTS}


def _lay_over(policy: Policy, rereads_code: bool) -> None:
    """The project as it was when the command began, or as the cell's commit has it."""
    project = Path(str(policy.project))
    for missing in policy.absent:
        (project / missing).unlink(missing_ok=True)
    for name in files_under(policy.given):
        source, place, is_code = policy.given / name, project / name, name.suffix == ".py"
        is_same = place.is_file() and filecmp.cmp(source, place, shallow=False)
        if not is_same or (is_code and rereads_code):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.unlink(missing_ok=True)
            shutil.copy(source, place)
            if is_code:  # Python trusts byte code whose source has the same size and second
                os.utime(place, (0, random.SystemRandom().randrange(1 << 29, 1 << 30)))


class Redirecting(Enclosure):
    def __init__(self, policy: Policy, files: Path, in_place: bool, rereads_code: bool) -> None:
        """`in_place` runs it in the project itself. Raises OSError where there is no overlay."""
        super().__init__(policy, files)
        self._layers = Path(tempfile.mkdtemp(dir=policy.root))
        self._held: list[int] = []
        ours, theirs = socket.socketpair()
        if not (helper := os.fork()):
            self._set_up(theirs, in_place, rereads_code)
        with ours, theirs:
            theirs.close()
            ours.settimeout(_LONGEST_SET_UP)
            problem = "a mounted disk did not answer"
            with contextlib.suppress(socket.timeout):
                problem, self._held = receive_descriptors(ours)
        os.kill(helper, signal.SIGKILL)
        if self._held:  # or else it may be stuck in the kernel
            os.waitpid(helper, 0)
        else:
            remove_tree(self._layers)
            raise OSError(problem)
        self._layer, self.view = (Path(f"/proc/self/fd/{number}") for number in self._held[:2])
        self._began = time.time()

    def _set_up(self, channel: socket.socket, in_place: bool, rereads_code: bool) -> NoReturn:
        """In a helper process, which hands over what it made."""
        policy, held = self.policy, []
        try:
            spaces = list(_NAMESPACES)[0 if mounts.unshare() else 1 :]
            view = mounts.View(self._layers, policy.likely)
            layers = os.open(self._layers, O_PATH)
            real = view.enter([str(policy.shared), *policy.writable])
            if in_place:
                _lay_over(policy, rereads_code)
            for cache in policy.caches:
                downloads.offer(cache, Path(cache.path).joinpath)
            mounts.open_up(real)
            held = [os.open("layer", O_PATH, dir_fd=layers), os.open("/", O_PATH)]
            held += [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in spaces]
            send_descriptors(channel, "", held)
        except BaseException as error:
            send_descriptors(channel, getattr(error, "strerror", None) or str(error), [])
        finally:
            os._exit(0)

    def enter(self) -> None:
        spaces = self._held[2:]
        for descriptor, kind in zip(spaces, list(_NAMESPACES.values())[-len(spaces) :]):
            checked(libc.setns(descriptor, kind), "setns")

    def _written(self) -> list[str]:
        own = str(self.files)
        places = []
        for name in files_under(self._layer):
            with contextlib.suppress(OSError):
                if (self._layer / name).lstat().st_ctime >= self._began:
                    places.append(f"/{name}")
        return [self.in_the_project(p) if is_within(p, [own]) else p for p in places]

    def close(self, has_ended_well: bool) -> Writes:
        written = self._written()
        for cache in self.policy.caches if has_ended_well else ():
            downloads.keep(cache, Path(f"{self._layer}{cache.path}"))
        for descriptor in self._held:
            os.close(descriptor)
        remove_tree(self._layers)
        return Writes(self.worth_naming(written))

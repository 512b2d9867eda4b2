"""Finds the best guard that this machine allows, and encloses each of a worker's processes."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import Callable, Mapping, Tuple

from ..protocol import Job
from . import mirror, mounts
from .denying import Denying, Mirroring
from .enclosure import Enclosure, Writes
from .paths import files_under, is_within, remove_tree
from .policy import policy_for
from .redirecting import Redirecting

_ORIGINALS = "data/.originals"
_HOLDS_NO_DATA = ("/proc", "/sys", "/dev", "/boot", "/efi")

Way = Tuple[Path, Callable[[], Enclosure]]  # with where a process finds the user's files


class NoGuard(Exception):
    def __init__(self, overlay: object, landlock: object) -> None:
        super().__init__(
            "this machine can't keep a benchmark from changing your files, so none was run. It "
            f"allows no overlay ({overlay}), and no Landlock ({landlock}). Allow user namespaces, "
            "or use Linux 5.13 or later with Landlock on, or `runtime: docker`. To run unguarded, "
            "pass `why --writable /`, or put `writable: [/]` in matrix.yaml"
        )


def _can_write_in(enclosure: Enclosure) -> bool:
    """Tried for real, as some systems grant the guard and then allow nothing in it."""

    def enter() -> None:
        enclosure.enter()
        os.chdir(enclosure.folder)

    command = ["/bin/sh", "-c", f": >.matrix-{os.getpid()} && rm .matrix-{os.getpid()}"]
    try:
        trial = subprocess.Popen(
            command, preexec_fn=enter, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        enclosure.started()
        return not trial.wait()
    except subprocess.SubprocessError:
        raise OSError("a process can't enter it") from None
    finally:
        enclosure.close(has_ended_well=False)


def _hampers_an_overlay(folder: Path) -> bool:
    """It lacks a disk that is mounted on demand, and can't take every write to this folder."""
    kinds = mounts.mount_types()
    on_demand = [point for point, kind in kinds.items() if kind == "autofs"]
    return (
        any(not is_within(point, _HOLDS_NO_DATA) for point in on_demand)
        or any(folder in Path(point).parents for point in kinds)
        or (os.geteuid() != 0 and folder.stat().st_gid != os.getegid())
    )


def _load_the_gpus_module() -> None:
    """CUDA does that through a setuid program, which no guarded process can run."""
    if not os.path.exists("/dev/nvidia-uvm") and (program := shutil.which("nvidia-modprobe")):
        subprocess.run([program, "-u", "-c=0"], stdin=subprocess.DEVNULL, capture_output=True)


class Guard:
    def __init__(self, job: Job, root: Path, variables: Mapping[str, str]) -> None:
        """Raises NoGuard."""
        self.policy = policy = policy_for(job, root, variables)
        self._job, self._copy = job, root / "files"
        (self._copy / policy.folder).mkdir(parents=True, exist_ok=True)
        self._copy.rename(policy.given)
        policy.shared.mkdir()
        self._as_made: dict[Path, tuple[int, int]] | None = None
        self._open: set[Enclosure] = set()
        self.on_enclosing: Callable[[Enclosure], None] = lambda _: None
        if job.gpus:
            _load_the_gpus_module()
        self.files, self._make = self._choose()

    def _is_the_folder_writable(self) -> bool:
        """Then its processes run in it, unless they need another commit's files."""
        policy, chosen = self.policy, set(self._job.writable) - {"/"}
        folder = os.path.normpath(f"{policy.project}/{policy.folder}")
        return bool(policy.project) and is_within(folder, chosen)

    def _choose(self) -> Way:
        policy, job, is_open = self.policy, self._job, self._is_the_folder_writable()
        project = Path(str(policy.project))
        files = project if is_open and not job.is_a_commit else self._copy
        if job.is_container or "/" in policy.writable:
            if policy.is_whole and files == self._copy:
                originals = os.path.realpath(policy.root / _ORIGINALS)
                return files, lambda: Mirroring(policy, files, originals)
            return files, lambda: Enclosure(policy, files)
        in_place = policy.is_whole and not is_open
        redirected = project if in_place else files

        def redirecting() -> Enclosure:
            return Redirecting(policy, redirected, in_place, rereads_code=job.watches_reads)

        ways: dict[str, Way] = {
            "overlay": (redirected, redirecting),
            "landlock": (files, lambda: Denying(policy, files)),
        }
        # The trial costs as much as a short benchmark, and its answer holds for the whole command.
        known = Path(job.downloads or policy.root, f"guard-{in_place}")
        if not os.path.islink(known):
            with contextlib.suppress(FileExistsError):
                known.symlink_to(self._best_of(ways))
        return ways[os.readlink(known)]

    def _best_of(self, ways: Mapping[str, Way]) -> str:
        problems: list[object] = []
        has_overlays = False
        for name, (files, make) in ways.items():
            try:
                self._prepare(files)
                can_write = _can_write_in(make())
            except OSError as error:
                problems.append(error.strerror or error)
                continue
            has_overlays |= name == "overlay"
            if name == "overlay" and _hampers_an_overlay(files / self.policy.folder):
                continue
            if can_write:
                return name
            problems.append("a process can't write in it")
        if not has_overlays:
            raise NoGuard(*problems)
        return "overlay"

    def _state_of_the_copy(self) -> dict[Path, tuple[int, int]]:
        folders = (Path(parent) for parent, _, _ in os.walk(self._copy))
        paths = [*folders, *(self._copy / name for name in files_under(self._copy))]
        return {path: (each.st_size, each.st_mtime_ns) for path in paths for each in [path.lstat()]}

    def _prepare(self, files: Path) -> None:
        """Afresh after any change, or a second run might resume from the first's checkpoint."""
        if files != self._copy or self._as_made == self._state_of_the_copy():
            return
        policy = self.policy
        remove_tree(files)
        shutil.copytree(policy.given, files)
        if policy.is_whole:
            originals = Path(os.path.realpath(policy.root / _ORIGINALS))
            mirror.add_links(
                files, originals, Path(policy.folder), set(policy.absent), policy.writable
            )
        for path in self._job.writable:
            if is_within(path, [str(policy.project)]) and not self._is_the_folder_writable():
                mirror.link_for_real(files, os.path.relpath(path, policy.project), path)
        self._as_made = self._state_of_the_copy()

    def enclose(self) -> Enclosure:
        self._prepare(self.files)
        self._open.add(enclosure := self._make())
        self.on_enclosing(enclosure)
        return enclosure

    def release(self, enclosure: Enclosure, has_ended_well: bool) -> Writes:
        if enclosure not in self._open:
            return Writes()
        self._open.discard(enclosure)
        return enclosure.close(has_ended_well)

    def close(self) -> None:
        for enclosure in list(self._open):
            self.release(enclosure, has_ended_well=False)
        if byte_code := self._job.byte_code:  # of files that go with the worker
            remove_tree(Path(f"{byte_code}{self.policy.root}"))

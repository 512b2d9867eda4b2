"""Our end of one worker: put its files, start it, make requests, get its result."""

import contextlib
import io
import json
import os
import re
import subprocess
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..model.errors import MatrixError
from ..model.faults import telling_lines
from ..model.progress import Progress
from ..model.secrets import scrubbed
from ..model.text import digest, redact
from ..worker.protocol import Begin
from .host import WORKER_FOLDER
from .protocol import WORKER_PACKAGE, Sandbox

_SIGNAL = re.compile(rb"^@matrix (.*)")


class Unguarded(MatrixError):
    """The machine has no way to keep a benchmark from changing the user's files."""


@dataclass(frozen=True)
class WorkerJob:
    """job.json, as worker/supervisor.py reads it."""

    device: str = "cpu"
    gpus: Sequence[str] = ()
    tasks: Sequence[Mapping[str, Any]] = ()
    # By kind, then by the name after the dot: axes["env"]["TZ"]. None unsets a variable.
    axes: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    folder: str = "."  # the working folder, within files/
    import_paths: Sequence[str] = ()
    project: str | None = None  # the user's folder that files/ was copied from
    is_whole: bool = False  # all the rest of that folder must be there too
    is_a_commit: bool = False  # and so files/ differs from that folder
    absent: Sequence[str] = ()  # from the commit
    writable: Sequence[str] = ()  # with "/" among them, nothing is guarded
    is_container: bool = False  # which is a guard itself
    byte_code: str | None = None  # a folder for it, outside the user's
    compiled_code: str | None = None  # a folder for the kernels that the cell's scripts compile
    downloads: str | None = None  # a folder for what the command's processes add to caches
    secrets: Sequence[str] = ()  # values to keep out of all that it writes
    compiled: Sequence[str] = ("torch",)
    # The axis that installed each package, whose copy is the one that must be imported.
    packages: Mapping[str, str] = field(default_factory=dict)
    compares_environments: bool = False  # so that a script must run in its cell's own Python
    slot: int = 0  # decides which cores time
    slots: Sequence[int] = ()  # all that are timing, whose cores start-up must stay off
    width: int = 1
    first: str | None = None  # the task whose imports to run before any request
    starts_on_all_cores: bool = False  # and so not beside any timing
    watches_idle: bool = False  # a script goes on for a moment, to show how idle the GPU is
    profile: bool = False  # look into the steps, and time nothing
    survey: bool = False  # with that: of a script, note only which packages it imports


@dataclass(frozen=True)
class WorkerOutput:
    result: Mapping[str, Any]
    log: str


def pack(files: Mapping[str, Path | bytes]) -> bytes:
    """A tar archive with every folder in it, so that a runtime can set their modes."""
    archive = io.BytesIO()
    folders = sorted({str(folder) for name in files for folder in Path(name).parents})
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in folders:
            member = tarfile.TarInfo(name)
            member.type, member.mode = tarfile.DIRTYPE, 0o700
            tar.addfile(member)
        for name, source in files.items():
            contents = source if isinstance(source, bytes) else source.read_bytes()
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            member.mode = (
                0o644 if isinstance(source, bytes) else source.stat().st_mode & 0o755 | 0o600
            )
            tar.addfile(member, io.BytesIO(contents))
    return archive.getvalue()


@cache
def _worker_files() -> dict[str, bytes]:
    paths = WORKER_FOLDER.rglob("*.py")
    return {f"{WORKER_PACKAGE}/{p.relative_to(WORKER_FOLDER)}": p.read_bytes() for p in paths}


def worker_archive(job: str) -> bytes:
    return pack({**_worker_files(), "job.json": job.encode()})


@cache
def installed_worker(cache_folder: Path, python: str) -> Path:
    """A copy that every process of this machine can share, with byte code for that Python."""
    version = digest({name: text.decode() for name, text in _worker_files().items()})
    folder = cache_folder / "worker" / digest([version, os.path.realpath(python)])
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "done").exists():
            unpack(pack(_worker_files()), folder)
            compiling = [python, "-I", "-S", "-B", "-m", "compileall", "-q", str(folder)]
            with contextlib.suppress(OSError):  # starting the worker will tell of it
                subprocess.run(compiling, stdin=subprocess.DEVNULL, capture_output=True)
            (folder / "done").touch()
    return folder / WORKER_PACKAGE


def unpack(archive: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extraction_filter = lambda member, _: member  # we packed it ourselves
        tar.extractall(folder)


def waiting_notice(progress: Progress) -> Callable[[], None]:
    """It speaks once, however many workers wait."""
    return cache(lambda: progress.say("waiting for a build or another timing to free the machine"))


class Worker:
    def __init__(self, sandbox: Sandbox, on_wait: Callable[[], None] = lambda: None) -> None:
        """`on_wait` is called if a build or another timing has the machine."""
        self._sandbox, self._on_wait = sandbox, on_wait
        self._printed: list[bytes] = []
        self._signals = self._read_signals()

    def _read_signals(self) -> Iterator[str]:
        pending = b""
        for chunk in self._sandbox.output():
            *lines, pending = (pending + chunk).split(b"\n")
            for line in lines:
                if signal := _SIGNAL.match(line):
                    yield signal[1].decode(errors="replace")
                elif line:
                    self._printed.append(line)

    def send(self, request: str, *arguments: object) -> None:
        """A request is a public method of the worker's Supervisor."""
        self._sandbox.send(json.dumps([request, *arguments]))

    def reply(self) -> dict[str, Any]:
        for signal in self._signals:
            if signal.startswith("reply "):
                return dict(json.loads(signal.removeprefix("reply ")))
            if signal.startswith("refusal "):
                raise Unguarded(signal.removeprefix("refusal "))
            self._on_wait()
        printed = redact(b"\n".join(self._printed).decode(errors="replace"))
        why = telling_lines(printed) or "it was killed, perhaps for lack of memory"
        raise MatrixError(f"the worker stopped early: {why}")

    def start(self, job: WorkerJob, files: bytes | None = None) -> None:
        """Returns when the worker is ready for requests. `files` is the user's, packed."""
        text = json.dumps({**asdict(job), "locks": self._sandbox.locks})
        alone = self._sandbox.has_the_worker
        self._sandbox.put(pack({"job.json": text.encode()}) if alone else worker_archive(text))
        if files:
            self._sandbox.put(files)
        self._sandbox.start()
        self.reply()

    def _ask(self, request: str, *arguments: object) -> dict[str, Any]:
        self.send(request, *arguments)
        return self.reply()

    def run(self, tasks: Sequence[str], sampled: int = 0) -> None:
        """By itself, outside any round. With no tasks, it only sees that torch loads."""
        self._ask("hold" if tasks else "inspect")
        for task in tasks:
            reply = self._ask("begin", task, Begin(sampled=sampled))
            while reply["status"] == "waiting":
                reply = self._ask("go_on", reply["needs_more"])
        self._ask("finish")

    def outcome(self) -> WorkerOutput:
        result, log = self._sandbox.get("out/result.json"), self._sandbox.get("out/log")
        if result is None:
            raise MatrixError("the worker left no result; check that the disk isn't full")
        whole = json.loads(result)
        for each in (whole, *whole["results"].values()):
            each["reason"] = each.get("reason") and scrubbed(each["reason"])
        return WorkerOutput(whole, scrubbed((log or b"").decode(errors="replace")))

    def close(self) -> None:
        self._sandbox.close()

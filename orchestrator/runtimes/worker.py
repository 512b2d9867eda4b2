"""Our end of one worker: put its files, start it, make requests, get its result."""

import contextlib
import io
import os
import re
import subprocess
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..model.errors import MatrixError
from ..model.faults import telling_lines
from ..model.progress import Progress
from ..model.secrets import scrubbed
from ..model.text import digest, redact
from ..worker import protocol as p
from ..worker.results import Outcome
from .host import WORKER_FOLDER
from .protocol import WORKER_PACKAGE, Sandbox

_SIGNAL = re.compile(rb"^@matrix (.*)")


class Unguarded(MatrixError):
    """The machine has no way to keep a benchmark from changing the user's files."""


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
    return {f"{WORKER_PACKAGE}/{f.relative_to(WORKER_FOLDER)}": f.read_bytes() for f in paths}


def worker_archive(job: p.Job) -> bytes:
    return pack({**_worker_files(), "job.json": p.encode(job).encode()})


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


def _without_secrets(result: Any) -> Any:
    return result._replace(text=scrubbed(result.text)) if isinstance(result, p.Failure) else result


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

    def send(self, request: p.Request) -> None:
        self._sandbox.send(p.encode(request))

    def reply(self) -> Any:
        for signal in self._signals:
            if signal.startswith("reply "):
                return p.decode(signal.removeprefix("reply "))
            if signal.startswith("refusal "):
                raise Unguarded(signal.removeprefix("refusal "))
            if signal.startswith("send "):
                from . import load  # aiohttp is slow to import

                self._sandbox.send(p.encode(load.send(p.decode(signal.removeprefix("send ")))))
            else:
                self._on_wait()
        printed = redact(b"\n".join(self._printed).decode(errors="replace"))
        why = telling_lines(printed) or "it was killed, perhaps for lack of memory"
        raise MatrixError(f"the worker stopped early: {why}")

    def start(self, job: p.Job, files: bytes | None = None) -> None:
        """Returns when the worker is ready for requests. `files` is the user's, packed."""
        job, alone = job._replace(locks=self._sandbox.locks), self._sandbox.has_the_worker
        self._sandbox.put(
            pack({"job.json": p.encode(job).encode()}) if alone else worker_archive(job)
        )
        if files:
            self._sandbox.put(files)
        self._sandbox.start()
        self.reply()

    def ask(self, request: p.Request) -> Any:
        self.send(request)
        return self.reply()

    def run(self, tasks: Sequence[str], how: p.How) -> None:
        """By itself, outside any round."""
        self.ask(p.Hold())
        for task in tasks:
            reply = self.ask(p.Begin(task, how))
            while isinstance(reply, p.Waiting):
                reply = self.ask(p.Turn() if reply.needs_more else p.End())

    def finish(self) -> Outcome:
        self.ask(p.Finish())
        return self.outcome()

    def outcome(self) -> Outcome:
        """Once it has finished."""
        result, log = self._sandbox.get("out/result.json"), self._sandbox.get("out/log")
        if result is None:
            raise MatrixError("the worker left no result; check that the disk isn't full")
        outcome: Outcome = p.decode(result)
        return outcome._replace(
            failure=_without_secrets(outcome.failure),
            results={name: _without_secrets(each) for name, each in outcome.results.items()},
            log=scrubbed((log or b"").decode(errors="replace")),
        )

    def close(self) -> None:
        self._sandbox.close()

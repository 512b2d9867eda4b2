"""results/: one folder for each run, saved as it goes. docs/results.md gives the format."""

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from ..model.answer import Answer
from ..model.errors import MatrixError, UsageError, suggest
from ..model.fingerprint import Fingerprint
from ..model.run import Header, Process, RoundEnd, Run, Stop
from ..model.text import digest, redact
from . import format_1
from .files import append_lines, write_whole
from .headers import header_from, header_record

FORMAT = 2
StoredEvent = Process | RoundEnd | Stop
_ANSWER = TypeAdapter(Answer)
_EVENTS: dict[str, TypeAdapter[Any]] = {
    "process": TypeAdapter(Process),
    "round": TypeAdapter(RoundEnd),
    "stop": TypeAdapter(Stop),
}
_EVENT_NAMES = {Process: "process", RoundEnd: "round", Stop: "stop"}


def new_run_id(created: datetime) -> str:
    return f"{created.astimezone(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def check_format(record: dict[str, Any], path: Path) -> None:
    if record["format"] > FORMAT:
        raise UsageError(
            f"{path} is in format {record['format']}, and this version reads up to "
            f"{FORMAT}; upgrade torch-matrix"
        )


def without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_credentials(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_credentials(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _line(event: StoredEvent) -> bytes:
    name = _EVENT_NAMES[type(event)]
    record = _EVENTS[name].dump_python(event, mode="json", exclude_defaults=True)
    text = json.dumps({name: record}, separators=(",", ":"))
    if "://" in text:
        text = json.dumps({name: without_credentials(record)}, separators=(",", ":"))
    return text.encode()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write_header(self, header: Header) -> None:
        record = without_credentials(header_record(header))
        write_whole(
            self.path / "run.json", json.dumps({"format": FORMAT, **record}, indent=1).encode()
        )

    def write_answer(self, answer: Answer) -> None:
        record = without_credentials(_ANSWER.dump_python(answer, mode="json"))
        write_whole(self.path / "answer.json", json.dumps(record, indent=1).encode())

    def append(self, *events: StoredEvent) -> None:
        append_lines(self.path / "events.jsonl", [_line(event) for event in events])

    def _make(self) -> None:
        """A folder of results that is made here ignores itself in git."""
        is_new = not self.path.parent.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        if is_new:
            (self.path.parent / ".gitignore").write_text("*\n")

    def write(self, run: Run) -> None:
        """A whole run at once. The header goes last, so a half-written one isn't a run."""
        self._make()
        for fingerprint in run.fingerprints.values():
            self.save_fingerprint(fingerprint)
        (self.path / "events.jsonl").unlink(missing_ok=True)
        self.append(*run.processes, *run.rounds, *run.stops)
        if run.answer:
            self.write_answer(run.answer)
        self.write_header(run.header)

    def save_fingerprint(self, fingerprint: Fingerprint) -> str:
        name = digest(fingerprint)
        if not (path := self.path / "fingerprints" / f"{name}.json").exists():
            write_whole(path, json.dumps(fingerprint, indent=1, sort_keys=True).encode())
        return name

    def keep(self, name: str, text: str) -> None:
        """What a search found outside any round. Only resuming it needs that."""
        write_whole(self.path / "probes" / f"{name}.json", redact(text).encode())

    def read_kept(self, name: str) -> bytes | None:
        path = self.path / "probes" / f"{name}.json"
        return path.read_bytes() if path.exists() else None

    def discard(self) -> None:
        """While it is being written."""
        (self.path / "run.json").unlink(missing_ok=True)

    def save_log(self, name: str, text: str) -> str:
        write_whole(self.path / "logs" / f"{name}.log", text.encode())
        return f"logs/{name}.log"

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        self._make()
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise MatrixError(
                f"another command is measuring run {self.path.name}; wait for it to end"
            ) from None
        try:
            with lock:
                yield
        finally:
            if not (self.path / "run.json").exists():  # it never became a run, or is being deleted
                shutil.rmtree(self.path, ignore_errors=True)

    def read_header(self) -> Header:
        path = self.path / "run.json"
        try:
            record = json.loads(path.read_bytes())
            check_format(record, path)
            return header_from(format_1.header(record) if record["format"] == 1 else record)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UsageError(f"{path} is damaged; restore it, or name another run") from None

    def read(self) -> Run:
        header, damage = self.read_header(), []
        events: dict[str, list[Any]] = {name: [] for name in _EVENTS}
        path = self.path / "events.jsonl"
        for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
            try:
                ((name, record),) = json.loads(line).items()
                events[name].append(_EVENTS[name].validate_python(record))
            except (ValueError, KeyError, AttributeError, ValidationError):
                damage.append(f"{path}:{number} is cut short or damaged, and was ignored")
        fingerprints = {}
        for file in self.path.glob("fingerprints/*.json"):
            try:
                fingerprints[file.stem] = json.loads(file.read_bytes())
            except ValueError:
                damage.append(f"{file} is damaged, and was ignored")
        answer = None
        if (file := self.path / "answer.json").exists():
            try:
                answer = _ANSWER.validate_python(format_1.answer(json.loads(file.read_bytes())))
            except ValueError:
                damage.append(f"{file} is damaged, and was ignored")
        processes, rounds, stops = (tuple(events[name]) for name in _EVENTS)
        return Run(header, processes, rounds, stops, fingerprints, tuple(damage), answer)


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.path / run_id)

    def oldest_first(self) -> Sequence[RunFolder]:
        # Ids tell the second. Within one, the order of writing decides.
        headers = self.path.glob("*/run.json")
        ordered = sorted(
            headers, key=lambda path: (path.parent.name[:15], path.stat().st_mtime_ns, path)
        )
        return [RunFolder(path.parent) for path in ordered]

    def of_matrix(self, file: Path, *kinds: str) -> Iterator[RunFolder]:
        """The newest first, in a store that may hold the runs of other matrices."""
        folders = self.oldest_first()[::-1]
        newest = folders and folders[0].path.name
        for folder in folders:
            try:
                header = folder.read_header()
            except UsageError:
                if folder.path.name == newest:  # going on with an older one would surprise
                    raise
                continue
            is_ours = self.project_of(folder.path.name, header.source) in (
                None,
                file.resolve().parent,
            )
            if header.kind in kinds and Path(str(header.source)).name == file.name and is_ours:
                yield folder

    def project_of(self, run_id: str, source: str | None) -> Path | None:
        """The folder of a run's matrix. None where the project has since moved or been copied."""
        if not source or not os.path.isfile(source):
            return None
        original = Path(source).parent / "results" / run_id
        is_a_copy = os.path.isdir(original) and not original.samefile(self.path / run_id)
        return None if is_a_copy else Path(source).parent

    def find(self, name: str | None) -> RunFolder:
        """The latest run, or one named by its id, the start of its id, or its folder."""
        if name and Path(name, "run.json").exists():
            return RunFolder(Path(name))
        folders = self.oldest_first()
        if not folders:
            raise UsageError(
                f"{self.path} holds no run; `matrix run` makes one, --results finds others"
            )
        if name in (None, "latest"):
            return folders[-1]
        matching = [folder for folder in folders if folder.path.name.startswith(str(name))]
        if len(matching) != 1:
            known = [folder.path.name for folder in reversed(matching or folders)]
            problem = "several runs start with" if matching else "no run is called"
            raise UsageError(f'{problem} "{name}" in {self.path}; {suggest(str(name), known)}')
        return matching[0]

"""results/nightly/: each matrix's accepted cells, open alerts and undelivered messages."""

import contextlib
import glob
import json
import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from ..model.errors import MatrixError, UsageError
from ..model.nightly import NightlyState
from ..model.text import digest
from .files import write_whole
from .runs import FORMAT, Results, check_format, without_credentials

_STATE = TypeAdapter(NightlyState)


def _read(path: Path) -> NightlyState:
    try:
        record = json.loads(path.read_bytes())
        check_format(record, path)
        return _STATE.validate_python(record)
    except (ValueError, KeyError, TypeError):
        raise UsageError(
            f"{path} is damaged; restore it, or delete it to start from tonight"
        ) from None


def nightly_states(results: Path) -> list[NightlyState]:
    return [_read(path) for path in sorted(results.glob("nightly/*.json"))]


def _may_be_of(state: NightlyState, matrix: Path, marks: Collection[str]) -> bool:
    """A checkout that is gone may have been another project's."""
    if state.marks:
        return bool(set(state.marks) & set(marks))
    axes = {axis for cell in state.latest.values() for axis in cell.axes}
    return not matrix.is_file() or all(axis.encode() in matrix.read_bytes() for axis in axes)


def _place(results: Path, matrix: Path, relative: str, marks: Collection[str]) -> Path:
    """Named after the matrix. Where another project's has that name, after its path too."""
    folder = results / "nightly"
    plain, own = (folder / f"{matrix.name}{more}.json" for more in ("", f".{digest(relative)}"))
    files = sorted(folder.glob(f"{glob.escape(matrix.name)}.{'?' * len(digest(relative))}.json"))
    states = {path: _read(path) for path in (plain, *files) if path.exists()}
    owners = {path: state.matrix for path, state in states.items()}
    ours = [path for path, owner in owners.items() if owner == relative]
    for path, owner in owners.items():
        if owner is None:  # it names no matrix, so the runs must tell
            runs = Results(results)
            has_runs = next(runs.of_matrix(matrix, "nightly"), None) is not None
            is_free = has_runs or not runs.oldest_first()
        else:  # a project that has moved takes its state along
            is_free = not (results.resolve() / owner).resolve().exists()
            is_free = is_free and _may_be_of(states[path], matrix, marks)
        if is_free:
            ours.append(path)
    return ours[0] if ours else own if plain in owners else plain


class NightlyStateFile:
    def __init__(self, results: Path, matrix: Path, marks: tuple[str, ...] = ()) -> None:
        self._marks = marks
        self._matrix = os.path.relpath(matrix.resolve(), results.resolve())
        self.path = _place(results, matrix, self._matrix, marks)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path.with_suffix(".lock")).acquire(timeout=0)
        except Timeout:
            raise MatrixError(
                "a nightly of this matrix is still running; wait for it to end"
            ) from None
        with lock:
            yield

    def read(self) -> NightlyState:
        return _read(self.path) if self.path.exists() else NightlyState()

    def write(self, state: NightlyState) -> None:
        owned = replace(state, matrix=self._matrix, marks=self._marks)
        record = without_credentials(_STATE.dump_python(owned, mode="json"))
        write_whole(self.path, json.dumps({"format": FORMAT, **record}, indent=1).encode())

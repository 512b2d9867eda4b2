"""A matrix's benchmarks, and the files that they need, read from disk."""

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..model.benchmark import (
    BuiltinEntry,
    CommandEntry,
    Entry,
    FileEntry,
    PytestEntry,
    ServeEntry,
    Task,
)
from ..model.errors import UsageError, suggest
from ..model.matrix import Matrix, Place
from ..model.text import digest
from ..resolve.project import working_tree
from ..runtimes.host import WORKER_FOLDER
from ..spec import commands, servers, tasks
from ..worker.serving.requests import requests_in
from .inputs import read_input
from .whole_folder import CODE, LARGEST_FILE, NEVER_COPIED, small_files, top_of

# The files of a group share a digest. To change one begins a new history for all their benchmarks.
_SUITE = (("quick.py", "workloads.py", "operators.py"), ("collectives.py",), ("transformer.py",))
_PYTEST_READS = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
_MOST_BYTES = 1 << 30

_Found = tuple[Sequence[Task], list[Path]]  # with the files that they need


@dataclass(frozen=True)
class Benchmarks:
    tasks: tuple[Task, ...]
    files: dict[str, Path]  # by their place in the copy
    folder: str  # the matrix's own place in the copy
    import_paths: tuple[str, ...]
    root: Path = Path()  # what the top of the copy stands for
    listed: tuple[Path, ...] = ()  # under `files`
    named: frozenset[Path] = frozenset()  # under `benchmarks`
    scripts: frozenset[Path] = frozenset()  # those of commands, where they count as project's code
    is_whole: bool = False  # all else under the root is there too, as links


def existing(matrix: Matrix, folder: Path, typed: str, place: Place) -> Path:
    path = Path(os.path.normpath(folder / Path(typed).expanduser()))
    if not os.path.exists(path):
        near = suggest(path.name, os.listdir(path.parent)) if os.path.isdir(path.parent) else ""
        fix = near if near.startswith("did") else f"paths start from {folder}"
        raise matrix.origin.error(place, f"{typed} does not exist; {fix}")
    return path


def files_in(path: Path, results: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    seen = set()
    for parent, folders, files in os.walk(path, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not NEVER_COPIED.fullmatch(name)
            and os.path.realpath(inner := Path(parent, name))
            not in (*seen, os.path.realpath(results))
            and not (inner / "pyvenv.cfg").exists()
        ]
        yield from (file for name in sorted(files) if (file := Path(parent, name)).is_file())


def _contents_digest(files: list[Path], folder: Path) -> str:
    try:
        return digest(
            {os.path.relpath(f, folder): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}
        )
    except OSError as error:
        raise UsageError(
            f"can't read {error.filename}: {error.strerror}; check its permissions"
        ) from None


def _named_by_command(command: str, matrix: Matrix, folder: Path, place: Place) -> list[Path]:
    words = commands.command_words(command)
    local = [word for word in words if word and not word.startswith(("/", "~")) and "$" not in word]
    script = next(
        (word for word in local if re.fullmatch(r"[^*?\n]+\.(py|sh)", word) and " " not in word),
        None,
    )
    if script and not {"cd", "-m", "-c", ">"} & set(words):
        existing(matrix, folder, script, place)
    # `python -m tool` names a file too.
    paths = [
        Path(os.path.normpath(folder / name)) for word in local for name in (word, f"{word}.py")
    ]
    return [path for path in paths if os.path.isfile(path)]


def _builtin(entry: BuiltinEntry, matrix: Matrix, _: Path, place: Place) -> _Found:
    suite = [
        {name: (WORKER_FOLDER / "suite" / name).read_bytes() for name in (*group, "support.py")}
        for group in _SUITE
    ]
    return tasks.builtin_tasks(entry, suite, place, matrix.origin), []


def _file(entry: FileEntry, matrix: Matrix, folder: Path, place: Place) -> _Found:
    file = existing(matrix, folder, entry.file, place)
    if not file.is_file():
        raise matrix.origin.error(place, f"{entry.file} is a folder; list its benchmark files")
    relative = entry.model_copy(update={"file": os.path.relpath(file, folder)})
    source = read_input(file, "a file of benchmarks")
    return tasks.file_tasks(relative, source, place, matrix.origin), [file]


def _pytest(entry: PytestEntry, matrix: Matrix, folder: Path, place: Place) -> _Found:
    if "::" in entry.pytest:
        raise matrix.origin.error(
            place, 'name a file or a folder, and choose tests with args: "-k"'
        )
    path = existing(matrix, folder, entry.pytest, place)
    if path == folder:
        raise matrix.origin.error(place, "name the folder of the tests, not the whole project")
    above = [up for up in path.parents if up.is_relative_to(folder)]
    settings = [up / name for up in above for name in (*_PYTEST_READS, "pyproject.toml")]
    packages = [up / "__init__.py" for up in above if up != folder]
    files = [*files_in(path, folder / "results"), *filter(Path.is_file, [*settings, *packages])]
    relative = entry.model_copy(update={"pytest": os.path.relpath(path, folder)})
    return [tasks.pytest_task(relative, place, matrix.origin)], files


def _command(entry: CommandEntry, matrix: Matrix, folder: Path, place: Place) -> _Found:
    try:
        found = commands.command_tasks(entry)
    except ValueError as error:
        message = f"the command is not valid: {error}; close the quote"
        raise matrix.origin.error(place, message) from None
    named = [f for task in found for f in _named_by_command(task.command, matrix, folder, place)]
    for file in (file for file in named if file.stat().st_size > _MOST_BYTES):
        if not matrix.whole_folder:
            message = f"{file.name} is over 1 GiB, too large to copy for every process"
            raise matrix.origin.error(place, f"{message}; move it to `data`")
    # The rest of a whole folder is there without a copy.
    is_copied = [not matrix.whole_folder or f.stat().st_size <= LARGEST_FILE for f in named]
    return found, list(itertools.compress(named, is_copied))


def _server(entry: ServeEntry, matrix: Matrix, folder: Path, place: Place) -> _Found:
    files = []
    if entry.requests:
        files.append(file := existing(matrix, folder, entry.requests, (*place, "requests")))
        try:
            requests_in(read_input(file, "a file of requests"))
        except ValueError as error:
            raise UsageError(f"{entry.requests}:{error}") from None
        entry = entry.model_copy(update={"requests": os.path.relpath(file, folder)})
    for line in filter(None, (entry.serve, entry.load)):
        files += _command(CommandEntry(command=line), matrix, folder, place)[1]
    return [servers.server_task(entry)], files


TASK_READERS: dict[type[Entry], Callable[[Any, Matrix, Path, Place], _Found]] = {
    BuiltinEntry: _builtin,
    FileEntry: _file,
    PytestEntry: _pytest,
    CommandEntry: _command,
    ServeEntry: _server,
}


def _entry_tasks(i: int, matrix: Matrix, folder: Path, shared: str) -> _Found:
    entry = matrix.entries[i]
    found, files = TASK_READERS[type(entry)](entry, matrix, folder, ("benchmarks", i))
    if isinstance(entry, BuiltinEntry):  # the user's files can't change it
        return found, files
    own = _contents_digest(files, folder)
    of_the_benchmark = "" if isinstance(entry, CommandEntry | ServeEntry) else own
    return [
        replace(
            t, digest=digest([t.digest, own, shared]), series=digest([t.digest, of_the_benchmark])
        )
        for t in found
    ], files


def _whole_folder(matrix: Matrix, folder: Path) -> tuple[list[Path], list[Path]]:
    """The files to copy, and the folders that the copy must span."""
    files = small_files(folder)
    typed = [str(entry.command) for entry in matrix.entries if isinstance(entry, CommandEntry)]
    typed += [f"{e.serve} {e.requests}" for e in matrix.entries if isinstance(e, ServeEntry)]
    has_refs = any(axis == "project" for _, axis, _ in matrix.mentions())
    return files, [top_of(folder, files, typed), *([working_tree(folder).root] if has_refs else [])]


def read_benchmarks(
    matrix: Matrix,
    folder: Path,
    results: Path,
    follows_scripts: bool = False,
    matrix_file: Path | None = None,
) -> Benchmarks:
    listed = [existing(matrix, folder, typed, ("files", i)) for i, typed in enumerate(matrix.files)]
    files = [file for path in listed for file in files_in(path, results)]
    if sum(file.stat().st_size for file in files) > _MOST_BYTES:
        message = "`files` holds over 1 GiB, copied for every process; move large inputs to `data`"
        raise matrix.origin.error(("files",), message)
    small, spanned = _whole_folder(matrix, folder) if matrix.whole_folder else ([], [])
    small = [file for file in small if file != matrix_file]  # an edit of it changes no benchmark
    shared = _contents_digest([*files, *(file for file in small if file.suffix in CODE)], folder)
    by_entry, named, scripts = [], list[Path](), list[Path]()
    for i in range(len(matrix.entries)):
        found, own_files = _entry_tasks(i, matrix, folder, shared)
        by_entry.append(found)
        is_followed = follows_scripts and isinstance(matrix.entries[i], CommandEntry | ServeEntry)
        (scripts if is_followed else named).extend(own_files)
    files += [*named, *scripts, *small]
    # The copy keeps the layout, so that ../lib is still ../lib.
    root = Path(os.path.commonpath([folder, *listed, *spanned, *(file.parent for file in files)]))
    root = (
        root.parent
        if root in listed and root != folder and (root / "__init__.py").exists()
        else root
    )
    importable = [p.parent if p.is_file() or (p / "__init__.py").exists() else p for p in listed]
    if not matrix.whole_folder or not spanned[1:]:
        importable.append(folder)
    else:  # an editable install would lead every commit's cell to the working tree
        importable += [p for top in (folder, spanned[1]) for p in (top / "src", top) if p.is_dir()]
    return Benchmarks(
        tasks=tuple(tasks.merge(by_entry, matrix.origin)),
        files={str(file.relative_to(root)): file for file in files},
        folder=os.path.relpath(folder, root),
        import_paths=tuple(
            dict.fromkeys(
                os.path.relpath(path, root) for path in importable if root in (path, *path.parents)
            )
        ),
        root=root,
        listed=tuple(listed),
        named=frozenset(named),
        scripts=frozenset(scripts),
        is_whole=matrix.whole_folder,
    )

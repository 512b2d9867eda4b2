"""The user's files as a commit of the `project` axis has them."""

import contextlib
from pathlib import Path

from ..model.axis_kinds import WORKING_TREE
from ..model.errors import MatrixError
from ..resolve.git import Repositories
from ..resolve.project import checked_out, working_tree
from .benchmarks import Benchmarks, files_in
from .whole_folder import CODE

_LARGEST_OF_A_WHOLE_FOLDER = 16 << 20  # a larger file is data, and the working tree's will do
SNAPSHOT = "files-"  # in place of a commit: a copy of files that no commit holds


def snapshot_folder(name: str, repositories: Repositories) -> Path:
    return repositories.folder / "projects" / name


def followed_files(benchmarks: Benchmarks) -> dict[str, Path]:
    """The project's own code, as against the functions that measure it."""
    files = benchmarks.files.items()
    is_followed = {
        name: file not in benchmarks.named and (file.suffix in CODE or not benchmarks.is_whole)
        for name, file in files
    }
    return {name: file for name, file in files if is_followed[name]}


def _files_of_a_snapshot(folder: Path, benchmarks: Benchmarks) -> tuple[dict[str, Path], list[str]]:
    then = {str(file.relative_to(folder)): file for file in files_in(folder, folder / ".git")}
    newer = followed_files(benchmarks).keys() - then.keys()
    absent = sorted(name for name in newer if benchmarks.files[name] not in benchmarks.scripts)
    return {**{n: f for n, f in benchmarks.files.items() if n not in absent}, **then}, absent


def files_at(
    commit: str, benchmarks: Benchmarks, repositories: Repositories
) -> tuple[dict[str, Path], list[str]]:
    """By their place in the copy, and the places that must stay empty.

    What git doesn't track, such as a dataset, comes from the working tree, unless it is new code.
    """
    if commit.startswith(SNAPSHOT):
        return _files_of_a_snapshot(snapshot_folder(commit, repositories), benchmarks)
    root, tree = benchmarks.root, working_tree(benchmarks.root / benchmarks.folder)
    checkout, tracked = checked_out(tree, commit, repositories), tree.tracked()
    listed = [tree.root] if benchmarks.is_whole else (*benchmarks.listed, *benchmarks.scripts)
    # A listed folder may hold the repository, as it may lie within it.
    wanted = [
        p if p.is_relative_to(tree.root) else tree.root
        for p in listed
        if p.is_relative_to(tree.root) or tree.root.is_relative_to(p)
    ]
    then = {
        tree.root / file.relative_to(checkout): file
        for path in wanted
        for file in files_in(checkout / path.relative_to(tree.root), checkout / ".git")
    }
    newer = (tracked | {file for file in tree.untracked() if file.suffix == ".py"}) - then.keys()
    own = benchmarks.named | (benchmarks.scripts - then.keys())
    if benchmarks.is_whole:  # its script is a part of the project, unless it is being edited
        own &= tree.edited() | (own - then.keys())
        then = {p: f for p, f in then.items() if f.stat().st_size <= _LARGEST_OF_A_WHOLE_FOLDER}
    kept = {path: path for path in benchmarks.files.values() if path not in newer}
    files = {**kept, **then, **{path: path for path in own}}
    absent = sorted(
        str(path.relative_to(root)) for path in newer - own if path.is_relative_to(root)
    )
    return {str(path.relative_to(root)): file for path, file in files.items()}, absent


def can_be_had(code: str, benchmarks: Benchmarks, repositories: Repositories) -> bool:
    """A commit or a snapshot, as a shallow clone or a cleaned cache may have lost it."""
    if code in ("", WORKING_TREE) or snapshot_folder(code, repositories).exists():
        return True
    with contextlib.suppress(MatrixError):
        return bool(working_tree(benchmarks.root / benchmarks.folder).sha(code))
    return False

"""The project's own code is a part of each night's build, so that later nights can run it."""

import contextlib
import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..hosts.machine import Machine
from ..model.axis_kinds import WORKING_TREE
from ..model.cell import Cell
from ..model.errors import MatrixError
from ..model.text import digest, redact
from ..plan.inputs import read_input
from ..plan.planning import Plan
from ..plan.project_files import SNAPSHOT, followed_files, snapshot_folder
from ..resolve.git import run_git
from ..resolve.project import working_tree


def _commit(plan: Plan) -> str | None:
    """If that holds the files just as they are."""
    with contextlib.suppress(MatrixError):
        tree = working_tree(plan.project.folder)
        files = set(followed_files(plan.benchmarks).values())
        is_committed = not (files & (tree.edited() | tree.untracked())) and files & tree.tracked()
        return tree.sha("HEAD") if is_committed else None
    return None


def _snapshot(plan: Plan, machine: Machine) -> str:
    files = followed_files(plan.benchmarks)
    contents = {name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items()}
    name = f"{SNAPSHOT}{digest(contents, 8)}"
    if not (folder := snapshot_folder(name, machine.repositories())).exists():
        shutil.rmtree(draft := folder.with_suffix(".new"), ignore_errors=True)
        for place, file in files.items():
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, draft / place)
        draft.rename(folder)
    return name


def with_tonights_code(cells: Sequence[Cell], plan: Plan, machine: Machine) -> list[Cell]:
    """Each environment names the commit, or else a copy of the files that is kept in the cache."""
    if not followed_files(plan.benchmarks):
        return list(cells)
    code = _commit(plan) or _snapshot(plan, machine)

    def named(cell: Cell) -> Cell:
        built = cell.environment
        if not built or built.resolved.get("project", WORKING_TREE) != WORKING_TREE:
            return cell
        return replace(
            cell, environment=replace(built, resolved={**built.resolved, "project": code})
        )

    return list(map(named, cells))


def marks_of(matrix: Path) -> tuple[str, ...]:
    """What a project that has moved is known by: its matrix's text, or its repository."""
    marks = []
    with contextlib.suppress(OSError, MatrixError):
        marks.append(digest(read_input(matrix, "a matrix").hex()))
        root = working_tree(matrix.resolve().parent).root
        place = str(matrix.resolve().relative_to(root))
        remote = run_git(root, "config", "remote.origin.url", check=False)
        first = run_git(root, "rev-list", "--max-parents=0", "HEAD", check=False)
        marks += [digest([redact(each), place]) for each in (remote, first) if each]
    return tuple(marks)

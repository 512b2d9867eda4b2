"""`--against REF`: any matrix, with the project at that commit and as it is now."""

from dataclasses import replace
from pathlib import Path

from ..model.axis_kinds import WORKING_TREE
from ..model.errors import UsageError
from ..model.matrix import Matrix
from ..resolve.project import working_tree
from ..spec.points import checked_value


def with_ref(matrix: Matrix, ref: str) -> Matrix:
    if ref == WORKING_TREE:
        raise UsageError("--against needs a commit, such as origin/main or HEAD")
    for place, axis, _ in matrix.mentions():
        if axis == "project" and place[0] != "axes":
            raise matrix.origin.error(place, "--against sets project itself; remove it here")
    refs = (checked_value("project", ref, "--against", matrix), WORKING_TREE)
    return replace(
        matrix,
        axes={**matrix.axes, "project": refs},
        include=tuple({**extra, "project": each} for extra in matrix.include for each in refs),
        # With no `files`, both cells would import the same code, and always be equally fast.
        whole_folder=matrix.whole_folder or not matrix.files,
    )


def warnings(ref: str, folder: Path) -> list[str]:
    if not (missing := working_tree(folder).commits_not_here(ref)):
        return []
    return [
        f"{ref} has {missing} {'commit' if missing == 1 else 'commits'} that this branch lacks, "
        "and those count too; for your own changes alone, "
        f'pass --against "$(git merge-base HEAD {ref})"'
    ]

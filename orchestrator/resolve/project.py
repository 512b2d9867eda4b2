"""The git repository that holds the matrix, for the `project` axis. It is only ever read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ..model.axis_kinds import WORKING_TREE
from ..model.errors import MatrixError, UsageError
from ..model.recipe import Commit
from .git import Repositories, run_git


@dataclass(frozen=True)
class WorkingTree:
    root: Path

    def _listed(self, *arguments: str) -> set[Path]:
        names = (run_git(self.root, *arguments, check=False) or "").split("\0")
        return {self.root / name for name in names if name}

    def tracked(self) -> set[Path]:
        return self._listed("ls-files", "-z")

    def untracked(self) -> set[Path]:
        """But for those that git ignores."""
        return self._listed("ls-files", "-z", "--others", "--exclude-standard")

    def edited(self) -> set[Path]:
        return self._listed("--no-optional-locks", "diff-index", "-z", "--name-only", "-G.", "HEAD")

    def is_the_same(self, file: Path, refs: Sequence[str]) -> bool:
        """At these, of which one may be the working tree."""
        commits = [self.sha(ref) for ref in refs if ref != WORKING_TREE]
        differing = self._listed(
            "--no-optional-locks", "diff", "-z", "--name-only", *commits, "--", str(file)
        )
        return not differing

    def commits_not_here(self, ref: str) -> int:
        """0 where a shallow clone can't tell."""
        if not run_git(self.root, "merge-base", "HEAD", self.sha(ref), check=False):
            return 0
        return int(run_git(self.root, "rev-list", "--count", f"HEAD..{self.sha(ref)}") or 0)

    def sha(self, ref: str) -> str:
        verify = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if sha := run_git(self.root, *verify, check=False):
            return sha
        remote, _, branch = ref.partition("/")
        if remote in (run_git(self.root, "remote") or "").split():
            fix = f"git fetch --depth=1 {remote} +refs/heads/{branch}:refs/remotes/{ref}"
        elif run_git(self.root, "rev-parse", "--is-shallow-repository") == "true":
            fix = "git fetch --unshallow --tags origin '+refs/heads/*:refs/remotes/origin/*'"
        else:
            raise UsageError(f'{self.root} has no commit, tag or branch "{ref}"; check the name')
        raise UsageError(f'{self.root} has no commit, tag or branch "{ref}"; run `{fix}`')


def working_tree(folder: Path) -> WorkingTree:
    try:
        return WorkingTree(Path(str(run_git(folder, "rev-parse", "--show-toplevel"))))
    except MatrixError as error:
        raise UsageError(f"a git ref needs {folder} to be in a repository, but {error}") from None


def checked_out(tree: WorkingTree, sha: str, repositories: Repositories) -> Path:
    """In the cache."""
    folder = repositories.folder / "projects" / sha
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        repositories.check_out(Commit(str(tree.root), sha), folder)
    return folder

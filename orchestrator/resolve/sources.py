"""Source builds: a ref -> its commit, and what that commit says about building it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..model.build_tools import CommitNeeds
from ..model.errors import MatrixError
from ..model.project import Project
from ..model.recipe import Commit
from ..spec import tables, wheel_pins
from ..spec.values import has_prefix, is_url, numbers, parse_torch
from .git import Repositories

TORCH_REPOSITORY = "https://github.com/pytorch/pytorch.git"
# Compilers and build tools read these themselves, so a project need not mention them.
_READ_BY_TOOLS = re.compile(
    r"(CMAKE|NVCC|CCACHE|SKBUILD|CUDA)\w*|CC|CXX|(C|CXX|CPP|LD)FLAGS|MAX_JOBS|TORCH_CUDA_ARCH_LIST"
    r"|CPATH|(LD_)?LIBRARY_PATH"
)
NUMPY_FILE = "torch/csrc/utils/tensor_numpy.cpp"
DEPENDENCIES_FILE = "cmake/Dependencies.cmake"
_TELLING_FILES = (
    *("setup.py", "CMakeLists.txt", NUMPY_FILE, DEPENDENCIES_FILE),
    *(wheel_pins.MKL_FILE, wheel_pins.TRITON_FILE, wheel_pins.WHEELS_FILE),
    wheel_pins.TRITON_COMMIT_FILE,
)
_OLDEST_GCC = r"GNU.*CMAKE_CXX_COMPILER_VERSION VERSION_LESS ([\d.]+)\)\s*message\(\s*FATAL_ERROR"


@dataclass(frozen=True)
class Source:
    name: str
    commit: Commit
    version: str | None = None  # torch's, from version.txt or the release's tag
    release: str | None = None
    pyproject: str = ""
    requirements: str = ""
    finds: tuple[str, ...] = ()  # of MKL and MAGMA, those that its CMake looks for
    files: Mapping[str, str] = field(default_factory=dict)  # those of _TELLING_FILES that it has

    def _stated(self, pattern: str, text: str) -> str | None:
        match = re.search(pattern, text)
        return ".".join(match.groups()) if match else None

    @property
    def needs(self) -> CommitNeeds:
        python = self._stated(r"requires-python *= *\W>= *(3)\.(\d+)", self.pyproject)
        in_setup = self._stated(
            r"python_min_version = \((3), (\d+)", self.files.get("setup.py", "")
        )
        gcc = self._stated(_OLDEST_GCC, self.files.get("CMakeLists.txt", ""))
        return CommitNeeds(self.version, python or in_setup, gcc)


def torch_commit(
    value: str, repository: str, repositories: Repositories
) -> tuple[Commit, str | None]:
    torch = parse_torch(value)
    if torch.kind == "nightly":
        branch = repositories.pin(repository, "nightly")
        day = "-".join([torch.text[:4], torch.text[4:6], torch.text[6:]])
        commit = repositories.commit_titled(branch, f"{day} nightly") if torch.text else branch
        if not commit:
            raise MatrixError(f"the nightly branch has no commit for {day}")
        return commit, None
    if torch.kind == "ref":
        return repositories.pin(repository, torch.text), None
    tags = [
        t for t in repositories.release_tags(repository) if has_prefix(t.lstrip("v"), torch.text)
    ]
    if not tags:
        raise MatrixError(f"torch's repository has no tag for the release {value}")
    tag = max(tags, key=lambda tag: numbers(tag.lstrip("v")))
    return repositories.pin(repository, f"refs/tags/{tag}"), tag.lstrip("v")


def repository_and_ref(name: str, value: str, project: Project) -> tuple[str, str]:
    """`value` is a ref, or REPOSITORY#REF for a fork."""
    repository, _, ref = value.rpartition("#")
    repository = repository or project.sources.get(name, TORCH_REPOSITORY)
    return repository if is_url(repository) else str(project.path(repository).resolve()), ref


def pin_source(name: str, value: str, project: Project, repositories: Repositories) -> Source:
    repository, ref = repository_and_ref(name, value, project)
    if name != "torch":
        commit = repositories.pin(repository, ref)
        return Source(name, commit, pyproject=repositories.read(commit, "pyproject.toml") or "")
    commit, release = torch_commit(ref, repository, repositories)

    def read(path: str) -> str:
        return repositories.read(commit, path) or ""

    return Source(
        name,
        commit,
        version=release or read("version.txt").strip() or None,
        release=release,
        pyproject=read("pyproject.toml"),
        requirements=read("requirements-build.txt") or read("requirements.txt"),
        finds=tuple(lib for lib in ("MKL", "MAGMA") if read(f"cmake/Modules/Find{lib}.cmake")),
        files={path: text for path in _TELLING_FILES if (text := read(path))},
    )


def idle_flags(
    sources: Sequence[Source], names: Sequence[str], repositories: Repositories
) -> list[str]:
    """A misspelt USE_ or BUILD_ variable is accepted without a word, so look for each name."""
    version = next((source.version for source in sources if source.name == "torch"), None)
    known = {name: why for name in names if version and (why := tables.idle_flag(name, version))}
    unread = [name for name in names if name not in known and not _READ_BY_TOOLS.fullmatch(name)]
    for source in sources:
        unread = repositories.unmentioned(source.commit, unread) if unread else []
    where = " or ".join(f"{source.name} at {source.commit.sha[:10]}" for source in sources)
    absent = [f"build.{name} may do nothing: no build file of {where} names it" for name in unread]
    return [*known.values(), *absent]

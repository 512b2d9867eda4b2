"""torch, cuDNN and other packages: a value as typed -> one version that exists."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from packaging.version import InvalidVersion, Version

from ..model.axis_kinds import DEFAULT
from ..model.cell import Request
from ..model.errors import MatrixError
from ..spec import tables
from ..spec.expected import expect
from ..spec.values import has_prefix, numbers, package_of, parse_torch, variant_tag
from .index import Indexes

# Built once for each CUDA variant, or each night.
_TORCH_FAMILY = (
    *("torch", "torchvision", "torchaudio", "torchcodec", "torchao", "xformers"),
    *("triton", "pytorch-triton"),
)
_DAYS_UNTIL_STALE = 7


@dataclass(frozen=True)
class TorchIndex:
    """One of PyTorch's own indexes, used beside the user's."""

    url: str
    pages: tuple[str, ...]  # that it has for torch's family


@dataclass(frozen=True)
class TorchWheel:
    version: str
    requirement: str
    cuda: str | None
    index: TorchIndex | None = None
    note: str | None = None


def _torch_index(url: str, indexes: Indexes) -> TorchIndex:
    return TorchIndex(url, tuple(filter(None, (indexes.page(url, n) for n in _TORCH_FAMILY))))


def _staleness(newest: Version, cuda: str) -> str | None:
    """The index goes on serving the last build of a variant that has been dropped."""
    try:
        day = datetime.strptime(str(newest.dev), "%Y%m%d").date()
    except ValueError:
        return None
    if (age := (datetime.now().date() - day).days) <= _DAYS_UNTIL_STALE:
        return None
    variant = "the CPU" if cuda == "cpu" else f"CUDA {cuda}"
    return (
        f"the newest nightly for {variant} is stale: it is from {day}, {age} days ago. "
        "PyTorch may have stopped building it for this CUDA or Python; try a newer one"
    )


def _newest(versions: Sequence[Version], prefix: str, what: str) -> Version:
    released = [version for version in versions if not version.is_prerelease]
    if matching := [version for version in released if has_prefix(str(version), prefix)]:
        # A plain release before a local build of the same number, such as +cpu.
        return max(matching, key=lambda version: (Version(version.public), not version.local))
    offered = ", ".join(map(str, released[-8:]))
    raise MatrixError(
        f"no {what} {prefix or 'release'} is on the index"
        + (f"; its newest are {offered}" if offered else "; check the name and the index settings")
    )


def _nightly(
    date: str, cuda: str | None, python: str | None, indexes: Indexes, root: str
) -> TorchWheel:
    cuda = cuda or tables.newest_release().default
    index = f"{root}/nightly/{variant_tag(cuda)}"
    offered = [version for version in indexes.versions("torch", python, index) if version.dev]
    chosen = [version for version in offered if date in ("", str(version.dev))]
    if not chosen:
        dates = sorted(str(version.dev) for version in offered)
        has = f"it has {dates[0]} to {dates[-1]}" if dates else "it has none for this Python"
        raise MatrixError(
            f"no torch nightly {date} is on {index}: {has}. "
            "The index keeps about two months; install: source builds older ones"
        )
    newest = max(chosen, key=lambda version: (version.dev, version))
    note = None if date else _staleness(newest, cuda)
    return TorchWheel(str(newest), f"torch=={newest}", cuda, _torch_index(index, indexes), note)


def torch_wheel(request: Request, python: str | None, indexes: Indexes, root: str) -> TorchWheel:
    """For a release, `latest` or a nightly. `root` is PyTorch's own index, or its mirror."""
    value, root = parse_torch(str(request.torch)), root.rstrip("/")
    if value.kind == "nightly":
        return _nightly(value.text, expect(request).cuda, python, indexes, root)
    version = value.text
    if len(numbers(version)) < 3:
        for_python = f"torch wheel{f' for Python {python}' if python else ''} of"
        version = _newest(indexes.versions("torch", python), version, for_python).public
    cuda = expect(request, version).cuda if request.cuda != DEFAULT or value.variant else None
    release = tables.release_of(version)
    if cuda is None:
        return TorchWheel(version, f"torch=={version}", expect(request, version).cuda)
    if release and cuda == release.default:
        return TorchWheel(version, f"torch==={version}", cuda)
    # The local part is spelled out, or PyPI's wheel for another CUDA could win.
    exact = f"{version}+{variant_tag(cuda)}"
    at_hand = Version(exact) in indexes.versions("torch", python)
    index = None if at_hand else _torch_index(f"{root}/{variant_tag(cuda)}", indexes)
    listed = indexes.versions("torch", None, index.url) if index else ()
    if listed and Version(exact) not in listed:  # before an image is pulled for it
        raise MatrixError(
            f"torch {version} has no wheel for CUDA {cuda}; for that CUDA's libraries under its "
            f"usual wheel, name a release, such as {cuda}.0"
        )
    return TorchWheel(exact, f"torch=={exact}", cuda, index)


def exact_library(library: str, value: str, cuda: str | None, indexes: Indexes) -> str:
    """Where the CUDA version isn't known yet, a prefix stays a pattern for the build to match."""
    if len(numbers(value)) == 4:
        return value
    if "{" in (package := package_of(library, cuda, value)):
        return f"{value}.*"
    return str(_newest(indexes.versions(package), value, package))


def cuda_releases(indexes: Indexes) -> list[str]:
    """Those whose libraries are published as packages, the oldest first."""
    offered = (each for each in indexes.versions("cuda-toolkit") if not each.is_prerelease)
    return list(dict.fromkeys(".".join(map(str, each.release[:3])) for each in offered))


def exact_cuda(value: str, indexes: Indexes) -> str:
    return str(_newest(list(map(Version, cuda_releases(indexes))), value, "cuda-toolkit"))


def triton_of(
    version: str, commit: str, cuda: str, python: str | None, indexes: Indexes, root: str
) -> tuple[str | None, TorchIndex | None, str | None]:
    """For a source build: a requirement, its index, and a note where it is not the commit's own."""
    nightly = f"{root.rstrip('/')}/nightly/{variant_tag(cuda)}"
    for name in ("triton", "pytorch-triton") if commit else ():
        with contextlib.suppress(MatrixError):
            for own in indexes.versions(name, python, nightly):
                if own.local and commit.startswith(own.local.removeprefix("git")):
                    return f"{name}=={own}", _torch_index(nightly, indexes), None
    offered = [v for v in indexes.versions("triton", python) if v <= Version(version)]
    if not offered:
        return None, None, f"no Triton {version} is on the index, so torch.compile won't work"
    is_its_own = offered[-1] == Version(version) and not commit
    wanted = f"commit {commit[:8]}" if commit else version
    note = f"it has Triton {offered[-1]}, since no index has the {wanted} that this torch pins"
    return f"triton=={offered[-1]}", None, None if is_its_own else note


def package_version(name: str, value: str, python: str | None, indexes: Indexes) -> str:
    """The version itself where it exists, as pip reads it, and otherwise as a prefix."""
    if "+" in value:
        return value
    offered = indexes.versions(name, python)
    if value == "latest":
        return str(_newest(offered, "", name))
    try:
        wanted = Version(value)
    except InvalidVersion:
        raise MatrixError(f'pip.{name}: "{value}" is not a version') from None
    # With nothing on offer the base may still have it, and the build will say if not.
    if not offered or any(Version(version.public) == wanted for version in offered):
        return value
    if wanted.is_prerelease or wanted.is_postrelease:
        raise MatrixError(f"no {name} {value} is on the index")
    return str(_newest(offered, value, name))

"""Every published value between two ends, in order from the first end to the second."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from packaging.version import Version

from ..model.errors import MatrixError
from ..model.network import Network
from ..spec import images, tables
from ..spec.values import cuda_version, numbers, nvcr_release, package_of, variant_tag
from . import registry, versions
from .index import Indexes


def ordered(good: str, bad: str, offered: Iterable[str], key: Callable[[str], Any]) -> list[str]:
    low, high = sorted([key(good), key(bad)])
    inside = sorted({value for value in offered if low < key(value) < high}, key=key)
    return [good, *(inside if key(good) == low else reversed(inside)), bad]


def _releases(offered: Iterable[Version]) -> list[str]:
    return [version.public for version in offered if not version.is_prerelease]


def packages(name: str, good: str, bad: str, python: str | None, indexes: Indexes) -> list[str]:
    first, last = (versions.package_version(name, end, python, indexes) for end in (good, bad))
    return ordered(first, last, _releases(indexes.versions(name, python)), Version)


def library(name: str, good: str, bad: str, cuda: str, indexes: Indexes) -> list[str]:
    first, last = (versions.exact_library(name, end, cuda, indexes) for end in (good, bad))
    offered = indexes.versions(package_of(name, cuda, first))
    return ordered(first, last, _releases(offered), Version)


def cuda(good: str, bad: str, torch: str | None, compiles: bool) -> list[str]:
    release = tables.release_of(torch or "")
    known = (*release.variants, *release.maybe) if release and not compiles else tables.toolkits()
    return ordered(good, bad, known, lambda version: numbers(cuda_version(version)))


def cuda_releases(good: str, bad: str, indexes: Indexes) -> list[str]:
    """An end such as 12.6 stands for the release that images and wheels are made with."""
    if not (offered := versions.cuda_releases(indexes)):
        return []
    usual = {minor: toolkit.image for minor, toolkit in tables.toolkits().items()}
    ends = (end if len(numbers(end)) == 3 else cuda_version(end) for end in (good, bad))
    first, last = (versions.exact_cuda(usual.get(end) or end, indexes) for end in ends)
    return ordered(first, last, offered, numbers)


def pythons(good: str, bad: str) -> list[str]:
    newest = max(numbers(good)[1], numbers(bad)[1])
    return ordered(good, bad, (f"3.{minor}" for minor in range(newest)), lambda v: numbers(v)[:2])


def nvcr(good: str, bad: str, mirror: str | None, network: Network) -> list[str]:
    releases = registry.monthly_releases(images.mirrored(images.NVCR_REPOSITORY, mirror), network)
    first, last = (nvcr_release(end) or releases[-1] for end in (good, bad))
    return [f"nvcr:{release}" for release in ordered(first, last, releases, numbers)]


def nightly_label(version: Version) -> str:
    day = str(version.dev)
    return f"nightly:{day[:4]}-{day[4:6]}-{day[6:]}"


def nightlies(cuda: str | None, python: str | None, indexes: Indexes, root: str) -> list[Version]:
    """None where the index can't be read: they only ever save compiling."""
    variant = variant_tag(cuda or tables.newest_release().default)
    with contextlib.suppress(MatrixError):
        offered = indexes.versions("torch", python, f"{root.rstrip('/')}/nightly/{variant}")
        return [version for version in offered if version.dev]
    return []


def torch_wheels(good: Version, bad: Version, offered: Iterable[Version]) -> list[str]:
    """Releases between releases, nightlies between nightlies, and both between one of each."""
    kinds = {bool(good.dev), bool(bad.dev)}
    by_label = {
        nightly_label(version) if version.dev else version.public: Version(version.public)
        for version in (*offered, good, bad)
        if bool(version.dev) in kinds and (version.dev or not version.is_prerelease)
    }
    first, last = (nightly_label(end) if end.dev else end.public for end in (good, bad))
    return ordered(first, last, by_label, str if kinds == {True} else by_label.__getitem__)

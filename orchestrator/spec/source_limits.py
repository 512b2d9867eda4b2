"""The Pythons, toolkits and compilers that can build a release or a commit of torch."""

from collections.abc import Sequence

from ..model.build_tools import CommitNeeds
from . import tables
from .values import numbers


def is_off(flag: str | None) -> bool:
    """As torch's build reads a variable."""
    return (flag or "").upper() in ("0", "OFF", "FALSE", "NO", "N")


def _neighbours(version: str) -> tuple[str, str]:
    """A commit that calls itself 2.7.0a0 lies anywhere between the releases 2.6 and 2.7."""
    if version.replace(".", "").isdigit():
        return version, version
    own, known = numbers(version)[:2], list(tables.releases())
    before = [minor for minor in known if numbers(minor) < own]
    after = [minor for minor in known if numbers(minor) >= own]
    return before[-1] if before else version, after[0] if after and before else version


def toolkit_span(version: str) -> tables.VersionRange | None:
    older, newer = (tables.source_needs(each) for each in _neighbours(version))
    return tables.VersionRange(older.cuda.first, newer.cuda.last) if older and newer else None


def python_span(needs: CommitNeeds) -> tables.VersionRange | None:
    older, newer = (tables.release_of(each) for each in _neighbours(needs.version or ""))
    first = needs.oldest_python or (older.python[0] if older else None)
    is_open = newer is None or newer is tables.newest_release()
    return (
        tables.VersionRange(first, None if is_open or not newer else newer.python[1])
        if first
        else None
    )


def choose_toolkit(installed: Sequence[str], version: str | None) -> str | None:
    """That of the release's wheel, or else the first that can compile it."""
    release, span = tables.release_of(version or ""), toolkit_span(version or "")
    wheels = release.default if release else None
    return min(
        installed, key=lambda cuda: (cuda != wheels, bool(span and cuda not in span)), default=None
    )


def compiler_problem(name: str, needs: CommitNeeds, gcc: str, cuda: str | None) -> str | None:
    known = tables.source_needs(_neighbours(needs.version or "")[0])
    oldest = needs.oldest_gcc or (known.gcc if known else None)
    fix = "name another compiler as build.CXX"
    if oldest and gcc not in tables.VersionRange(oldest):
        return f"{name} needs gcc {oldest} or later, and the compiler is gcc {gcc}; {fix}"
    newest = tables.newest_gcc(cuda) if cuda else None
    if newest and numbers(gcc)[0] > newest:
        return f"CUDA {cuda} works with gcc up to {newest}, and the compiler is gcc {gcc}; {fix}"
    return None

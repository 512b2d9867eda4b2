"""Which packages must move together, by what each asks of the others. Pure."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion
from scipy.sparse import csgraph

from ...spec.dependencies import BUILT_FOR_ONE_TORCH, COMES_WITH_TORCH, requirement_in
from ...worker.protocol import InstalledPackage

ByName = Mapping[str, InstalledPackage]


@dataclass(frozen=True)
class PackageGroup:
    names: tuple[str, ...]  # the one that it is known by comes first
    needs: tuple[str, ...]  # other groups, which must have moved before it
    is_used: bool


def requirements_of(package: InstalledPackage) -> list[Requirement]:
    return list(filter(None, map(requirement_in, package.requires)))


def as_they_apply(packages: ByName, python: str) -> dict[str, InstalledPackage]:
    """Without what they ask for only in an extra, or on another Python or system."""
    here = {"extra": "", "python_full_version": python, "python_version": python.rpartition(".")[0]}

    def applies(asked: Requirement) -> bool:
        with contextlib.suppress(ValueError):  # a marker that no installer could read either
            return not asked.marker or asked.marker.evaluate(here if python else {"extra": ""})
        return False

    return {
        name: package._replace(requires=[str(r) for r in requirements_of(package) if applies(r)])
        for name, package in packages.items()
    }


def required_by(name: str, *sides: ByName) -> list[str]:
    """Directly or not, on any side."""
    for each in (queue := [name]):
        asked = {other for side in sides if each in side for other in _asked(side[each])}
        queue += sorted(asked.difference(queue))
    return queue[1:]


def ruling_out(name: str, version: str, packages: ByName) -> list[str]:
    """Those that ask for another version of it."""
    return [
        other
        for other, package in packages.items()
        for asked in requirements_of(package)
        if canonicalize_name(asked.name) == name and not asked.specifier.contains(version, True)
    ]


def _unmet(package: InstalledPackage, own: ByName, other: ByName) -> Iterator[str]:
    """What it asks for and gets on its own side, but would not get on the other."""
    for asked in requirements_of(package):
        name = canonicalize_name(asked.name)
        if name not in own:
            continue
        try:
            fits = [
                name in side and asked.specifier.contains(side[name].version, True)
                for side in (own, other)
            ]
        except InvalidVersion:
            continue
        if fits == [True, False]:
            yield name


def _ties(
    good: ByName, bad: ByName, differing: Collection[str], used: Collection[str]
) -> set[tuple[str, str]]:
    """(a, b): a can't move to the bad side without b. What an unused package asks for can wait."""
    ties, queue = set(), [name for name in differing if name in used]
    for name in queue:
        wanted = list(_unmet(bad[name], bad, good)) if name in bad else []
        held = list(_unmet(good[name], good, bad)) if name in good else []
        ties |= {(name, other) for other in wanted} | {(other, name) for other in held}
        if name == "torch":
            family = [
                n for n in differing if COMES_WITH_TORCH.fullmatch(n) or n in BUILT_FOR_ONE_TORCH
            ]
            ties |= {tie for other in family for tie in ((name, other), (other, name))}
            queue += [other for other in family if other not in queue]
        for other in (other for other in (*wanted, *held) if other not in queue):
            ties |= {(name, other), (other, name)}  # unused, so it only follows
            queue.append(other)
    return ties


def groups_of(
    good: ByName, bad: ByName, differing: Collection[str], used: Collection[str]
) -> list[PackageGroup]:
    names = sorted(differing, key=lambda name: (name != "torch", name not in used, name))
    if not names:
        return []
    ties = {tie for tie in _ties(good, bad, names, used) if set(tie) <= set(names)}
    # What torch needs goes with it. Then torch can be tried first, and by itself.
    for name in (queue := ["torch"]):
        queue += [other for one, other in sorted(ties) if one == name and other not in queue]
    ties |= {(name, "torch") for name in queue if "torch" in names}
    graph = np.array([[(a, b) in ties for b in names] for a in names])
    labels = csgraph.connected_components(graph, connection="strong")[1].tolist()
    members: dict[int, list[str]] = {}
    for name, label in zip(names, labels, strict=True):
        members.setdefault(label, []).append(name)
    for own in members.values():  # it goes by the one that the others are there for
        asked = {
            other
            for name in own
            for side in (good, bad)
            if name in side
            for other in _asked(side[name])
        }
        own.sort(key=lambda name: (name != "torch", name not in used, name in asked))
    first = {name: own[0] for own in members.values() for name in own}
    return [
        PackageGroup(
            tuple(own),
            tuple(sorted({first[b] for a, b in ties if a in own} - {own[0]})),
            any(name in used for name in own),
        )
        for own in members.values()
    ]


def _asked(package: InstalledPackage) -> list[str]:
    return [canonicalize_name(r.name) for r in requirements_of(package)]

"""The values of one axis between two ends, from the coarsest to the finest, for a bisect."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ...model.answer import BisectStep
from ...model.axes import family
from ...model.axis_kinds import BUNDLED, DEFAULT, LIBRARIES, NONE, UNSET, WORKING_TREE
from ...model.cell import Request
from ...model.errors import MatrixError
from ...resolve import between, versions
from ...resolve.index import Indexes
from ...resolve.lineage import Lineage
from ...resolve.project import working_tree
from ...resolve.sources import repository_and_ref
from ...spec import tables, values
from ...spec.expand import AxisValues
from ...spec.expected import expect
from ...worker.protocol import Timed
from ..search.bisect import Route
from ..testbed import Testbed


class Range:
    """This one has no values between its ends, unless the matrix lists some."""

    def __init__(
        self, testbed: Testbed, axis: str, ends: tuple[str, str], at: AxisValues, may_compile: bool
    ) -> None:
        """`at` holds the other axes."""
        self._testbed, self._plan = testbed, testbed.cells.plan
        self.axis, self.ends, self._at, self._may_compile = axis, ends, dict(at), may_compile
        self._indexes = Indexes(testbed.machine.network)
        listed = self._plan.axes.get(axis, ())
        places = [listed.index(end) for end in ends if end in listed]
        inside = listed[min(places) + 1 : max(places)] if len(places) == 2 else ()
        self._listed = inside if places == sorted(places) else inside[::-1]
        self.notes: list[str] = []

    def cell(self, candidate: str) -> dict[str, str]:
        return {**self._at, self.axis: candidate}

    def _request(self, candidate: str) -> Request:
        request = self._testbed.cell(self.cell(candidate)).request
        assert request
        return request

    @cached_property
    def _python(self) -> str | None:
        if (python := self._request(self.ends[0]).python) == DEFAULT:
            return self._plan.project.python
        return python if values.numbers(python) else None

    def _published(self) -> Iterator[Route]:
        yield self.ends

    def routes(self) -> Iterator[Route]:
        """A later one is tried only where the ends of an earlier one don't differ."""
        good, bad = self.ends
        return iter([[good, *self._listed, bad]]) if self._listed else self._published()

    def finer(self, good: str, bad: str) -> Iterator[Route]:
        return iter(())

    def newest(self) -> str | None:
        """A release after the bad end, if there is one."""
        return None

    def described(self, step: BisectStep, built_from: Sequence[str | None]) -> BisectStep:
        """With its commit or its range. `built_from` is what the two torches say of themselves."""
        return step


class _Packages(Range):
    def _published(self) -> Iterator[Route]:
        are_releases = not {DEFAULT, NONE} & set(self.ends) and not any(
            map(values.is_wheel, self.ends)
        )
        name, (good, bad) = self.axis.removeprefix("pip."), self.ends
        yield (
            between.packages(name, good, bad, self._python, self._indexes)
            if are_releases
            else self.ends
        )

    def newest(self) -> str | None:
        with contextlib.suppress(MatrixError, InvalidVersion):
            name, (good, bad) = self.axis.removeprefix("pip."), map(Version, self.ends)
            newest = versions.package_version(name, "latest", self._python, self._indexes)
            return newest if good < bad < Version(newest) else None
        return None


class _CondaPackages(Range):
    def _published(self) -> Iterator[Route]:
        from ...build.conda import Conda, records_of

        own = self._testbed.enter([self.cell(self.ends[0])])[0].environment
        if not own or DEFAULT in self.ends:
            yield self.ends
            return
        records = records_of(Path(own.python).resolve())
        offered = Conda(self._testbed.machine.cache).offered(self.axis.partition(".")[2], records)
        versions = dict.fromkeys(str(record.version) for record in offered)
        good, bad = (end.partition("=")[0] for end in self.ends)  # without their builds
        route = between.ordered(good, bad, filter(values.numbers, versions), values.numbers)
        yield (self.ends[0], *route[1:-1], self.ends[1])


class _Pythons(Range):
    def _published(self) -> Iterator[Route]:
        yield between.pythons(*self.ends) if all(map(values.numbers, self.ends)) else self.ends


class _Images(Range):
    def _published(self) -> Iterator[Route]:
        mirror, network = self._plan.matrix.mirrors.registry, self._testbed.machine.network
        yield (
            between.nvcr(*self.ends, mirror, network)
            if all(map(values.is_nvcr, self.ends))
            else self.ends
        )


class _Libraries(Range):
    def _published(self) -> Iterator[Route]:
        if not all(end == BUNDLED or (values.numbers(end) and "/" not in end) for end in self.ends):
            yield self.ends
            return
        seen = self._testbed.observe(self.cell(BUNDLED), (), Timed()).fingerprint
        cuda, packages = seen.get("cuda") or "", seen.get("packages", {})
        own = packages.get(values.package_of(self.axis, cuda)) or str(seen.get(self.axis) or "")
        if not (own and (cuda or self.axis == "triton")):
            raise MatrixError(
                f"the baseline's torch didn't build, or has no {LIBRARIES[self.axis]} to bisect"
            )
        good, bad = (own if end == BUNDLED else values.cudnn_version(end) for end in self.ends)
        yield between.library(self.axis, good, bad, cuda, self._indexes)


class _Cudas(Range):
    """Under a wheel, CUDA's libraries come first, and then the wheels that were built for each."""

    def _releases(self, *ends: str) -> Iterator[Route]:
        minors = [values.cuda_version(end) for end in ends]
        is_one_major = len({values.numbers(minor)[:1] for minor in minors}) == 1
        are_published = all(map(tables.has_cuda_packages, minors))
        if is_one_major and are_published and not self._request(ends[0]).compiles:
            route = between.cuda_releases(ends[0], ends[1], self._indexes)
            cells = (self._testbed.cell(self.cell(end)) for end in route[:1] + route[-1:])
            if len(set(route)) > 1 and all(cell.status != "skipped" for cell in cells):
                yield route

    def _published(self) -> Iterator[Route]:
        expected = expect(request := self._request(DEFAULT))
        good, bad = (expected.cuda or end if end == DEFAULT else end for end in self.ends)
        if not all(values.numbers(values.cuda_version(end)) for end in (good, bad)):
            yield self.ends
            return
        yield from (releases := list(self._releases(good, bad)))
        if not releases or len({expect(self._request(end)).cuda for end in (good, bad)}) > 1:
            yield between.cuda(good, bad, expected.torch, request.compiles)

    def finer(self, good: str, bad: str) -> Iterator[Route]:
        are_variants = not any(expect(self._request(end)).swapped_cuda for end in (good, bad))
        return self._releases(good, bad) if are_variants else iter(())

    def _hold_cudnn_still(self, route: Route) -> None:
        bundled = {expect(self._request(candidate)).bundled_cudnn for candidate in route} - {None}
        if self._at.get("cudnn", BUNDLED) != BUNDLED or len(bundled) < 2:
            return
        cell = self._testbed.cell
        for version in sorted(map(str, bundled), key=values.numbers, reverse=True):
            held = (cell({**self.cell(c), "cudnn": version}).status for c in route)
            if list(held) == [cell(self.cell(c)).status for c in route]:
                self._at["cudnn"] = version
                self.notes.append(f"cuDNN is held at {version}, so that only CUDA moves.")
                return
        self.notes.append("No one cuDNN fits all these CUDA versions, so it moves with them.")

    def routes(self) -> Iterator[Route]:
        for route in super().routes():
            self._hold_cudnn_still(route)
            yield route


def _ref(value: str) -> str:
    return value.rpartition("#")[2]


class _Commits(Range):
    """Of a package that is compiled from its repository."""

    def cell(self, candidate: str) -> dict[str, str]:
        is_a_commit = re.fullmatch(r"[0-9a-f]{40}", candidate) and not values.is_wheel(self.ends[1])
        fork = self.ends[1].removesuffix(_ref(self.ends[1])) if is_a_commit else ""
        return super().cell(fork + candidate)

    def _lineage(self, offline: bool = False) -> Lineage:
        name = self.axis.removeprefix("source.")
        repository, _ = repository_and_ref(name, self.ends[1], self._plan.project)
        return Lineage(repository, name == "torch", self._testbed.machine.repositories(offline))

    @cached_property
    def _history(self) -> Lineage:
        return self._lineage()

    def _pin(self, end: str) -> str:
        return _ref(end) if self._history.is_wheel(_ref(end)) else self._history.sha(_ref(end))

    def _pinned_ends(self) -> Sequence[str]:
        """A resumed bisect keeps its ends, wherever their branches have moved."""
        return self._testbed.remember([self.axis, self.ends], lambda: [*map(self._pin, self.ends)])

    def _published(self) -> Iterator[Route]:
        if UNSET in self.ends:
            return iter([self.ends])
        good, bad = self._pinned_ends()
        return self._history.routes(good, bad, [])

    def finer(self, good: str, bad: str) -> Iterator[Route]:
        is_whole = self._listed or {WORKING_TREE, UNSET} & {good, bad}
        return iter(()) if is_whole else self._history.inside_merge(good, bad)

    @property
    def _history_to_describe(self) -> Lineage:
        return self._history

    def described(self, step: BisectStep, built_from: Sequence[str | None]) -> BisectStep:
        ends = [_ref(end) for end in (step.last_good, step.first_bad)]
        if {WORKING_TREE, UNSET} & set(ends):
            return step
        history = self._history_to_describe
        try:
            good, bad = map(history.on_main, ends)
            good, bad = map(history.sha, ends) if good == bad else (good, bad)
        except MatrixError:
            first, last = built_from
            return (
                replace(step, commits=(first, last)) if first and last and first != last else step
            )
        if not history.is_wheel(ends[0]) and (single := history.only_difference(good, bad)):
            return replace(step, commit=single[0], subject=single[1])
        return replace(step, commits=(good, bad))


class _ProjectCommits(_Commits):
    def _lineage(self, offline: bool = False) -> Lineage:
        root = working_tree(self._plan.project.folder).root
        return Lineage(str(root), False, self._testbed.machine.repositories(offline))

    def _pin(self, end: str) -> str:
        return working_tree(self._plan.project.folder).sha("HEAD" if end == WORKING_TREE else end)

    def _published(self) -> Iterator[Route]:
        """The working tree's own changes count as one more commit."""
        tree = working_tree(self._plan.project.folder)
        commits = self._history.path(*map(self._history.sha, self._pinned_ends()))
        is_edited = tree.edited() or tree.untracked() or len(commits) == 1
        before, after = ([end] if end == WORKING_TREE and is_edited else [] for end in self.ends)
        yield [*before, *commits, *after]


class _Torches(_Commits):
    """Releases or nightlies, and then commits if it may compile."""

    @cached_property
    def _kinds(self) -> set[str]:
        return {values.parse_torch(end).kind for end in self.ends}

    @property
    def _compiles(self) -> bool:
        return self._may_compile or "ref" in self._kinds or self._at.get("install") == "source"

    @property
    def _is_as_listed(self) -> bool:
        return bool(self._listed) or "wheel" in self._kinds

    def cell(self, candidate: str) -> dict[str, str]:
        cell, install = super().cell(candidate), self._at.get("install")
        if values.parse_torch(candidate).kind == "ref":
            return {**cell, "install": "source"}
        is_kept = install == "overlay" or (self._is_as_listed and install != "preinstalled")
        return cell if is_kept or install is None else {**cell, "install": "wheel"}

    @cached_property
    def _nightlies(self) -> list[Version]:
        cuda, index = self._at.get("cuda", DEFAULT), self._plan.matrix.mirrors.torch
        variant = None if cuda == DEFAULT else values.cuda_version(cuda)
        return between.nightlies(variant, self._python, self._indexes, index)

    def _wheels(self) -> Route:
        python, index = self._python, self._plan.matrix.mirrors.torch
        wheels = (
            versions.torch_wheel(self._request(e), python, self._indexes, index) for e in self.ends
        )
        good, bad = (Version(wheel.version) for wheel in wheels)
        offered = self._indexes.versions("torch", python)
        route = between.torch_wheels(
            good, bad, offered + self._nightlies if good.dev or bad.dev else offered
        )
        variants = {end.partition("+")[2] for end in self.ends}
        variant = variants.pop() if len(variants) == 1 else ""
        return [f"{c}+{variant}" if variant and values.numbers(c) else c for c in route]

    def _commits(self, good: str, bad: str, by_nightlies: bool) -> Iterator[Route]:
        nightlies = self._nightlies if by_nightlies and self._history.knows_nightlies() else ()
        return self._history.routes(_ref(good), _ref(bad), [*map(between.nightly_label, nightlies)])

    def _published(self) -> Iterator[Route]:
        if self._is_as_listed:
            yield self.ends
            return
        if "ref" not in self._kinds:
            with contextlib.suppress(*[MatrixError] if self._compiles else []):
                yield self._wheels()
        if self._compiles:
            good, bad = self._pinned_ends()
            yield from self._commits(good, bad, by_nightlies=True)

    def finer(self, good: str, bad: str) -> Iterator[Route]:
        if not self._compiles or self._is_as_listed:
            return iter(())
        if self._history.is_wheel(good):
            return self._commits(good, bad, by_nightlies=not good.startswith("nightly"))
        return super().finer(good, bad)

    @property
    def _history_to_describe(self) -> Lineage:
        """Nobody should fetch torch's repository for the sake of a line in a report."""
        return self._history if self._compiles else self._lineage(offline=True)


# By the kind of axis.
RANGES: dict[str, Callable[..., Range]] = {
    "pip": _Packages,
    "conda": _CondaPackages,
    "python": _Pythons,
    "base": _Images,
    **dict.fromkeys(LIBRARIES, _Libraries),
    "cuda": _Cudas,
    "source": _Commits,
    "project": _ProjectCommits,
    "torch": _Torches,
}


def range_of(
    testbed: Testbed, axis: str, ends: tuple[str, str], at: AxisValues, may_compile: bool
) -> Range:
    return RANGES.get(family(axis), Range)(testbed, axis, ends, at, may_compile)

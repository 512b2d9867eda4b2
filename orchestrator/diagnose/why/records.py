"""The two sides as they were seen, and the cells that lie between them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ...model.answer import Account
from ...model.axes import left_out_value
from ...model.fingerprint import Fingerprint
from ...report.wording import value_text
from ...spec.values import is_nvcr, is_path
from .groups import Package

Pair = tuple[str | None, str | None]  # on the good side and on the bad. None leaves the axis out
Sides = tuple[bool, bool]  # whether it holds on the good side, and on the bad
NEITHER: Sides = False, False


@dataclass(frozen=True)
class Seen:
    """One side, after a first run."""

    axes: Mapping[str, str]
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    packages: Mapping[str, Package] = field(default_factory=dict)
    imported: Collection[str] = ()
    required: Collection[str] = ()  # by those
    settings: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)  # of a machine that isn't here

    @property
    def lender(self) -> str | None:
        """The interpreter, where it is one of this machine's, with packages of its own."""
        python, is_kept = self.axes.get("python", ""), self.axes.get("install") == "preinstalled"
        return python if is_path(python) and is_kept and "base" not in self.axes else None

    @property
    def keeps_its_base(self) -> bool:
        is_plain_nvcr = is_nvcr(self.axes.get("base")) and not self.axes.keys() & {
            "torch",
            "install",
        }
        return is_plain_nvcr or self.axes.get("install") == "preinstalled"


@dataclass(frozen=True)
class Difference:
    axis: str
    good: str  # as a person reads it
    bad: str
    values: dict[str, Pair]  # of that axis, and of those that must move with it
    needs: tuple[str, ...] = ()  # other differences, which a cell must have switched too
    along: tuple[str, ...] = ()  # what moves with it and is used too, in words
    count: int = 1  # of the packages or values that it stands for
    bound: Sides = NEITHER  # that side's value exists only on that side's base
    condas: Sides = NEITHER  # on the other base, the index's wheel stands in for conda's build
    unpublished: Sides = NEITHER

    @classmethod
    def of(cls, axis: str, pair: Pair) -> "Difference":
        good, bad = (left_out_value(axis) if value is None else value for value in pair)
        return cls(axis, good, bad, {axis: pair})

    @property
    def text(self) -> str:
        return f"{self.axis.removeprefix('pip.')} {value_text(self.good)} -> {value_text(self.bad)}"


@dataclass(frozen=True)
class Builds:
    """The two torches, where the user compiled one or both."""

    commit: str | None  # of the one that they compiled, or of the bad one
    have_one_commit: bool
    settings: tuple[Difference, ...]  # which a compile can switch
    others: tuple[str, ...]  # such as the compiler, in words


@dataclass(frozen=True)
class Differences:
    bases: tuple[dict[str, str], dict[str, str]]  # what each side's cells start from
    used: tuple[Difference, ...] = ()
    unused: tuple[Difference, ...] = ()  # packages that it doesn't import. They go with the base
    rest: str | None = None  # the axis that stands for the base, and so for all that is left
    untested: tuple[str, ...] = ()  # what is known to be left, in words
    pythons: tuple[str, str] | None = None  # where their minor versions differ
    needed: dict[str, str] = field(default_factory=dict)  # packages, to run it on another torch
    builds: Builds | None = None

    @property
    def axes(self) -> list[str]:
        return [*(each.axis for each in self.used), *filter(None, [self.rest])]

    @property
    def ends(self) -> list[dict[str, str]]:
        return [self.typed(()), self.typed(self.axes)]

    @property
    def by_axis(self) -> dict[str, Difference]:
        good, bad = (base.get(self.rest or "") for base in self.bases)
        rest = [Difference.of(self.rest, (good, bad))] if self.rest else []
        return {each.axis: each for each in (*self.used, *rest)}

    def split_further(self) -> "Differences":
        return replace(self, used=(*self.used, *self.unused), unused=())

    def typed(self, switched: Collection[str]) -> dict[str, str]:
        typed = dict(self.bases[self.rest in switched])
        for each in self.used:
            for axis, pair in each.values.items():
                typed.pop(axis, None)
                typed |= {axis: value} if (value := pair[each.axis in switched]) is not None else {}
        return typed

    def allows(self, switched: Collection[str]) -> bool:
        def is_possible(each: Difference) -> bool:
            side, base = each.axis in switched, self.rest in switched
            has_its_needs = not side or set(each.needs) <= set(switched)
            return has_its_needs and (side == base or not each.bound[side])

        return all(map(is_possible, self.used))

    def condas_builds(self, account: Account) -> list[str]:
        """Causes that share the blame with the base. So the index's wheel was no true stand-in."""
        own = [axis for axis in account.blamed if any(self.by_axis[axis].condas)]
        return own if self.rest in account.blamed else []

"""Two sides, what differs between them, and the cells that lie between. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...model.answer import Account
from ...model.axes import left_out_value, needs_environment
from ...model.cell import Start
from ...model.fingerprint import Fingerprint
from ...report.wording import value_text
from ...spec.expand import AxisValues, cell_for
from ...spec.values import is_path
from ...worker.protocol import InstalledPackage

GOOD, BAD = 0, 1
Pair = tuple[str | None, str | None]  # on the good side and on the bad. None leaves the axis out
Sides = tuple[bool, bool]  # whether it holds on the good side, and on the bad
NEITHER: Sides = False, False
REST = "rest"  # of two environments: all that no other difference stands for


def start_of(values: AxisValues) -> Start:
    request = cell_for(values, (), "docker" if "base" in values else "venv").request
    assert request
    return request.start


@dataclass(frozen=True)
class Side:
    axes: Mapping[str, str]
    facts: Mapping[str, str] = field(default_factory=dict)  # of a machine that isn't here
    is_a_cell: bool = False  # of the user's matrix, if there is one, and so with its requirements
    notes: Sequence[str] = ()  # on how it was read
    is_pasted: bool = False  # and so it lists only some of its packages
    # Once it has run:
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    packages: Mapping[str, InstalledPackage] = field(default_factory=dict)
    imported: Collection[str] = ()
    required: Collection[str] = ()  # by those
    settings: Mapping[str, str] = field(default_factory=dict)
    variables_read: Collection[str] = ()
    conda_loaded: Collection[str] = ()  # conda's packages whose libraries it loaded
    image_variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def start(self) -> Start:
        return start_of(self.axes)

    @property
    def image(self) -> str | None:
        """Where it is one as it stands, whose files another cell can take."""
        return self.axes.get("base") if self.start == "image" else None

    @property
    def interpreter(self) -> str | None:
        """Where it is one of this machine's, whose packages an overlay can borrow."""
        python = self.axes.get("python", "")
        return python if self.start == "interpreter" and is_path(python) else None


@dataclass(frozen=True)
class Difference:
    axis: str
    good: str  # as a person reads it
    bad: str
    values: dict[str, Pair]  # of that axis, and of those that must move with it
    needs: tuple[str, ...] = ()  # other differences, which a cell must have switched too
    requires: tuple[str, ...] = ()  # axes of the packages that it asks for, directly or not
    along: tuple[str, ...] = ()  # what moves with it and is used too, in words
    count: int = 1  # of the packages or values that it stands for
    only_on_its_base: Sides = NEITHER
    built_by_conda: Sides = NEITHER  # so that on the other base, the index's wheel is used
    unpublished: Sides = NEITHER

    @classmethod
    def of(cls, axis: str, pair: Pair) -> "Difference":
        good, bad = (left_out_value(axis) if value is None else value for value in pair)
        return cls(axis, good, bad, {axis: pair})

    @property
    def text(self) -> str:
        return f"{self.axis.removeprefix('pip.')} {value_text(self.good)} -> {value_text(self.bad)}"

    def applied(self, cell: AxisValues, side: int) -> dict[str, str]:
        changed = {**cell, **{axis: pair[side] for axis, pair in self.values.items()}}
        return {axis: value for axis, value in changed.items() if value is not None}


@dataclass(frozen=True)
class Builds:
    """The two torches, where the user compiled one or both."""

    commit: str | None  # of the one that they compiled, or of the bad one
    have_one_commit: bool
    settings: tuple[Difference, ...]  # which a compile can switch
    others: tuple[str, ...]  # such as the compiler, in words


@dataclass(frozen=True)
class Differences:
    sides: tuple[AxisValues, AxisValues]
    named: tuple[Difference, ...] = ()
    rest: Difference | None = None  # to switch it is to start from the other side's environment
    unused: tuple[Difference, ...] = ()  # packages that aren't imported. They go with the rest
    untested: tuple[str, ...] = ()  # what else is known to go with the rest, in words
    pythons: tuple[str, str] | None = None  # where their minor versions differ
    needed: dict[str, str] = field(default_factory=dict)  # packages, to run it on another torch
    builds: Builds | None = None

    @property
    def by_axis(self) -> dict[str, Difference]:
        return {each.axis: each for each in (*self.named, *filter(None, [self.rest]))}

    @property
    def texts(self) -> tuple[str, ...]:
        return (*(each.text for each in (*self.named, *self.unused)), *self.untested)

    def with_the_unused(self) -> "Differences":
        return replace(self, named=(*self.named, *self.unused), unused=())

    def spelled_out(self, switched: Collection[str]) -> dict[str, str]:
        """With a value for every difference. `switched` are those that are as on the bad side."""
        values = dict(self.sides[REST in switched])
        for each in self.named:
            values = each.applied(values, each.axis in switched)
        if "torch" in values and start_of(self.sides[REST in switched]) != "fresh":
            values["install"] = "overlay"
        return values

    def cell(self, switched: Collection[str]) -> dict[str, str]:
        """A side's own environment is used as it is, unless something in it is to change."""
        side = REST in switched or len(switched) == len(self.by_axis)
        moved = [each for each in self.named if (each.axis in switched) != side]
        if any(needs_environment(each.axis) for each in moved):
            return self.spelled_out(switched)
        values = dict(self.sides[side])
        for each in moved:
            values = each.applied(values, not side)
        return values

    def implied_in(self, cell: AxisValues) -> dict[str, str]:
        """The value of each difference, which a cell on a side's own environment doesn't name."""
        own = self.rest.values.items() if self.rest else ()
        side = bool(own) and all(cell.get(axis) == pair[BAD] for axis, pair in own)
        pairs = (item for each in self.named for item in each.values.items()) if own else ()
        return {axis: value for axis, pair in pairs if (value := pair[side]) is not None}

    def allows(self, switched: Collection[str]) -> bool:
        def is_possible(each: Difference) -> bool:
            side, base = each.axis in switched, REST in switched
            has_its_needs = not side or set(each.needs) <= set(switched)
            return has_its_needs and (side == base or not each.only_on_its_base[side])

        return all(map(is_possible, self.named))

    def unlike_their_wheels(self, account: Account) -> list[str]:
        """Packages that conda built, and that share the blame with the rest of its environment."""
        own = [axis for axis in account.blamed if any(self.by_axis[axis].built_by_conda)]
        return own if REST in account.blamed else []

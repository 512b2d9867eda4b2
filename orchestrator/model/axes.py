"""Axes: the things that vary. Values are text as typed, or None where an axis doesn't apply."""

from collections.abc import Collection, Mapping, Sequence

from .axis_kinds import AXIS_KINDS, FOREIGN, AxisKind
from .text import redact

Axes = Mapping[str, str | None]

FAMILIES = tuple(name for name, kind in AXIS_KINDS.items() if kind.named)
PLAIN = tuple(name for name, kind in AXIS_KINDS.items() if not kind.named)
_A_SHORT_NAME = 4  # axes


def family(axis: str) -> str:
    return axis.partition(".")[0]


def kind_of(axis: str) -> AxisKind:
    return AXIS_KINDS.get(family(axis), FOREIGN)


def left_out_value(axis: str) -> str:
    return kind_of(axis).left_out


def needs_environment(axis: str) -> bool:
    return kind_of(axis).changes == "environment"


def members(axes: Axes, name: str) -> dict[str, str]:
    """The values that a cell gives to one family, such as `env`, by the name after the dot."""
    return {
        axis.partition(".")[2]: value
        for axis, value in axes.items()
        if family(axis) == name and value is not None and value != left_out_value(name)
    }


def describe(axes: Axes, only: Collection[str] | None = None) -> str:
    shown = (
        f"{axis}={value}"
        for axis, value in axes.items()
        if value is not None and (only is None or axis in only)
    )
    return redact(" ".join(shown))


def varying_in(cells: Sequence[Axes]) -> list[str]:
    """A build flag with one value is held fixed, though it doesn't apply to a wheel."""
    axes = cells[0] if cells else {}
    values = {axis: {cell[axis] for cell in cells} for axis in axes}
    differing = [axis for axis in axes if len(values[axis]) > 1]
    telling = [a for a in differing if family(a) != "build" or len(values[a] - {None}) > 1]

    def count_told_apart(by: list[str]) -> int:
        return len({tuple(cell[axis] for axis in by) for cell in cells})

    is_enough = telling == differing or count_told_apart(telling) == count_told_apart(differing)
    return telling if is_enough else differing


def describe_some(some: Sequence[Axes], every: Sequence[Axes]) -> list[str]:
    """By the values that they share, where no other cell has those. Nothing names all of them."""
    varying = varying_in(every)
    shared = [axis for axis in varying if all(cell[axis] == some[0][axis] for cell in some)]

    def picks_them(axes: Collection[str]) -> bool:
        return sum(all(cell[a] == some[0][a] for a in axes) for cell in every) == len(some)

    if not picks_them(shared):
        return [describe(cell, varying) for cell in some]
    if len(shared) > _A_SHORT_NAME:  # in a search, dozens of axes move together
        for axis in shared[::-1]:
            fewer = [other for other in shared if other != axis]
            shared = fewer if picks_them(fewer) else shared
    return list(filter(None, [describe(some[0], shared)]))

"""What a nightly carries from one night to the next, and what it has to say."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .cell import Cell

NIGHT = "night"  # the axis that a nightly run adds
ACCEPTED, ANCHOR, TONIGHT = "accepted", "anchor", "tonight"


@dataclass(frozen=True)
class Alert:
    """Something that is wrong. It is told when it opens, and when it closes."""

    kind: Literal["regression", "failure"]
    text: str
    cell: str | None = None  # its id as typed; None where the whole run failed
    where: str = ""
    benchmark: str | None = None
    metric: str = "time"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    moved: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    against: str = ACCEPTED  # the reference that showed it

    @property
    def key(self) -> tuple[str, str | None, str | None, str]:
        return self.kind, self.cell, self.benchmark, self.metric


class SlowCount(NamedTuple):
    """Processes on each side, and those that were far slower than their like."""

    processes: int
    slow_before: int
    slow_after: int


@dataclass(frozen=True)
class Message:
    run: str | None
    text: str
    opened: tuple[Alert, ...] = ()
    closed: tuple[Alert, ...] = ()


@dataclass(frozen=True)
class NightlyState:
    accepted: dict[str, Cell] = field(default_factory=dict)  # by id
    latest: dict[str, Cell] = field(default_factory=dict)  # what `accept` would make normal
    alerts: tuple[Alert, ...] = ()
    outbox: tuple[Message, ...] = ()  # not yet delivered
    # An older accepted build, still measured so that small steps and rare slow processes add up.
    anchors: dict[str, Cell] = field(default_factory=dict)
    # The most that the builds which were let go can have hidden, as log ratios by figure.
    slack: dict[str, dict[str, float]] = field(default_factory=dict)
    measured: dict[str, tuple[str, ...]] = field(default_factory=dict)  # in each accepted build
    matrix: str | None = None  # its path from the results folder, which projects may share
    marks: tuple[str, ...] = ()  # digests that the project is known by, should it move
    # For each of the latest nights, by benchmark, against the cell's oldest reference.
    slow_counts: dict[str, tuple[dict[str, SlowCount], ...]] = field(default_factory=dict)

    def references(self, cell: str) -> dict[str, Cell]:
        kept = {ACCEPTED: self.accepted.get(cell), ANCHOR: self.anchors.get(cell)}
        return {night: build for night, build in kept.items() if build}

    def names_to_keep(self) -> list[str]:
        """Of the references' environments, and of the copies of the code that they ran."""
        builds = (*self.accepted.values(), *self.anchors.values())
        own = [build.environment for build in builds if build.environment]
        return [name for each in own for name in (each.name, each.resolved.get("project")) if name]


def is_reference(cell: Cell) -> bool:
    return cell.axes[NIGHT] != TONIGHT


def as_typed(cell: Cell) -> dict[str, str | None]:
    return {axis: value for axis, value in cell.axes.items() if axis != NIGHT}

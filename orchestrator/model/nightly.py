"""What a nightly carries from one night to the next, and what it has to say."""

from dataclasses import dataclass, field
from typing import Literal

from .cell import Cell

NIGHT = "night"  # the axis that a nightly run adds
ACCEPTED, TONIGHT = "accepted", "tonight"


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

    @property
    def key(self) -> tuple[str, str | None, str | None, str]:
        return self.kind, self.cell, self.benchmark, self.metric


@dataclass(frozen=True)
class Message:
    run: str | None
    text: str
    opened: tuple[Alert, ...] = ()
    closed: tuple[Alert, ...] = ()


@dataclass(frozen=True)
class Standing:
    accepted: dict[str, Cell] = field(default_factory=dict)  # by id
    latest: dict[str, Cell] = field(default_factory=dict)  # what `accept` would make normal
    alerts: tuple[Alert, ...] = ()
    outbox: tuple[Message, ...] = ()  # not yet delivered


def as_typed(cell: Cell) -> dict[str, str | None]:
    return {axis: value for axis, value in cell.axes.items() if axis != NIGHT}

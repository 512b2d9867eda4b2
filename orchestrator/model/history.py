"""One benchmark in one cell over time."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shift:
    at: int  # the first point that changed
    ratio: float
    until: int | None = None  # the last point of a slow creep


@dataclass(frozen=True)
class Event:
    shift: Shift
    changed: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    machine: bool = False  # the accepted environment moved just as far that night


@dataclass(frozen=True)
class Trend:
    benchmark: str
    axes: dict[str, str | None]
    device: str | None
    runs: list[str]
    dates: list[str]
    seconds: list[float]
    events: list[Event]
    drivers: dict[int, str]  # where a new one starts
    unit: str = "s"
    higher: bool = False  # is more better? Then `seconds` holds 1/x

"""matrix.yaml, checked and parsed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .benchmark import Entry
from .errors import UsageError
from .hosts import Host

Place = tuple[str | int, ...]


@dataclass(frozen=True)
class Origin:
    """Where each key and item stands in the file, for messages."""

    file: str
    lines: Mapping[Place, int] = field(default_factory=dict)

    def where(self, place: Place) -> str:
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.file}:{self.lines.get(place, 1)}"

    def error(self, place: Place, message: str) -> UsageError:
        """A matrix that was worked out has no file."""
        return UsageError(f"{self.where(place)}: {message}" if self.file else message)


@dataclass(frozen=True)
class Mirrors:
    registry: str | None = None
    torch: str = "https://download.pytorch.org/whl"
    magma: str = "https://ossci-linux.s3.us-east-1.amazonaws.com"


@dataclass(frozen=True)
class Matrix:
    origin: Origin
    runtime: str
    device: str
    threshold: float
    check: tuple[str, ...]
    pin: bool
    axes: Mapping[str, tuple[str, ...]]
    setups: Mapping[str, Mapping[str, str]]
    exclude: tuple[Mapping[str, tuple[str, ...]], ...]
    include: tuple[Mapping[str, str], ...]
    requirements: tuple[str, ...]
    requirements_file: str | None
    files: tuple[str, ...]
    data: Mapping[str, str]
    sources: Mapping[str, str]  # package name -> repository
    mirrors: Mirrors
    entries: tuple[Entry, ...]
    hosts: Mapping[str, Host]
    build_on: str | None
    registry: str | None
    folder: str = "."
    whole_folder: bool = False
    writable: tuple[str, ...] = ()
    borrow_from: tuple[str, ...] = ()
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # by placeholder

    def host(self, name: str) -> Host:
        return self.hosts.get(name, Host())

    def mentions(self) -> list[tuple[Place, str, str]]:
        """Every place that gives an axis a value: (place, axis, value)."""
        found: list[tuple[Place, str, str]] = []
        for axis, values in self.axes.items():
            found += [(("axes", axis, i), axis, value) for i, value in enumerate(values)]
        for name, setup in self.setups.items():
            found += [(("setups", name, axis), axis, value) for axis, value in setup.items()]
        for i, extra in enumerate(self.include):
            found += [(("include", i, axis), axis, value) for axis, value in extra.items()]
        return found

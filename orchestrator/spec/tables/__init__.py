"""What is known about releases, kept as data beside this file."""

from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import yaml

from ..values import numbers


@cache
def _table(name: str) -> Any:
    text = resources.files(__name__).joinpath(f"{name}.yaml").read_text(encoding="utf-8")
    return yaml.load(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))  # all text


@dataclass(frozen=True)
class TorchRelease:
    minor: str
    last: str
    python: tuple[str, str]
    default: str
    variants: dict[str, str]
    maybe: tuple[str, ...]
    static: tuple[str, ...]
    arch: tuple[int, ...]


@dataclass(frozen=True)
class Toolkit:
    image: str
    ubuntu: str
    driver: str


@dataclass(frozen=True)
class NvcrImage:
    torch: str
    cuda: str
    cudnn: str
    python: str


@dataclass(frozen=True)
class ChangedDefault:
    release: str
    change: str
    device: str
    axis: str
    before: str
    source: str
    after: str | None = None
    operators: str = ""  # a regex for the work that it bears on
    metric: str = "time"


@dataclass(frozen=True)
class VersionRange:
    """Versions from `first` to `last`, where `last` covers its own patch releases."""

    first: str
    last: str | None = None

    def __contains__(self, version: str) -> bool:
        given, first = numbers(version), numbers(self.first)
        last = numbers(self.last) if self.last else None
        return given >= first[: len(given)] and (last is None or given[: len(last)] <= last)

    def __str__(self) -> str:
        return f"{self.first} to {self.last}" if self.last else f"{self.first} and later"


@dataclass(frozen=True)
class SourceNeeds:
    cuda: VersionRange
    gcc: str
    mkl: str | None


@cache
def releases() -> dict[str, TorchRelease]:
    """By minor version, oldest first."""
    return {
        minor: TorchRelease(
            minor=minor,
            last=row["last"],
            python=tuple(row["python"]),
            default=row["default"],
            variants=row["variants"],
            maybe=tuple(row.get("maybe", ())),
            static=tuple(row.get("static", ())),
            arch=tuple(map(int, row.get("arch", ()))),
        )
        for minor, row in _table("torch").items()
    }


def release_of(version: str) -> TorchRelease | None:
    return releases().get(".".join(map(str, numbers(version)[:2])))


def newest_release() -> TorchRelease:
    return list(releases().values())[-1]


@cache
def toolkits() -> dict[str, Toolkit]:
    return {version: Toolkit(**row) for version, row in _table("cuda")["toolkits"].items()}


def driver_floor(cuda: str) -> str | None:
    floor: str | None = _table("cuda")["driver_floor"].get(cuda.partition(".")[0])
    return floor


def toolkits_for_arch(arch: int) -> VersionRange | None:
    ends = _table("cuda")["arch"].get(str(arch))
    return VersionRange(*ends) if ends else None


def published_cudnn(cuda: str) -> VersionRange | None:
    ends = _table("cuda")["cudnn_packages"].get(cuda.partition(".")[0])
    return VersionRange(*ends) if ends else None


def cuda_packages() -> list[str]:
    """The last release of each version, the oldest first."""
    return list(_table("cuda")["packages"])


def has_cuda_packages(cuda: str) -> bool:
    return numbers(cuda)[:2] >= numbers(cuda_packages()[0])[:2]


def _row_from(rows: dict[str, Any], version: str) -> Any:
    """In a table whose rows each hold from their version on."""
    reached = [row for since, row in rows.items() if numbers(version) >= numbers(since)]
    return reached[-1] if reached else None


def source_needs(torch: str) -> SourceNeeds | None:
    row = _row_from(_table("source")["needs"], torch)
    return SourceNeeds(VersionRange(*row["cuda"]), row["gcc"], row.get("mkl")) if row else None


def wheel_pins(torch: str) -> tuple[str, ...]:
    """Those of a release, or else of the last patch release of its version."""
    pins, release = _table("source")["pins"], release_of(torch) if "a" not in torch else None
    return tuple(pins.get(torch) or pins.get(release and release.last, ()))


def newest_gcc(cuda: str) -> int | None:
    return int(_row_from(_table("cuda")["newest_gcc"], cuda)) if cuda in toolkits() else None


def ubuntu_gcc(ubuntu: str) -> str | None:
    version: str | None = _table("cuda")["ubuntu_gcc"].get(ubuntu)
    return version


@cache
def nvcr_images() -> dict[str, NvcrImage]:
    return {tag: NvcrImage(*row) for tag, row in _table("nvcr").items()}


def nvcr_at_least(release: str) -> NvcrImage | None:
    """The image, or the nearest earlier one that is known: its versions are then lower bounds."""
    image: NvcrImage | None = _row_from(nvcr_images(), release)
    return image


def idle_flag(variable: str, torch: str | None) -> str | None:
    """Why a build variable does nothing in that version of torch, if it is known not to."""
    row = _table("flags").get(variable)
    if not row or ("since" in row and numbers(torch or "") < numbers(row["since"])):
        return None
    return f"build.{variable} {row['why']}"


@cache
def changed_defaults() -> list[ChangedDefault]:
    """The oldest first."""
    return [ChangedDefault(**row) for row in _table("defaults")]

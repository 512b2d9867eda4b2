"""The table of benchmark kinds: each one's entry in matrix.yaml, and the tasks that it gives."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0}


def as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


class Entry(BaseModel):
    """One item of `benchmarks`. These keys go with every kind."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cores: PositiveInt | None = None
    gpus: PositiveInt = 1
    timeout: str = "5m"


class BuiltinEntry(Entry):
    builtin: str = ""


Params = dict[str, Annotated[list[Any], BeforeValidator(as_list)]]


class FileEntry(Entry):
    file: str = ""
    params: Params = {}


class PytestEntry(Entry):
    pytest: str = ""
    args: str = ""


class CommandEntry(Entry):
    command: str | list[str] = ""
    name: str | None = None
    metric: str | None = None
    unit: str | None = None
    better: Literal["lower", "higher"] = "lower"
    steps: str | None = None
    skip: NonNegativeInt | None = None
    output: str | None = None
    watch: str | None = None
    params: Params = {}


class ServeEntry(Entry):
    serve: str | list[str] = ""
    name: str | None = None
    ready: str | None = None
    requests: str | None = None
    concurrency: PositiveInt | None = None
    rate: PositiveFloat | None = None
    load: str | list[str] | None = None
    metric: str | None = None
    unit: str | None = None
    better: Literal["lower", "higher"] = "lower"
    skip: NonNegativeInt | None = None


@dataclass(frozen=True)
class Task:
    """One thing that the worker runs. A plain one stands for timings that were taken elsewhere."""

    kind: ClassVar[str] = "imported"
    # Raise it when a change to the worker could move this kind's figures. Those of two methods
    # are never compared.
    method: ClassVar[int] = 1

    name: str
    reports: dict[str, str | None]  # benchmark name -> the metric's named group
    digest: str = ""  # of everything that decides what is timed
    series: str = ""  # the same, but for the project's own code, whose history it follows
    unit: str = "s"
    higher: bool = False  # is more better? Then samples are stored as 1/x
    cores: int | None = None
    gpus: int = 1
    timeout: float = 300.0

    @property
    def asks_for_pinning(self) -> bool:
        """A user's work keeps the cores that it would have had, for its threads and its workers."""
        return bool(self.cores) or self.kind == "builtin"

    @property
    def takes_turns(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class FunctionTask(Task):
    """One `bench_*` function with one set of parameters."""

    kind: ClassVar[str] = "file"
    method: ClassVar[int] = 3

    file: str
    function: str
    params: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class BuiltinTask(FunctionTask):
    kind: ClassVar[str] = "builtin"
    method: ClassVar[int] = 2


@dataclass(frozen=True, kw_only=True)
class PytestTask(FunctionTask):
    """One test of pytest-benchmark. With no `function`, all that are yet to be found in `file`."""

    kind: ClassVar[str] = "pytest"
    method: ClassVar[int] = 1

    args: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CommandTask(Task):
    """One script, which may report several benchmarks."""

    kind: ClassVar[str] = "command"
    method: ClassVar[int] = 4

    command: str
    metric: str | None = None
    steps: Literal["auto"] | int | None = None
    skip: int | None = None
    output: str | None = None
    watch: float = 60.0  # seconds of steps in an undisturbed run

    @property
    def takes_turns(self) -> bool:
        """A script's own clock would count the other cells' turns."""
        return bool(self.steps)


@dataclass(frozen=True, kw_only=True)
class ServeTask(Task):
    """A server, under a file of requests or under the user's own load generator."""

    kind: ClassVar[str] = "serve"

    command: str
    ready: str | None = None
    requests: str | None = None  # the file
    concurrency: int = 1
    rate: float | None = None  # of requests a second
    load: str | None = None
    metric: str | None = None
    skip: int | None = None

    @property
    def takes_turns(self) -> bool:
        """A pause would let a queue that is building up drain."""
        return not (self.rate or self.load)


@dataclass(frozen=True)
class BenchmarkKind:
    entry: type[Entry]
    task: type[Task]


# By the key that picks the kind in matrix.yaml.
BENCHMARK_KINDS = {
    "builtin": BenchmarkKind(BuiltinEntry, BuiltinTask),
    "file": BenchmarkKind(FileEntry, FunctionTask),
    "pytest": BenchmarkKind(PytestEntry, PytestTask),
    "command": BenchmarkKind(CommandEntry, CommandTask),
    "serve": BenchmarkKind(ServeEntry, ServeTask),
}


def benchmark_names(tasks: tuple[Task, ...]) -> list[str]:
    return [name for task in tasks for name in task.reports]

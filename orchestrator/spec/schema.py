"""The shape of matrix.yaml. Its scalars arrive as text."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from ..model.benchmark import BENCHMARK_KINDS, as_list
from ..model.metrics import FAILURE, METRICS, OF_THE_WHOLE_JOB
from ..model.runtimes import AUTO, RUNTIME_CHOICES


def _as_entry(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    builtin = value.startswith("builtin:")
    return {"builtin": value.removeprefix("builtin:")} if builtin else {"file": value}


def _as_source(value: Any) -> Any:
    return {"repo": value} if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(as_list)]
if TYPE_CHECKING:
    MetricName = str
    RuntimeName = str
else:
    MetricName = Literal[
        tuple(name for name in METRICS if name not in (FAILURE, *OF_THE_WHOLE_JOB))
    ]
    RuntimeName = Literal[RUNTIME_CHOICES]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class EntrySchema(*(kind.entry for kind in BENCHMARK_KINDS.values())):  # type: ignore[misc]
    pass  # the keys of every kind, so that a stray one gets a message of its own


class SourceSchema(_Strict):
    repo: str


class MirrorsSchema(_Strict):
    registry: str | None = None
    torch: str | None = None
    magma: str | None = None


class SlurmSchema(_Strict):
    partition: str | None = None
    jobs: PositiveInt = 4
    cpus: PositiveInt | None = None
    memory: str | None = None
    time: str | None = None
    options: dict[str, str | None] = {}


class HostSchema(_Strict):
    docker: str | None = None
    tls: str | None = None
    slurm: SlurmSchema | None = None
    data: dict[str, str] = {}


class MatrixSchema(_Strict):
    runtime: RuntimeName = AUTO
    device: str = "auto"
    threshold: str = "3%"
    check: Annotated[list[MetricName], BeforeValidator(as_list), Field(min_length=1)] = ["time"]
    pin: bool = True
    axes: dict[str, Texts] = {}
    setups: dict[str, Annotated[dict[str, str], BeforeValidator(lambda setup: setup or {})]] = {}
    exclude: list[dict[str, Texts]] = []
    include: list[dict[str, str]] = []
    requirements: list[str] | str = []
    borrow_from: Texts = []
    folder: str = "."
    whole_folder: bool | None = None
    files: Texts = []
    writable: Texts = []
    data: dict[str, str] = {}
    sources: dict[str, Annotated[SourceSchema, BeforeValidator(_as_source)]] = {}
    hosts: dict[str, HostSchema] = {}
    build_on: str | None = None
    registry: str | None = None
    mirrors: MirrorsSchema = MirrorsSchema()
    benchmarks: Annotated[
        list[Annotated[EntrySchema, BeforeValidator(_as_entry)]],
        BeforeValidator(as_list),
        Field(min_length=1),
    ] = [EntrySchema(builtin="quick")]

"""The shape of matrix.yaml. Its scalars arrive as text."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _as_entry(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    builtin = value.startswith("builtin:")
    return {"builtin": value.removeprefix("builtin:")} if builtin else {"file": value}


def _as_source(value: Any) -> Any:
    return {"repo": value} if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(_as_list)]
Metric = Literal["time", "first_call", "startup", "memory"]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class EntrySchema(_Strict):
    builtin: str | None = None
    file: str | None = None
    command: str | list[str] | None = None
    name: str | None = None
    params: dict[str, Annotated[list[Any], BeforeValidator(_as_list)]] = {}
    metric: str | None = None
    unit: str | None = None
    better: Literal["lower", "higher"] = "lower"
    cores: PositiveInt | None = None
    gpus: PositiveInt = 1
    timeout: str = "5m"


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
    runtime: Literal["auto", "docker", "venv"] = "auto"
    device: str = "auto"
    threshold: str = "3%"
    check: Annotated[list[Metric], BeforeValidator(_as_list), Field(min_length=1)] = ["time"]
    pin: bool = True
    axes: dict[str, Texts] = {}
    setups: dict[str, Annotated[dict[str, str], BeforeValidator(lambda setup: setup or {})]] = {}
    exclude: list[dict[str, Texts]] = []
    include: list[dict[str, str]] = []
    requirements: list[str] | str = []
    files: Texts = []
    data: dict[str, str] = {}
    sources: dict[str, Annotated[SourceSchema, BeforeValidator(_as_source)]] = {}
    hosts: dict[str, HostSchema] = {}
    build_on: str | None = None
    registry: str | None = None
    mirrors: MirrorsSchema = MirrorsSchema()
    benchmarks: Annotated[
        list[Annotated[EntrySchema, BeforeValidator(_as_entry)]],
        BeforeValidator(_as_list),
        Field(min_length=1),
    ] = [EntrySchema(builtin="quick")]

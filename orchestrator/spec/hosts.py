"""The `hosts` of a matrix, checked."""

import re
from collections.abc import Mapping

from ..model.errors import suggest
from ..model.hosts import LOCAL, Host, Slurm
from ..model.matrix import Origin, Place
from .schema import HostSchema, MatrixSchema, SlurmSchema
from .units import parse_duration

_ENDPOINT = re.compile(
    r"(unix://)?/.+|tcp://[\w.\[\]:-]+|ssh://(\w[\w.%-]*@)?[\w.\[\]-]+(:\d{1,5})?(/.*)?|\w[\w.+-]*"
)


def host_problem(name: str, hosts: Mapping[str, object]) -> str | None:
    if name == LOCAL or name in hosts:
        return None
    return f'host "{name}" is not under "hosts:"; {suggest(name, [LOCAL, *hosts])}'


def _slurm(raw: SlurmSchema, place: Place, origin: Origin) -> Slurm:
    options = {name.lstrip("-"): value or "" for name, value in raw.options.items()}
    # Each becomes a line of the batch script.
    for text in (raw.partition, raw.memory, *options, *options.values()):
        if text and not text.isprintable():
            raise origin.error(place, "a Slurm setting must be one line; remove the line break")
    try:
        time = parse_duration(raw.time) if raw.time else None
    except ValueError as error:
        raise origin.error((*place, "time"), str(error)) from None
    return Slurm(raw.partition, raw.jobs, raw.cpus, raw.memory, time, options)


def _host(name: str, raw: HostSchema, matrix: MatrixSchema, origin: Origin) -> Host:
    place = ("hosts", name)
    if name == LOCAL:
        raise origin.error(place, f'"{LOCAL}" always means this machine; choose another name')
    if (raw.docker is None) == (raw.slurm is None):
        raise origin.error(place, f'host {name} takes exactly one of "docker" or "slurm"')
    if raw.docker and not _ENDPOINT.fullmatch(raw.docker):
        fix = "write ssh://HOST, tcp://HOST:PORT, unix:///PATH or the name of a context"
        raise origin.error((*place, "docker"), f'"{raw.docker}" is not a Docker endpoint; {fix}')
    for key, path in raw.data.items():
        if key not in matrix.data:
            raise origin.error(
                (*place, "data", key), f'no data is called "{key}"; {suggest(key, matrix.data)}'
            )
        if not path.startswith("/"):
            raise origin.error((*place, "data", key), f"{path} is on {name}; write its whole path")
    slurm = _slurm(raw.slurm, (*place, "slurm"), origin) if raw.slurm else None
    return Host(raw.docker, raw.tls, slurm, raw.data)


def parse_hosts(raw: MatrixSchema, origin: Origin) -> dict[str, Host]:
    hosts = {name: _host(name, host, raw, origin) for name, host in raw.hosts.items()}
    engines = {name: host for name, host in hosts.items() if host.docker}
    if raw.build_on and raw.build_on not in (LOCAL, *engines):
        fix = suggest(raw.build_on, [LOCAL, *engines])
        raise origin.error(("build_on",), f'"{raw.build_on}" is not a Docker host; {fix}')
    if raw.registry and not re.fullmatch(r"\w[\w.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)*", raw.registry):
        fix = "write it like registry.example.com/team/torch-matrix, and use `docker login`"
        raise origin.error(("registry",), f"this is not a registry; {fix}")
    return hosts

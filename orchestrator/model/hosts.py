"""The machines that a matrix names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

LOCAL = "local"


@dataclass(frozen=True)
class Slurm:
    partition: str | None = None
    jobs: int = 4  # at once
    cpus: int | None = None
    memory: str | None = None
    time: float | None = None  # for one round
    options: Mapping[str, str] = field(default_factory=dict)  # for sbatch


@dataclass(frozen=True)
class Host:
    """With neither `docker` nor `slurm`, it is this machine."""

    docker: str | None = None  # a URL or a context's name
    tls: str | None = None  # the folder of ca.pem, cert.pem and key.pem
    slurm: Slurm | None = None
    data: Mapping[str, str] = field(default_factory=dict)

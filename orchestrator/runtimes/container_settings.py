"""What a worker's container is made with, as Docker's API and as Podman's own take it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import docker
from docker.types import DeviceRequest, LogConfig, Mount

# With no network, no other name resolves, and torchrun tells its ranks to meet at the host's.
_HOST_NAME = "localhost"


@dataclass(frozen=True)
class ContainerSettings:
    image: str
    entrypoint: list[str]
    command: list[str]
    variables: dict[str, str]
    labels: dict[str, str]
    tty: bool
    shared_memory: int
    locks: tuple[str, str]  # the host's folder, and its place inside
    data: Mapping[str, str]  # read-only folders of the host, by their places inside
    writable: Sequence[str] = ()
    has_several_gpus: bool = False

    @property
    def capabilities(self) -> list[str]:
        """NCCL's host buffers need the NUMA calls that this one allows."""
        return ["SYS_NICE"] if self.has_several_gpus else []


def create_in_docker(api: Any, settings: ContainerSettings, gpus: Sequence[DeviceRequest]) -> str:
    created = api.create_container(
        settings.image,
        entrypoint=settings.entrypoint,
        command=settings.command,
        environment=settings.variables,
        hostname=_HOST_NAME,
        stdin_open=True,
        tty=settings.tty,
        use_config_proxy=False,
        labels=settings.labels,
        host_config=api.create_host_config(
            network_mode="none",
            cap_add=settings.capabilities,
            shm_size=settings.shared_memory,
            binds=[":".join(settings.locks)],
            mounts=[
                *(Mount(at, path, "bind", read_only=True) for at, path in settings.data.items()),
                *(Mount(path, path, "bind") for path in settings.writable),
            ],
            # SELinux would block our mounts, and relabelling them would change the user's folders.
            security_opt=["label=disable"],
            log_config=LogConfig(type="none"),
            device_requests=list(gpus) or None,
        ),
    )
    return str(created["Id"])


def create_in_podman(api: Any, settings: ContainerSettings, cdi_devices: Sequence[str]) -> str:
    """Most Podmans in use lose a CDI name that comes through their copy of Docker's API."""
    mounts = [(*settings.locks, "rw"), *((s, target, "ro") for target, s in settings.data.items())]
    mounts += [(path, path, "rw") for path in settings.writable]
    response = api.post(
        f"{api.base_url}/v4.0.0/libpod/containers/create",
        json={
            "image": settings.image,
            "entrypoint": settings.entrypoint,
            "command": settings.command,
            "env": settings.variables,
            "hostname": _HOST_NAME,
            "cap_add": settings.capabilities,
            "stdin": True,
            "terminal": settings.tty,
            "httpproxy": False,
            "labels": settings.labels,
            "netns": {"nsmode": "none"},
            "shm_size": settings.shared_memory,
            "mounts": [
                {
                    "type": "bind",
                    "source": source,
                    "destination": target,
                    "options": ["rbind", mode],
                }
                for source, target, mode in mounts
            ],
            "log_configuration": {"driver": "none"},
            "devices": [{"path": name} for name in cdi_devices],
            "selinux_opts": ["disable"],
        },
        timeout=api.timeout,
    )
    if not response.ok:
        raise docker.errors.APIError(response.reason, response, explanation=response.text)
    return str(response.json()["Id"])

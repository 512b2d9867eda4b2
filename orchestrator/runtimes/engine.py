"""Reaching a Docker engine, finding a client that has BuildKit, and asking for GPUs."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import docker
import requests
from docker.types import DeviceRequest

from ..model.device import Device
from ..model.errors import MatrixError
from ..model.faults import fault

_CDI_KIND = "nvidia.com/gpu"
_LAST_WITH_BUILDKIT_INSIDE = 22


def connect(timeout: int = 600) -> docker.DockerClient:
    try:
        probe = docker.from_env(timeout=5)
        version = probe.api.api_version
        probe.close()
        return docker.from_env(version=version, timeout=timeout, max_pool_size=32)
    except (docker.errors.DockerException, requests.RequestException) as error:
        denied = "Permission denied" in str(error)
        fix = "join the docker group" if denied else "start it, set DOCKER_HOST"
        where = os.environ.get("DOCKER_HOST", "the default socket")
        raise fault(f"no Docker engine answers at {where}; {fix}, or use runtime: venv") from None


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        raise fault(f"Docker could not {doing}: {error.explanation or error}") from None
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise MatrixError(
            f"the Docker engine stopped answering, and could not {doing}: {error}"
        ) from None


@cache
def buildkit_client() -> str:
    """The SDK can't drive BuildKit, and clients from 23 on need the buildx plug-in for it."""
    clients = [
        path for folder in os.get_exec_path() if os.access(path := Path(folder, "docker"), os.X_OK)
    ]
    for client in clients:
        printed = subprocess.run([client, "--version"], capture_output=True, text=True).stdout
        major = re.search(r"version (\d+)", printed)
        if major and int(major[1]) <= _LAST_WITH_BUILDKIT_INSIDE:
            return str(client)
        if subprocess.run([client, "buildx", "version"], capture_output=True).returncode == 0:
            return str(client)
    missing = "its buildx plug-in (docker-buildx)" if clients else "the docker command"
    raise MatrixError(f"building images needs {missing}; install it, or use runtime: venv")


def offers_cdi_gpus(info: Mapping[str, Any]) -> bool:
    if any(d.get("ID", "").startswith(_CDI_KIND) for d in info.get("DiscoveredDevices") or ()):
        return True
    # Engines before 28.2 only name the folders that they read.
    for spec in (s for folder in info.get("CDISpecDirs") or () for s in Path(folder).glob("*")):
        with contextlib.suppress(OSError):
            if _CDI_KIND in spec.read_text(errors="replace"):
                return True
    return False


def device_requests(device: Device, cdi: bool) -> list[DeviceRequest]:
    """What `docker run` sends for --gpus device=UUID, or for --device nvidia.com/gpu=N."""
    if not device.gpus:
        return []
    if cdi:
        return [
            DeviceRequest(driver="cdi", device_ids=[f"{_CDI_KIND}={g.index}" for g in device.gpus])
        ]
    return [DeviceRequest(device_ids=[gpu.uuid for gpu in device.gpus], capabilities=[["gpu"]])]

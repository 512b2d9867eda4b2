"""One worker in one container: no network, and no folder of the caller's but `data`."""

import contextlib
import io
import os
import socket
import sys
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import docker
import requests
from docker.types import LogConfig, Mount
from docker.utils.socket import frames_iter

from ..model.cell import Environment
from ..model.device import Device
from ..model.errors import MatrixError
from . import host
from .engine import device_requests, engine_errors, offers_cdi_gpus
from .protocol import WORKER_PACKAGE

# Under /tmp, so that an image's own user can write there.
_ROOT = "/tmp/matrix"
_NO_GPU_SUPPORT = ("could not select device driver", "failed to discover GPU vendor")


class ContainerSandbox:
    locks = "/run/matrix-locks"

    def __init__(
        self,
        client: docker.DockerClient,
        info: Mapping[str, Any],
        environment: Environment,
        device: Device,
        data: Mapping[str, Path],
        role: str = "supervisor",
    ) -> None:
        self._api: Any = client.api
        self._socket: Any = None
        with contextlib.suppress(OSError):  # else the engine would make it, for root alone
            host.lock_folder().mkdir(parents=True)
            host.lock_folder().chmod(0o1777)
        cdi = bool(device.gpus) and offers_cdi_gpus(info)
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in device.gpus)}
        # The image's driver demand is its toolkit's; the plan has checked the wheel's.
        variables["NVIDIA_DISABLE_REQUIRE"] = "true"
        if cdi or not device.gpus:  # CUDA images ask NVIDIA's runtime for every GPU
            variables["NVIDIA_VISIBLE_DEVICES"] = "void"
        with engine_errors(f"create a container of {environment.name}"):
            self.id = self._api.create_container(
                environment.name,
                entrypoint=self._entrypoint(environment),
                command=[f"{_ROOT}/{WORKER_PACKAGE}", role, f"{_ROOT}/job.json"],
                environment=variables,
                stdin_open=True,
                tty=role == "shell" and sys.stdin.isatty(),
                use_config_proxy=False,
                labels={"torch-matrix.owner": f"{socket.gethostname()}:{os.getpid()}"},
                host_config=self._api.create_host_config(
                    network_mode="none",
                    shm_size=info["MemTotal"] // 2,  # DataLoader workers outgrow the 64 MB default
                    device_requests=device_requests(device, cdi),
                    binds=[f"{host.lock_folder()}:{self.locks}"],
                    mounts=[
                        Mount(f"{_ROOT}/data/{name}", str(path), type="bind", read_only=True)
                        for name, path in data.items()
                    ],
                    log_config=LogConfig(type="none"),
                ),
            )["Id"]

    def _entrypoint(self, environment: Environment) -> list[str]:
        # NVIDIA's turns on the forward-compatible driver. Any other might not run our command.
        own = self._api.inspect_image(environment.name)["Config"].get("Entrypoint") or []
        kept = own if own and own[-1].endswith("nvidia_entrypoint.sh") else []
        return [*kept, environment.python]

    def put(self, archive: bytes) -> None:
        moved = io.BytesIO()
        with (
            tarfile.open(fileobj=io.BytesIO(archive)) as source,
            tarfile.open(fileobj=moved, mode="w") as target,
        ):
            for member in source:
                contents = source.extractfile(member)
                member.name = os.path.normpath(f"{_ROOT}/{member.name}").lstrip("/")
                member.mode |= 0o777 if member.isdir() else 0o666
                target.addfile(member, contents)
        with engine_errors("copy files into a container"):
            self._api.put_archive(self.id, "/", moved.getvalue())

    def start(self) -> None:
        try:
            with engine_errors("start a container"):
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._socket = self._api.attach_socket(self.id, streams)
                self._api.start(self.id)
        except MatrixError as error:
            if any(sign in str(error) for sign in _NO_GPU_SUPPORT):
                fix = "install the NVIDIA Container Toolkit, or use runtime: venv"
                raise MatrixError(f"{error}; {fix}") from None
            raise

    def send(self, line: str) -> None:
        with contextlib.suppress(OSError):  # its output will say why it went
            getattr(self._socket, "_sock", self._socket).sendall(f"{line}\n".encode())

    def output(self) -> Iterator[bytes]:
        with contextlib.suppress(OSError, ValueError):  # closed under us
            for _, chunk in frames_iter(self._socket, False):
                yield chunk

    def get(self, name: str) -> bytes | None:
        with engine_errors("copy a file out of a container"):
            try:
                chunks, _ = self._api.get_archive(self.id, f"{_ROOT}/{name}")
            except docker.errors.NotFound:
                return None
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
                file = tar.extractfile(Path(name).name)
                return file.read() if file else None

    def close(self) -> None:
        with contextlib.suppress(docker.errors.APIError, requests.RequestException):
            self._api.remove_container(self.id, force=True, v=True)
        with contextlib.suppress(OSError, AttributeError):
            self._socket._response.close()  # the SDK keeps the connection there

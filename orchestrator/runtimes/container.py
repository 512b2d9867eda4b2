"""One worker in one container: no network, and of its host only the mounts and the locks."""

import contextlib
import io
import os
import socket
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import docker
import requests

from ..model.cell import Environment
from ..model.device import Gpu
from ..model.errors import MatrixError
from . import host
from .container_settings import ContainerSettings, create_in_docker, create_in_podman
from .engine import Engine, engine_errors
from .gpu_access import GpuAccess
from .leftovers import owner
from .protocol import WORKER_PACKAGE, Mounts

# Under /tmp, so that an image's own user can write there.
_ROOT = "/tmp/matrix"
OWNER_LABEL = "torch-matrix.owner"
_NO_GPU_SUPPORT = (
    "could not select device driver",
    "failed to discover GPU vendor",
    "unresolvable CDI",
)


def _prepare(connection: socket.socket) -> None:
    """A benchmark may be silent for an hour, so only the network can tell of a lost host."""
    connection.settimeout(None)
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            connection.setsockopt(socket.IPPROTO_TCP, option, 6)


def rooted(archive: bytes) -> bytes:
    """Moved under the sandbox's root, and open to whichever user the image runs as."""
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
        end = moved.tell() + 2 * tarfile.BLOCKSIZE
    # Podman stops reading at the end marker, and now and then fails on the padding after it.
    moved.truncate(end)
    return moved.getvalue()


class ContainerSandbox:
    locks, has_the_worker = "/run/matrix-locks", False

    def __init__(
        self,
        engine: Engine,
        environment: Environment,
        gpus: Sequence[Gpu] | None,
        access: GpuAccess,
        mounts: Mounts,
        role: str = "supervisor",
    ) -> None:
        """`gpus` is None for all of them."""
        self._api = engine.api
        self._socket: Any = None
        locks = host.shared_lock_folder() if engine.is_here else host.DEFAULT_LOCK_FOLDER
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus or ())}
        # The image's driver demand is its toolkit's; the plan has checked the wheel's.
        variables["NVIDIA_DISABLE_REQUIRE"] = "true"
        wants_gpus = gpus is None or bool(gpus)
        if access.way != "hook" or not wants_gpus:
            variables["NVIDIA_VISIBLE_DEVICES"] = "void"  # CUDA images ask the hook for every GPU
        with engine_errors(f"create a container of {environment.name}"):
            settings = ContainerSettings(
                environment.name,
                entrypoint=self._entrypoint(environment),
                command=[f"{_ROOT}/{WORKER_PACKAGE}", role, f"{_ROOT}/job.json"],
                variables=variables,
                labels={OWNER_LABEL: owner()},
                tty=role == "shell" and sys.stdin.isatty(),
                # DataLoader workers outgrow the 64 MB default.
                shared_memory=engine.info["MemTotal"] // 2,
                locks=(str(locks), self.locks),
                writable=mounts.writable,
                has_several_gpus=len(gpus or ()) > 1,
                data={f"{_ROOT}/data/{name}": str(path) for name, path in mounts.data.items()},
            )
            if engine.is_podman and wants_gpus:
                self.id = create_in_podman(self._api, settings, access.cdi_devices(gpus))
            else:
                asked = [access.docker_request(gpus)] if wants_gpus else []
                self.id = create_in_docker(self._api, settings, asked)

    def _entrypoint(self, environment: Environment) -> list[str]:
        # NVIDIA's turns on the forward-compatible driver. Any other might not run our command.
        own = self._api.inspect_image(environment.name)["Config"].get("Entrypoint") or []
        kept = own if own and own[-1].endswith("nvidia_entrypoint.sh") else []
        return [*kept, environment.python]

    def put(self, archive: bytes) -> None:
        with engine_errors("copy files into a container"):
            self._api.put_archive(self.id, "/", rooted(archive))

    def start(self) -> None:
        try:
            with engine_errors("start a container"):
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._socket = self._api.attach_socket(self.id, streams)
                self._connection: socket.socket = getattr(self._socket, "_sock", self._socket)
                _prepare(self._connection)
                self._api.start(self.id)
        except MatrixError as error:
            if any(sign in str(error) for sign in _NO_GPU_SUPPORT):
                fix = "install the NVIDIA Container Toolkit, or use runtime: venv"
                raise MatrixError(f"{error}; {fix}") from None
            raise

    def send(self, line: str) -> None:
        with contextlib.suppress(OSError):  # its output will say why it went
            self._connection.sendall(f"{line}\n".encode())

    def _receive(self, size: int) -> bytes:
        received = b""
        while len(received) < size and (chunk := self._connection.recv(size - len(received))):
            received += chunk
        return received

    def output(self) -> Iterator[bytes]:
        # The SDK's reader polls the socket, and so misses what TLS has already decrypted.
        with contextlib.suppress(OSError, ValueError):  # closed under us
            while len(header := self._receive(8)) == 8:
                yield self._receive(int.from_bytes(header[4:], "big"))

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
            self._connection.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError, AttributeError):
            self._socket._response.close()  # the SDK keeps the connection there

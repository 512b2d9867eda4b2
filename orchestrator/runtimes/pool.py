"""The runtimes of one command, each made when it is first needed."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..model.errors import MatrixError
from ..model.hosts import LOCAL, Host
from ..model.network import Network
from ..model.runtimes import RUNTIMES
from ..store.cache import Cache
from .apptainer import ApptainerImages
from .protocol import Runtime, SandboxOpener, Store

if TYPE_CHECKING:
    from .docker import DockerRuntime

_SIGNS_OF_AN_ENGINE = (
    "/var/run/docker.sock",
    "/run/podman",
    "~/.docker/contexts",
    "$XDG_RUNTIME_DIR/podman",
)


class Runtimes:
    """By name, each gives the runtime that builds."""

    def __init__(self, cache: Cache, network: Callable[[], Network]) -> None:
        self._cache, self._network = cache, network
        self._hosts: Mapping[str, Host] = {}
        self._builders: Sequence[str] = (LOCAL,)
        self._engines: dict[str, DockerRuntime | MatrixError] = {}
        self._venv: Runtime | None = None
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def use(self, hosts: Mapping[str, Host], builders: Sequence[str]) -> None:
        """Images are built on the first of `builders` that answers."""
        self._hosts, self._builders = hosts, builders

    def engine_of(self, host: str) -> "DockerRuntime":
        from .docker import DockerRuntime  # the SDK alone takes a tenth of a second to import

        with self._locks[host]:
            if host not in self._engines:
                try:
                    self._engines[host] = DockerRuntime(
                        self._hosts.get(host, Host()), self._cache.note_use
                    )
                except MatrixError as error:
                    self._engines[host] = error
            made = self._engines[host]
        if isinstance(made, MatrixError):
            raise made
        return made

    def builder(self) -> "DockerRuntime":
        errors = []
        for host in self._builders:
            try:
                return self.engine_of(host)
            except MatrixError as error:
                errors.append(error)
        raise errors[0]

    def _make_venv(self) -> Runtime:
        from .venv import VenvRuntime

        with self._locks[""]:
            self._venv = self._venv or VenvRuntime(self._cache.path, self._network())
        return self._venv

    def on(self, host: str | None, name: str) -> Runtime:
        """A runtime that builds. With no `host`, it is the one that builds for all."""
        makers: dict[str, Callable[[], Runtime]] = {
            "docker": lambda: self.engine_of(host) if host else self.builder(),
            "venv": self._make_venv,
        }
        return makers[name]()

    def __getitem__(self, name: str) -> Runtime:
        return self.on(None, name)

    def opener(self, host: str, name: str) -> SandboxOpener:
        """Any runtime, as far as it runs what was built."""
        return self.on(host, name) if RUNTIMES[name].builds else ApptainerImages(self._cache.path)

    def stores(self) -> dict[str, Store]:
        """The runtimes that can be reached here, by name."""
        names = [name for name in RUNTIMES if name != "docker" or self.engine_answers()]
        return {
            n: self[n] if RUNTIMES[n].builds else ApptainerImages(self._cache.path) for n in names
        }

    def engine_answers(self) -> bool:
        signs = (Path(os.path.expandvars(sign)).expanduser() for sign in _SIGNS_OF_AN_ENGINE)
        if "DOCKER_HOST" not in os.environ and not any(map(os.path.exists, signs)):
            return False
        try:
            self.engine_of(LOCAL)
        except MatrixError:
            return False
        return True

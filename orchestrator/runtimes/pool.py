"""The runtimes of one command, each made when it is first needed."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from ..model.errors import MatrixError
from ..model.network import Network
from .protocol import Runtime


class Runtimes:
    def __init__(self, cache: Path, network: Callable[[], Network]) -> None:
        self._cache, self._network = cache, network
        self._made: dict[str, Runtime | MatrixError] = {}
        self._lock = threading.Lock()

    def _make(self, name: str) -> Runtime:
        # Imported here: the Docker SDK alone takes a tenth of a second.
        if name == "docker":
            from .docker import DockerRuntime

            return DockerRuntime()
        from .venv import VenvRuntime

        return VenvRuntime(self._cache, self._network())

    def __getitem__(self, name: str) -> Runtime:
        with self._lock:
            if name not in self._made:
                try:
                    self._made[name] = self._make(name)
                except MatrixError as error:
                    self._made[name] = error
            made = self._made[name]
        if isinstance(made, MatrixError):
            raise made
        return made

    def engine_answers(self) -> bool:
        signs = (Path("/var/run/docker.sock"), Path.home() / ".docker/contexts")
        if "DOCKER_HOST" not in os.environ and not any(map(os.path.exists, signs)):
            return False
        try:
            self["docker"]
        except MatrixError:
            return False
        return True

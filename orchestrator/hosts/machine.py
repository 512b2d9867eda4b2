"""The machine that the command runs on: its cache, runtimes, network settings and GPUs."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from ..model.device import Gpu
from ..model.network import Network
from ..resolve.network import read_network
from ..runtimes import host
from ..runtimes.pool import Runtimes
from ..store.cache import Cache

if TYPE_CHECKING:
    from ..resolve.git import Repositories


class Machine:
    """What one command uses of this machine, each part found when it is first needed."""

    def __init__(self) -> None:
        self.cache = Cache()
        self.runtimes = Runtimes(self.cache, lambda: self.network)

    @cached_property
    def network(self) -> Network:
        return read_network(os.environ)

    @cached_property
    def gpus(self) -> list[Gpu]:
        return host.gpus()

    def repositories(self, offline: bool = False) -> "Repositories":
        from ..resolve.git import Repositories  # GitPython is slow to import

        return Repositories(self.cache.path / "git", offline)

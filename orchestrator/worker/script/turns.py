"""Inside a script: when its turn is over, and which of its steps only warm up after a wait.

Every cell is given the same steps for a turn, so none can meet a cost that another doesn't.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any

from ..cores import parked
from ..protocol import End, Span, Waiting
from .pipes import wait_for_an_order
from .torch_state import is_data_loader_worker


def _workers() -> int:
    module = sys.modules.get("multiprocessing")
    return len(module.active_children()) if module else 0


def _has_other_ranks(torch: Any) -> bool:
    distributed = getattr(torch, "distributed", None)
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_world_size() > 1)
    return os.environ.get("WORLD_SIZE", "1") != "1"


class ScriptTurns:
    def __init__(self, folder: Path, home: int) -> None:
        self._folder, self._home = folder, home
        self.span = Span(0, 0)  # of this turn or, once they are over, of all the steps that count
        self.are_over = False
        self.waited = 0.0  # seconds
        self.disturbances = 0  # waits, and the cold steps after them
        self._timed, self._began = 0, 0.0

    def apply_to(self, torch: Any) -> bool:
        """Ranks wait for each other, so they run without a pause."""
        return not self.are_over and not _has_other_ranks(torch)

    def wait_after_set_up(self, torch: Any) -> None:
        """Where that ran beside other cells' set-up. The first step has the machine to itself."""
        if is_data_loader_worker():
            return
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "pause").unlink()  # which only one process can do
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            wait_for_an_order(self._folder)

    def count_a_step(self, steps: int) -> None:
        if steps <= self.span.after and not self.are_over:
            self.disturbances += 1
            self._began = time.perf_counter()
        else:
            self._timed += 1

    def wait(self, waiting: Waiting) -> None:
        """Call it with the GPU idle."""
        began = time.perf_counter()
        seconds = (began - self._began) / self._timed if self._timed else None
        with parked(self._home):
            waiting = waiting._replace(seconds=seconds, workers=_workers())
            order = wait_for_an_order(self._folder, waiting)
        self.are_over, self.span, self._timed = isinstance(order, End), order.span or self.span, 0
        self.disturbances += 1
        self._began = time.perf_counter()
        self.waited += self._began - began

"""Inside a script: when its turn is over, and which of its steps only warm up after a wait.

Every cell is given the same steps for a turn, so none can meet a cost that another doesn't.
"""

from __future__ import annotations

import contextlib
import sys
import time
from pathlib import Path
from typing import Any

from ..cores import parked
from ..protocol import End, Order, Span, Waiting
from .pipes import wait_for_an_order
from .ranks import Meeting, rank_and_count
from .torch_state import is_data_loader_worker

_PATIENCE_FOR_RANKS = 5  # seconds, or so many steps if those take longer


def _workers() -> int:
    module = sys.modules.get("multiprocessing")
    return len(module.active_children()) if module else 0


class ScriptTurns:
    def __init__(self, folder: Path, home: int) -> None:
        self._folder, self._home = folder, home
        self.span = Span(0, 0)  # of this turn or, once they are over, of all the steps that count
        self.are_over = self.were_missed = False
        self.waited = 0.0  # seconds
        self.disturbances = 0  # waits, and the cold steps after them
        self._timed, self._began = 0, 0.0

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

    def wait(self, waiting: Waiting, torch: Any) -> None:
        """Call it with the GPU idle. Ranks that don't all reach this step take no more turns."""
        began = time.perf_counter()
        seconds = (began - self._began) / self._timed if self._timed else None

        def next_order() -> Order:
            with parked(self._home):
                own = waiting._replace(seconds=seconds, workers=_workers())
                return wait_for_an_order(self._folder, own)

        if (ranks := rank_and_count(torch))[1] == 1:
            order = next_order()
        elif (meeting := Meeting(self._folder, waiting.steps, *ranks)).all_come(
            _PATIENCE_FOR_RANKS * max(waiting.usual, 1)
        ):
            order = meeting.order(next_order)
        else:
            order, self.were_missed = End(), True
        self.are_over, self.span, self._timed = isinstance(order, End), order.span or self.span, 0
        self.disturbances += 1
        self._began = time.perf_counter()
        self.waited += self._began - began

"""Inside a script: when its turn is over, and which of its steps only warm up after a wait."""

from __future__ import annotations

import bisect
import contextlib
import math
import os
import sys
import time
from pathlib import Path
from typing import Any, Mapping

from ..cores import parked
from .baton import wait_for_a_turn
from .timeline import Timeline
from .torch_state import is_data_loader_worker

TURN_SECONDS = 0.08
_WARM_UP_SECONDS = 0.01
_TIMED_TO_WARM = 2  # the fewest timed steps in a turn, for each one that is left out
_WHOLE_TURN_SECONDS = 1.0  # where no step may be left out, so that the cold ones must count little


def _workers() -> int:
    module = sys.modules.get("multiprocessing")
    return len(module.active_children()) if module else 0


def _has_other_ranks(torch: Any) -> bool:
    distributed = getattr(torch, "distributed", None)
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_world_size() > 1)
    return os.environ.get("WORLD_SIZE", "1") != "1"


class Turns:
    """Lengths are counted in steps, and drawn at random, so that no recurring cost can set them."""

    def __init__(self, folder: Path, home: int, keeps_every_step: bool) -> None:
        self._folder, self._home, self._keeps_every_step = folder, home, keeps_every_step
        self._starts = [0]  # how many steps had ended before each turn
        self.warm_from: int | None = None  # the step that all cells' warm-up is over at
        self.are_over = False
        self.waited = 0.0  # seconds
        self.disturbances = 0  # waits, and the cold steps after them
        self._cold = self._left = self._timed = 0
        self._began = 0.0

    def apply_to(self, torch: Any) -> bool:
        """Ranks wait for each other, so they run without a pause."""
        return (
            not self.are_over and (self._folder / "turns").exists() and not _has_other_ranks(torch)
        )

    def wait_after_set_up(self, torch: Any) -> None:
        """Where that ran beside other cells' set-up. The first step has the machine to itself."""
        if is_data_loader_worker():
            return
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "pause").unlink()  # which only one process can do
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            wait_for_a_turn(self._folder)

    def count_a_step(self) -> None:
        if self._cold:
            self._cold -= 1
            self.disturbances += 1
            self._began = time.perf_counter()
        else:
            self._left -= 1
            self._timed += 1

    @property
    def is_due(self) -> bool:
        return not self._cold and self._left <= 0

    def wait(
        self, timeline: Timeline, warm_from: int, step_seconds: float, report: Mapping[str, bool]
    ) -> None:
        """Call it with the GPU idle, after steps that took about `step_seconds` each."""
        began = time.perf_counter()
        self._starts.append(timeline.steps)
        with parked(self._home):
            more, left_out = wait_for_a_turn(
                self._folder,
                seconds=(began - self._began) / self._timed if self._timed else None,
                warming=bisect.bisect_left(self._starts, warm_from),
                **report,
            )
        if not more:
            # Cells must leave out the same turns, or the machine's speed would differ between them.
            self.are_over = True
            self.warm_from = self._starts[left_out] if left_out < len(self._starts) - 1 else None
        # Workers that were waiting for a disk have had their batches arrive for free, all at once.
        workers = _workers() or 1
        cold = max(math.ceil(_WARM_UP_SECONDS / step_seconds), workers)
        length = _WHOLE_TURN_SECONDS if self._keeps_every_step else TURN_SECONDS
        # Blocks grow in a long run, and the one that holds the cold steps is left out whole.
        fewest = max(_TIMED_TO_WARM * max(cold, timeline.stride), length / step_seconds)
        self._left = workers * round(fewest / workers * (1 + os.urandom(1)[0] / 512))
        self._cold, self._timed = 0 if self._keeps_every_step else cold, 0
        self.disturbances += 1
        self._began = time.perf_counter()
        self.waited += self._began - began

"""Inside a script: ends a watch of the whole program after some steps."""

from __future__ import annotations

from collections import Counter
from typing import Any, Callable

from . import step_hooks
from .timeline import MODULE, OPTIMIZER
from .torch_state import is_data_loader_worker


class StepCounter:
    def __init__(
        self, torch: Any, steps: int, counts_modules: bool, end: Callable[[], None]
    ) -> None:
        """Calls of a model count only if it `counts_modules`, and nothing trains."""
        self._steps, self._end = steps, end
        self._kinds = {OPTIMIZER, MODULE} if counts_modules else {OPTIMIZER}
        self._counts: Counter[object] = Counter()
        step_hooks.watch(torch, self)

    def note_work(self, kind: str) -> None:
        """It has no clock to start."""

    def note_optimizer(self) -> None:
        self._kinds = {OPTIMIZER}

    def note_step(self, kind: str, source: object, identity: object = None) -> None:
        if kind in self._kinds and not is_data_loader_worker():
            self._counts[kind, id(source)] += 1
            if self._counts[kind, id(source)] == self._steps:
                self._end()

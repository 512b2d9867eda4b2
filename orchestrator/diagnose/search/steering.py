"""Places a probe by which kernels it runs. That has no noise, so one process is enough."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic

from ...model.answer import Quantity
from ...stats.contrast import Contrast
from .symptom import Experiment, Placed, Point, Symptom


@dataclass
class Steered(Generic[Point]):
    symptom: Symptom[Point]
    telling: tuple[frozenset[str], frozenset[str]]  # kernels of the good end alone, and of the bad
    kernels_of: Callable[[Point], Collection[str] | None]
    is_trusted: bool = True

    def experiment(self, points: Sequence[Point]) -> Experiment[Point]:
        """If a search goes on after its answer was measured, the kernels have misled it."""
        self.is_trusted = False
        return self.symptom.experiment(points)

    def place(
        self, probe: Point, ends: tuple[Point, Point], quantity: Quantity, gap: Contrast
    ) -> Placed:
        if self.is_trusted and any(self.telling) and (kernels := self.kernels_of(probe)):
            own = frozenset().union(*self.telling).intersection(kernels)
            if own in self.telling:
                return Placed("good" if own == self.telling[0] else "bad")
            self.is_trusted = False  # their names change from one candidate to the next
        return self.symptom.place(probe, ends, quantity, gap)

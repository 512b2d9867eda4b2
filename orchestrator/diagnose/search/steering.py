"""Places a probe by something cheaper than rounds of the benchmark. Only timings end the search."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic, Literal

from ...model.answer import Quantity
from ...stats.contrast import Contrast
from .symptom import Experiment, Placed, Point, Symptom

Hint = Literal["good", "bad"] | None

PLAIN_RATIO = 2.0  # of a call's time, which one rough timing on a busy machine can still tell


def by_kernels(telling: tuple[frozenset[str], frozenset[str]], kernels: Collection[str]) -> Hint:
    """`telling` has those of the good end alone, and of the bad. Their names may change again."""
    own = frozenset().union(*telling).intersection(kernels)
    return "good" if own == telling[0] else "bad" if own == telling[1] else None


def by_time(ends: tuple[float, float], seconds: float) -> Hint:
    """Of the shrunken call. One in the middle may be a step of its own."""
    along = math.log(seconds / ends[0]) / math.log(ends[1] / ends[0])
    return "good" if along < 0.4 else "bad" if along > 0.6 else None


@dataclass
class Steered(Generic[Point]):
    symptom: Symptom[Point]
    hint: Callable[[Point], Hint]
    is_trusted: bool = True

    def experiment(self, points: Sequence[Point]) -> Experiment[Point]:
        """If a search goes on after its answer was measured, the hints have misled it."""
        self.is_trusted = False
        return self.symptom.experiment(points)

    def place(
        self, probe: Point, ends: tuple[Point, Point], quantity: Quantity, gap: Contrast
    ) -> Placed:
        if self.is_trusted and (side := self.hint(probe)):
            return Placed(side)
        self.is_trusted = False  # or each probe would cost both
        return self.symptom.place(probe, ends, quantity, gap)

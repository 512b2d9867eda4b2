"""A symptom that is there or not, such as a failure. It has no noise, and no ratio."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ...model.answer import Gap, Quantity
from ...model.findings import PairState
from ...stats.contrast import Contrast
from .symptom import Experiment, Placed, Point


@dataclass(frozen=True)
class Exact(Experiment[Point]):
    """It is its own experiment, as nothing is gained by looking again."""

    good: Point
    bad: Point
    can_be_judged: Callable[[Quantity, Point], bool]
    change: Callable[[Quantity, Point, Point], str | None]  # in words, if there is any

    def experiment(self, points: Sequence[Point]) -> "Exact[Point]":
        return self

    def settle(self, within: Mapping[Quantity, float], pairs: object) -> None:
        """Each point is run when it is first asked about."""

    def look_again(self, quantities: Sequence[Quantity]) -> bool:
        return False

    def has(self, quantity: Quantity, *points: Point) -> bool:
        return all(self.can_be_judged(quantity, p) for p in (self.good, self.bad, *points))

    def _share(self, quantity: Quantity, point: Point) -> float:
        """Of the way from the good end to the bad one. One that is like neither is between."""
        if not self.change(quantity, self.good, point):
            return 0.0
        return 0.5 if self.change(quantity, self.bad, point) else 1.0

    def contrast(self, quantity: Quantity, weights: Mapping[Point, float]) -> Contrast:
        return Contrast.exact(sum(w * self._share(quantity, p) for p, w in weights.items() if w))

    def is_sure(self, contrast: Contrast) -> bool:
        return abs(contrast.size) > 1e-9

    def gap(self, quantity: Quantity, old: Point, new: Point) -> Gap:
        size = self.between(quantity, old, new).size
        state: PairState = "slower" if size > 0 else "faster" if size else "same"
        detail = self.change(quantity, old, new)
        return Gap(*quantity, None, None, None, state, no_slower=size <= 0, detail=detail)

    def place(
        self, probe: Point, ends: tuple[Point, Point], quantity: Quantity, gap: Contrast
    ) -> Placed:
        if not self.has(quantity, probe):
            return Placed("broken")
        is_unchanged = not self.between(quantity, ends[0], probe).size
        rest = self.between(quantity, probe, ends[1])
        return Placed("good" if is_unchanged else "bad", rest=rest)

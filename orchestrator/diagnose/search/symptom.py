"""What a search needs of a symptom: how some points compare. A point stands for a cell."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from ...model.answer import Gap, Quantity
from ...stats.contrast import Contrast

Point = TypeVar("Point", bound=Hashable)
ProbeSide = Literal["good", "bad", "broken", "unsure"]


class OutOfTime(Exception):
    """The budget is spent. A search then answers with what it has."""


class Experiment(ABC, Generic[Point]):
    """Evidence on a few points. A contrast's size is a log ratio, or a share of an exact change."""

    @abstractmethod
    def settle(
        self, within: Mapping[Quantity, float], pairs: Sequence[tuple[Point, Point]]
    ) -> None:
        """Measure until each pair has changed, or is the same to within its quantity's margin."""

    @abstractmethod
    def look_again(self, quantities: Sequence[Quantity]) -> bool:
        """Whether there was more to be learned."""

    @abstractmethod
    def has(self, quantity: Quantity, *points: Point) -> bool:
        """Whether they were all measured, and none is broken."""

    @abstractmethod
    def contrast(self, quantity: Quantity, weights: Mapping[Point, float]) -> Contrast: ...

    @abstractmethod
    def is_sure(self, contrast: Contrast) -> bool:
        """By the standard of a finding, which allows for every test and look of `settle`."""

    @abstractmethod
    def gap(self, quantity: Quantity, old: Point, new: Point) -> Gap:
        """Slower, faster, the same or unclear, with the ratio where there is one."""

    def splits(self, quantity: Quantity, slow: Collection[Point]) -> bool:
        """Whether a few rounds plainly show those to be slow, and all else to be alike.

        Earlier evidence must have named them. If it holds, there is nothing left to settle.
        """
        return False

    def between(self, quantity: Quantity, old: Point, new: Point) -> Contrast:
        return Contrast.exact(0) if old == new else self.contrast(quantity, {old: -1, new: 1})

    def changed(self, quantity: Quantity, old: Point, new: Point) -> bool:
        is_known = self.has(quantity, old, new)
        return is_known and self.gap(quantity, old, new).state in ("slower", "faster")


class Placed(NamedTuple):
    """Which of the two points around it a probe is like. It only steers."""

    side: ProbeSide
    rise: float | None = None  # the log of its cost over the lower one's
    rest: Contrast | None = None  # from it to the higher one


class Symptom(Protocol[Point]):
    def experiment(self, points: Sequence[Point]) -> Experiment[Point]:
        """Where there is noise, its evidence is fresh."""

    def place(
        self, probe: Point, ends: tuple[Point, Point], quantity: Quantity, gap: Contrast
    ) -> Placed:
        """`gap` is that of the whole search, with the sign that is expected between `ends`."""


@dataclass(frozen=True)
class Ends:
    """How a good point and a bad one differ."""

    gaps: tuple[Gap, ...] = ()  # of every quantity that both have, the largest first
    contrasts: Mapping[Quantity, Contrast] = field(default_factory=dict)

    def only(self, state: str) -> "Ends":
        gaps = tuple(gap for gap in self.gaps if gap.state == state)
        return Ends(gaps, {gap.quantity: self.contrasts[gap.quantity] for gap in gaps})

    @property
    def followed(self) -> "Ends":
        """The slowdowns or, with none, the speed-ups."""
        return slower if (slower := self.only("slower")).gaps else self.only("faster")


def ends_in(
    experiment: Experiment[Point], good: Point, bad: Point, quantities: Sequence[Quantity]
) -> Ends:
    known = (quantity for quantity in quantities if experiment.has(quantity, good, bad))
    contrasts = {quantity: experiment.between(quantity, good, bad) for quantity in known}
    order = sorted(contrasts, key=lambda quantity: -math.fabs(contrasts[quantity].size))
    return Ends(tuple(experiment.gap(quantity, good, bad) for quantity in order), contrasts)


def compare_ends(
    symptom: Symptom[Point],
    good: Point,
    bad: Point,
    quantities: Sequence[Quantity],
    is_expected: bool = False,
) -> Ends:
    """It `is_expected` where earlier measurements have shown the bad one to be slower."""
    experiment = symptom.experiment([good, bad])
    if not (is_expected and len(quantities) == 1 and experiment.splits(quantities[0], [bad])):
        experiment.settle(dict.fromkeys(quantities, 0.0), [(good, bad)])
    return ends_in(experiment, good, bad, quantities)

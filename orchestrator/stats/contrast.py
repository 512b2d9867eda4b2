"""An estimated difference between log costs, with its uncertainty."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .arrays import TINY, Floats

_MOST_DEGREES = 300  # beyond this, Student's t is within 2% of the normal at our error rates
_WIDEST = 50.0  # a margin this wide says nothing, and its exponential is still a float


@lru_cache(maxsize=1024)
def _t_table(alpha: float) -> Floats:
    return np.concatenate([[np.inf], -special.stdtrit(np.arange(1, _MOST_DEGREES + 1), alpha / 2)])


def critical_t(degrees: ArrayLike, alpha: float) -> Floats:
    """For a two-sided test. Degrees of freedom are rounded down, which errs on the safe side."""
    whole = np.minimum(np.asarray(degrees) + 1e-6, _MOST_DEGREES).astype(np.intp)
    return np.asarray(_t_table(alpha)[whole])


@dataclass(frozen=True)
class Contrast:
    """One difference, or an array of them."""

    estimate: Floats
    error: Floats  # the standard error
    degrees: Floats  # of freedom
    rounds: Floats  # that it rests on, which tells the look at which it is judged
    rounding: Floats  # the most that printing can have moved it, which no rounds average away

    @classmethod
    def exact(cls, size: float) -> "Contrast":
        return cls(*map(np.asarray, (float(size), 0.0, math.inf, math.inf, 0.0)))

    @classmethod
    def of_parts(
        cls, estimate: Floats, variances: Floats, degrees: Floats, rounds: Floats, rounding: Floats
    ) -> "Contrast":
        """From independent parts along the last axis, by Satterthwaite's rule."""
        total = variances.sum(axis=-1)
        inverse = (variances**2 / np.maximum(degrees, 1e-9)).sum(axis=-1)
        return cls(estimate, np.sqrt(total), total**2 / np.maximum(inverse, TINY), rounds, rounding)

    def __getitem__(self, index: Any) -> "Contrast":
        return Contrast(*(figure[index] for figure in vars(self).values()))

    def __neg__(self) -> "Contrast":
        return replace(self, estimate=-self.estimate)

    def __add__(self, other: "Contrast") -> "Contrast":
        """Of two that were measured apart."""
        return Contrast.of_parts(
            self.estimate + other.estimate,
            np.stack([self.error, other.error], axis=-1) ** 2,
            np.stack([self.degrees, other.degrees], axis=-1),
            np.minimum(self.rounds, other.rounds),
            self.rounding + other.rounding,
        )

    def margin(self, alpha: float) -> Floats:
        """Half the width of the two-sided interval. Infinite where the noise is unknown."""
        noise = np.maximum(self.error, TINY) * critical_t(self.degrees, alpha)
        return np.asarray(noise + self.rounding)

    @property
    def size(self) -> float:
        return float(self.estimate)

    @property
    def ratio(self) -> float:
        return math.exp(self.estimate)

    def at_most(self, alpha: float) -> float:
        """The largest size that its interval allows."""
        return float(abs(self.size) + self.margin(alpha))

    def shows(self, alpha: float, least: float = 0.0) -> bool:
        """By itself, with no allowance for other tests: good for steering, never for a finding."""
        return abs(self.size) > max(float(self.margin(alpha)), least)

    def interval(self, alpha: float) -> tuple[float, float]:
        """Of the ratio."""
        margin = min(float(self.margin(alpha)), _WIDEST)
        return math.exp(self.size - margin), math.exp(self.size + margin)

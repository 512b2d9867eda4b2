"""What the samples say."""

from dataclasses import dataclass, field
from typing import Literal

ERROR_RATE = 0.005  # the chance of any false finding in a whole run
CONFIDENCE = 0.95  # that all of a run's intervals cover the truth
DEVIATIONS_A_MAD = 1.4826  # for normal noise

State = Literal["changed", "same", "unclear", "inert"]
Verdict = Literal["regression", "none", "unclear"]


@dataclass(frozen=True)
class Finding:
    benchmark: str
    metric: str
    ratio: float  # new cost over old
    interval: tuple[float, float]
    cause: dict[str, str]  # the smallest set of conditions under which the change holds
    old: dict[str, str | None]  # the earlier values of those that changed
    confounded: bool
    ends: tuple[str, str]  # the (old, new) cells that the ratio is between
    pairs: tuple[tuple[str, str], ...]  # all the pairs that show it
    pairs_agreeing: int
    ratios: tuple[float, float]  # the least and the most over those pairs
    separating: tuple[dict[str, str | None], ...] = ()  # cells that would undo the confounding
    share: float | None = None  # of the whole change, where there are independent causes
    moved_with: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    loaded: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)  # for `old`

    @property
    def kind(self) -> str:
        return "slower" if self.ratio > 1 else "faster"


@dataclass(frozen=True)
class Comparison:
    """One change of value, averaged over its matched pairs, for one benchmark."""

    benchmark: str
    metric: str
    old: dict[str, str | None]
    new: dict[str, str | None]
    state: State
    ratio: float
    pairs: int
    rounds: int
    ends: tuple[str, str]  # the cells of its first pair
    interval: tuple[float, float] | None  # 95%, taken by itself
    ruled_out: float | None = None  # any larger change, as a fraction
    why: str | None = None  # for unclear: noise, rounds or profiler
    rounds_needed: int | None = None
    hopeful: bool = True  # could the remaining rounds settle it?


@dataclass(frozen=True)
class OutputChange:
    benchmark: str
    old: dict[str, str | None]
    new: dict[str, str | None]
    error: float  # relative to the old output's size
    dtype: str


@dataclass(frozen=True)
class Analysis:
    verdict: Verdict
    findings: tuple[Finding, ...]
    comparisons: tuple[Comparison, ...]
    output_changes: tuple[OutputChange, ...] = ()
    set_aside: int = 0  # timings that were far slower than the rest of their cell's

    @property
    def compared_anything(self) -> bool:
        return any(comparison.state != "inert" for comparison in self.comparisons)


@dataclass(frozen=True)
class Advice:
    """What the next round should run. With nothing to run, `why` is the reason to stop."""

    benchmarks: frozenset[str]
    why: str = "settled"

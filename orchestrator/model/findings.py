"""What the samples say."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

State = Literal["changed", "same", "unclear", "inert"]
PairState = Literal["slower", "faster", "same", "unclear", "inert"]
Verdict = Literal["regression", "none", "unclear"]


@dataclass(frozen=True)
class Finding:
    benchmark: str
    metric: str
    ratio: float | None  # new cost over old. A failure or a changed output has none
    interval: tuple[float, float] | None
    cause: dict[str, str]  # the smallest set of conditions under which the change holds
    old: dict[str, str | None]  # the earlier values of those that changed
    confounded: bool
    ends: tuple[str, str]  # the (old, new) cells nearest the baseline that show it
    pairs: tuple[tuple[str, str], ...]  # all the pairs that it covers
    pairs_agreeing: int
    ratios: tuple[float, float] | None  # the least and the most over those pairs
    separating: tuple[dict[str, str | None], ...] = ()  # cells that would undo the confounding
    share: float | None = None  # of the whole change, where there are independent causes
    moved_with: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    loaded: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)  # for `old`
    on_gpu: bool = True  # so that CUDA's libraries may bear on it
    detail: str | None = None  # what changed or was raised, where there is no size

    @property
    def kind(self) -> str:
        return "faster" if self.ratio and self.ratio <= 1 else "slower"

    @property
    def size(self) -> float:
        """To sort by. What has no ratio comes first."""
        return abs(math.log(self.ratio)) if self.ratio else math.inf


class Pair(NamedTuple):
    """Two cells that differ in one axis, and what was decided of them."""

    old: str
    new: str
    state: PairState
    no_slower: bool
    ruled_out: float | None  # any larger change, as a fraction


@dataclass(frozen=True)
class Comparison:
    """One change of value for one benchmark. Its ratio and interval are the mean over its pairs."""

    benchmark: str
    metric: str
    old: dict[str, str | None]
    new: dict[str, str | None]
    pairs: tuple[Pair, ...]
    ratio: float
    interval: tuple[float, float] | None  # 95%, taken by itself
    rounds: int
    # Why a pair is unclear.
    why: Literal["noise", "rounds", "profiler", "doubt", "digits"] | None = None
    rounds_needed: int | None = None

    @property
    def ends(self) -> tuple[str, str]:
        return self.pairs[0].old, self.pairs[0].new

    @property
    def state(self) -> State:
        states = {pair.state for pair in self.pairs}
        if states & {"slower", "faster"}:
            return "changed"
        return "unclear" if "unclear" in states else "same" if "same" in states else "inert"

    @property
    def is_open(self) -> bool:
        """Whether some pair may be slower, without having been shown to be."""
        return any(not pair.no_slower and pair.state != "slower" for pair in self.pairs)

    @property
    def ruled_out(self) -> float | None:
        """In every pair that may still be slower, or was not found to have changed."""
        bounds = [
            pair.ruled_out
            for pair in self.pairs
            if pair.state != "slower" and not (pair.state == "faster" and pair.no_slower)
        ]
        return None if not bounds or None in bounds else max(filter(None, bounds))


@dataclass(frozen=True)
class NotCompared:
    """Something that was asked for and has no answer, so that there can be no all-clear."""

    benchmark: str
    metric: str
    reason: str
    cells: tuple[str, ...] = ()
    failed: bool = False


@dataclass(frozen=True)
class OutputChange:
    benchmark: str
    old: dict[str, str | None]
    new: dict[str, str | None]
    error: float  # relative to the old output's size
    dtype: str
    values: tuple[str | float | None, str | float | None] = None, None


@dataclass(frozen=True)
class OftenSlow:
    """A cell with so many slow processes, beside the rest of the run, that they were kept."""

    benchmark: str
    cell: str


class Tally(NamedTuple):
    """Over the pairs of one change of value: the processes that were far slower than their like."""

    benchmark: str
    cells: tuple[str, ...]
    processes: int  # a side
    slow_before: int
    slow_after: int


@dataclass(frozen=True)
class Analysis:
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    not_compared: tuple[NotCompared, ...] = ()
    rebounds: tuple[Finding, ...] = ()  # a speed-up that a later value of its axis loses again
    output_changes: tuple[OutputChange, ...] = ()
    # The cell, benchmark and round of timings that were far slower than the rest of their cell's.
    set_aside: frozenset[tuple[str, str, str]] = frozenset()
    often_slow: tuple[OftenSlow, ...] = ()
    same_on_the_gpu: tuple[str, ...] = ()  # unclear benchmarks whose kernels took the same time
    tallies: tuple[Tally, ...] = ()  # of a nightly
    # By cell and benchmark: the times, free of drift and outliers, that ratios are taken between.
    fitted_seconds: dict[tuple[str, str], float] = field(default_factory=dict)

    @property
    def compared_anything(self) -> bool:
        return any(comparison.state != "inert" for comparison in self.comparisons)


@dataclass(frozen=True)
class Advice:
    """What the next round should run. With nothing to run, `why` is the reason to stop."""

    benchmarks: frozenset[str]
    why: str = "settled"
    cells: dict[str, frozenset[str]] = field(default_factory=dict)  # by benchmark, if not all
    undisturbed: dict[str, float] = field(default_factory=dict)  # seconds by script, if it is such
    findings: tuple[Finding, ...] = ()  # that further rounds won't put in other words

    def wants(self, cell: str, benchmark: str) -> bool:
        return benchmark in self.benchmarks and cell in self.cells.get(benchmark, (cell,))

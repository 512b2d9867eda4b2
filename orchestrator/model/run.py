"""A run: what was asked, and what each process measured. These records are the stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean, median, quantiles

from .answer import Answer
from .benchmark import Task
from .cell import Cell, Status
from .fingerprint import Fingerprint
from .hosts import LOCAL
from .question import QUESTIONS, Question

STARTUP = "startup"  # the benchmark name of start-up findings, which belong to the process
SEARCHES = tuple(QUESTIONS)
MAX_ROUNDS = 15
# So that three samples lie beyond each percentile.
SAMPLES_NEEDED = {"p50": 6, "p95": 60, "p99": 300}
FIRST_LOOK = 4  # an adaptive run judges after this round and each later one


@dataclass(frozen=True)
class Options:
    rounds: int | None = None  # exact; None is adaptive
    max_rounds: int = MAX_ROUNDS
    budget: float | None = None
    threshold: float = 0.03
    check: tuple[str, ...] = ("time",)
    seed: int = 0
    pin: bool = True
    overlap: bool = True
    device: str = "cpu"
    spread: int = 1
    runtime: str | None = None  # of the cells that name none
    benchmark: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    against: str | None = None  # a ref. Only the `project` axis is compared then
    covers_whole_jobs: bool = False  # an all-clear needs undisturbed runs, and enough processes
    extensions: int = 0  # times that it was resumed with other rounds, after a look at its data


@dataclass(frozen=True)
class Header:
    id: str
    kind: str  # the command that made it
    created: str
    options: Options
    axes: dict[str, tuple[str, ...]]  # each axis's values, the baseline first
    cells: tuple[Cell, ...]
    tasks: tuple[Task, ...]
    source: str | None = None  # the matrix or the imported table
    machine: str | None = None  # the name of the one that the command ran on
    question: Question | None = None  # what a search was asked
    excluded: tuple[dict[str, tuple[str, ...]], ...] = ()  # the matrix's rules
    notes: tuple[str, ...] = ()  # on how an imported table was read


@dataclass(frozen=True)
class Output:
    dtype: str
    values: tuple[float | None, ...]
    exact: tuple[str, ...] = ()  # digests of its text and its whole numbers
    rounding: float = 0.0  # what the last digit of a printed value is worth
    is_cut: bool = False  # the script was ended early, so only the start compares
    names: tuple[str, ...] = ()  # of values that each have their own scale, such as a loss
    texts: tuple[str, ...] = ()  # the starts of its first replies, to show


@dataclass(frozen=True, slots=True)
class Result:
    """One benchmark in one process. Times are seconds, memory is bytes."""

    status: Status = "ok"
    reason: str | None = None
    digest: str = ""
    samples: tuple[float, ...] = ()
    calls: int | None = None
    first_call: float | None = None
    host: float | None = None
    device: float | None = None
    memory: int | None = None
    timed_seconds: float = 0.0
    output: Output | None = None
    settings: dict[str, str] = field(default_factory=dict)
    after: str = ""  # names what the process had run before
    profiled: bool = False
    method: int = 1  # see Task.method
    mean: float | None = None  # of a step in the long run
    typical: float | None = None  # of a built-in, with the drift that other cells shared taken out
    rounding: float = 0.0  # how far printing may have moved the time, as a fraction
    doubt: str | None = None  # why the time can't be trusted, to follow "it was"
    step: str | None = (
        None  # what marked a script's steps: optimizer, call, batch or module; or request
    )
    step_of: str | None = None  # the name of its class
    parts: tuple[int, ...] = ()  # which of its models or datasets were timed, if not just the first
    gpu_idle: float | None = None  # as a fraction of those steps
    warm_up: int = 0  # how many of the first printed samples seemed to be that, in this process
    warm_up_cost: float | None = None  # of those that its round leaves out: see counted_processes
    host_memory: int | None = None  # of a script on a GPU, whose `memory` is the GPU's
    fresh_heap: float | None = None  # the time before the allocator was settled
    variables: dict[str, str] = field(default_factory=dict)  # that the process set for itself
    first_token: float | None = None
    per_token: float | None = None  # after the first
    tokens: float | None = None  # in a reply
    throughput: float | None = None  # of a server: tokens a second, or else requests

    def percentile(self, name: str) -> float | None:
        """None where samples are too few, or are each the mean of several calls."""
        if (self.calls or 1) > 1 or len(self.samples) < SAMPLES_NEEDED[name]:
            return None
        return quantiles(self.samples, n=100, method="inclusive")[int(name[1:]) - 1]

    @property
    def seconds(self) -> float:
        return self.mean or self.typical or median(self.samples)

    def without_first(self, warm_up: int) -> "Result":
        if not (count := min(warm_up, len(self.samples) - 1)) > 0:
            return self
        cold, warm = self.samples[:count], self.samples[count:]
        return replace(self, samples=warm, mean=fmean(warm), warm_up=0, warm_up_cost=sum(cold))

    @property
    def part_noun(self) -> str:
        return "dataset" if self.step == "batch" else "model"

    @property
    def way(self) -> str:
        """How it was measured. Figures that were taken in different ways don't compare."""
        return f"{self.method} {self.step or ''}".strip()


@dataclass(frozen=True)
class WholeRun:
    """A script that ran undisturbed, and the seconds of each part of it."""

    whole_run: float
    watch: float = 0.0  # the seconds of steps that it was given
    steps: int = 0
    is_cut: bool = False  # it had not ended by itself
    set_up: float | None = None
    first_step: float | None = None
    all_steps: float | None = None  # after the first
    last_steps: float | None = None  # the last quarter
    in_model: float | None = None  # as against waiting for data or requests
    wind_down: float | None = None
    memory: int = 0  # bytes, on the host and the GPU together
    memory_growth: int | None = None


@dataclass(frozen=True)
class Process:
    """One cell in one round."""

    cell: str
    round: str
    axes: dict[str, str | None]
    results: dict[str, Result]
    status: Status = "ok"
    reason: str | None = None
    resolved: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    fingerprint: str | None = None
    log: str | None = None
    seconds: float = 0.0  # that it held the device for
    startup: dict[str, float] = field(default_factory=dict)
    spoiled: tuple[str, ...] = ()
    gpu_mhz: tuple[int, ...] = ()
    gpu_celsius: int | None = None
    group: int = 0  # of the cells that took turns together, where a round had several
    undisturbed: dict[str, WholeRun] = field(default_factory=dict)  # by benchmark


@dataclass(frozen=True)
class RoundEnd:
    round: str
    seconds: float
    discarded: bool = False  # spoiled, and repeated
    probe: str | None = None  # the measurement of a search that it is part of
    host: str = LOCAL
    is_undisturbed: bool = False


@dataclass(frozen=True)
class Stop:
    why: str  # rounds, settled, futile, limit, budget, empty or interrupted
    seconds: float


@dataclass(frozen=True)
class Run:
    header: Header
    processes: tuple[Process, ...] = ()
    rounds: tuple[RoundEnd, ...] = ()
    stops: tuple[Stop, ...] = ()  # one for each time that measuring ended
    fingerprints: Mapping[str, Fingerprint] = field(default_factory=dict)
    damage: tuple[str, ...] = ()  # what could not be read back
    answer: Answer | None = None  # of a search that ended

    def rounds_on(self, host: str) -> int:
        return sum(
            end.host == host and not (end.discarded or end.is_undisturbed) for end in self.rounds
        )

    @property
    def finished_rounds(self) -> int:
        return max(map(self.rounds_on, {end.host for end in self.rounds}), default=0)

    def counted_processes(self) -> list[Process]:
        """What is warm-up in one cell of a round is left out of all."""
        discarded = {end.round for end in self.rounds if end.discarded}
        counted = [p for p in self.processes if p.status == "ok" and p.round not in discarded]
        left_out: dict[tuple[str, str], int] = {}
        for process in counted:
            for name, result in process.results.items():
                if result.warm_up > left_out.get((process.round, name), 0):
                    left_out[process.round, name] = result.warm_up

        def warm(p: Process) -> Process:
            own = {n: r.without_first(left_out.get((p.round, n), 0)) for n, r in p.results.items()}
            return replace(p, results=own)

        return list(map(warm, counted)) if left_out else counted

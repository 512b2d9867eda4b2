"""What a worker hands back when it finishes: its figures, and what it saw in the steps."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

from .protocol import Failure, Figures, Fingerprint, WholeRunFigures, record

COMPILED = "torch.compile"  # in place of a function's name, for a call of what that made


@record
class Data(NamedTuple):
    """The kind of random numbers that can stand in for a tensor's own."""

    kind: str
    low: int = 0
    high: int = 0
    share: float = 0.0  # of a mask that is true


@record
class Tensor(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    device: str
    requires_grad: bool
    data: Data

    def is_laid_out_in(self, order: list[int]) -> bool:
        """Whether it has no gaps, with its dimensions in this order from the outermost."""
        expected = 1
        for dimension in reversed(order):
            if self.shape[dimension] > 1 and self.strides[dimension] != expected:
                return 0 in self.shape
            expected *= self.shape[dimension]
        return True

    @property
    def is_contiguous(self) -> bool:
        return self.is_laid_out_in(list(range(len(self.shape))))

    @property
    def is_channels_last(self) -> bool:
        return len(self.shape) == 4 and self.is_laid_out_in([0, 2, 3, 1])


@record
class RecordedCall(NamedTuple):
    id: str  # the same in any cell that makes the call with such arguments
    name: str
    arguments: tuple[str, ...]  # as Python, with {0}, {1} and so on for the tensors
    tensors: tuple[Tensor | tuple[Tensor, ...], ...]
    times: float  # in a step
    output: str | None = None  # the index, or "", of the result that a gradient comes through
    in_place: bool = False
    grad_enabled: bool = False
    autocast: str | None = None
    settings: Mapping[str, str] = {}  # that the program had changed
    where: str | None = None  # in the user's code
    within: str | None = None  # in that, or in a library that it called

    @property
    def all_tensors(self) -> list[Tensor]:
        return [
            t for each in self.tensors for t in (each if not isinstance(each, Tensor) else [each])
        ]

    @property
    def changes_its_input(self) -> bool:
        return self.in_place or (self.name.endswith("_") and not self.name.endswith("__"))


@record
class SampledFunction(NamedTuple):
    """A node of the call tree. Its caller comes before it."""

    file: str
    name: str  # or "import MODULE"
    line: int
    seconds: float  # in a step, without what it called
    total: float = 0.0
    caller: int = -1  # by its place
    called_at: str | None = None
    users_line: str | None = None  # the innermost, in it or in a caller
    is_loading: bool = False  # it ran for a DataLoader
    statement: int = 0  # a checksum, where it stands for one line of a function of the user's


@record
class Origin(NamedTuple):
    """An operator that went into a compiled kernel."""

    operator: str
    dtype: str
    where: str | None  # in the user's code
    within: str | None  # in that, or in a library that it called
    statement: str  # the same in any cell that has that line, wherever it has moved to


@record
class Site(NamedTuple):
    """In a step: a function's calls from one line, with their backward passes, or a kernel's."""

    name: str
    where: str | None
    times: float = 0.0
    host: float = 0.0  # seconds, without its waits for the GPU
    device: float = 0.0
    origins: tuple[Origin, ...] = ()  # of a kernel in compiled code
    code: str = ""  # that was generated for it


@record
class Value(NamedTuple):
    """A tensor, by a few sums of its elements. They are about as far apart as two tensors are."""

    shape: tuple[int, ...]
    dtype: str
    sums: tuple[float, ...] = ()
    not_finite: int = 0


@record
class LoggedCall(NamedTuple):
    """One call, or its backward pass. Its tensors are places in the log's `values`."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    where: str | None = None
    within: str | None = None
    described: int | None = None  # a place in the log's `described`, if it can be written down
    picks: tuple[str, ...] = ()  # the way to each output in what it returns, such as "[0]"
    is_random: bool = False
    region: int = 0  # the number of the call of compiled code that it is, or that it lies in
    forward: int | None = None  # of a backward pass: the place of its call


@record
class CallLog(NamedTuple):
    calls: tuple[LoggedCall, ...] = ()
    values: tuple[Value, ...] = ()
    described: tuple[RecordedCall, ...] = ()
    compile_options: tuple[str, ...] = ()  # for each region, as Python
    raised: LoggedCall | None = None  # the last that did
    is_cut: bool = False


@record
class Allocation(NamedTuple):
    """What one line held when the process's memory was at its peak."""

    name: str  # of the torch function, or else of the Python one
    where: str | None
    within: str | None
    statement: int
    device: str
    size: int
    keeps_growing: bool = False
    call: RecordedCall | None = None


@record
class Raised(NamedTuple):
    """The exception that ended a process."""

    name: str  # of the function that raised it
    where: str | None
    within: str | None
    packages: tuple[str, ...]  # that it names or passed through, the likeliest to be at fault first
    statement: str | None = None  # of the user's, if that only imports a library


@record
class Wait(NamedTuple):
    """A line at which the host waits for the GPU."""

    where: str
    statement: int  # the same in any cell that has this line, wherever it has moved to
    times: float  # in a step


@record
class Rank(NamedTuple):
    """One process of several. Times are seconds a step."""

    number: int
    step: float
    in_collectives: float  # which is their own time, and the wait for the last rank to join
    by_name: Mapping[str, Sequence[float]]  # seconds and calls


@record
class Profile(NamedTuple):
    torch_calls: tuple[RecordedCall, ...] | None = None  # None where none could be recorded
    functions: tuple[SampledFunction, ...] = ()
    kernels: Mapping[str, Sequence[float]] = {}  # seconds and calls a step
    operators: Mapping[str, Sequence[float]] = {}
    sites: tuple[Site, ...] = ()
    waits: tuple[Wait, ...] = ()
    parts: Mapping[str, float] = {}  # of a server's request: its seconds in prefill and in decode
    ranks: tuple[Rank, ...] = ()  # of a job that has several. The rest is of the one that lags
    graphs: int = 0  # that torch.compile had made
    recompiled: float = 0.0  # graphs a step, after the warm-up
    compile_phases: Mapping[str, float] = {}  # seconds
    inductor_options: Mapping[str, Any] = {}
    new_shapes: float = 0.0  # the share of steps that had any
    trace: str = ""  # for Perfetto: gzipped, in base64
    switched: tuple[tuple[float, ...], ...] = ()  # of each pass: a step as it is, then with each
    log: CallLog | None = None
    allocations: tuple[Allocation, ...] = ()
    raised: Raised | None = None
    graph_breaks: Mapping[str, int] = {}
    step_seconds: float = 0.0  # one rough timing
    is_whole: bool = False  # the whole script stands for a step
    is_complete: bool = False  # the script lasted until its steps had been seen in every way
    settings: Mapping[str, str] = {}  # as the benchmark left them
    variables_read: tuple[str, ...] = ()  # by Python code
    unset_switches: Mapping[str, str] = {}  # variables that it read in vain, and the file that did
    imported: tuple[str, ...] = ()  # packages
    required: tuple[str, ...] = ()  # those, and all that they depend on
    unpublished: tuple[str, ...] = ()  # packages that were installed from a file or a folder

    @property
    def works(self) -> Mapping[str, Sequence[float]]:
        """Its kernels, or on a CPU its operators."""
        return self.kernels or self.operators


@record
class Outcome(NamedTuple):
    fingerprint: Fingerprint
    results: Mapping[str, Figures | Failure] = {}  # by benchmark
    failure: Failure | None = None  # of the cell itself, as where torch doesn't import
    undisturbed: Mapping[str, WholeRunFigures] = {}  # by task
    profiles: Mapping[str, Profile] = {}
    startup: Mapping[str, float] = {}
    discarded: tuple[str, ...] = ()  # paths whose changes were thrown away
    denied: tuple[str, ...] = ()  # paths that a process was not allowed to change
    opened: tuple[str, ...] | None = None  # the user's files that it read, if they were watched
    log: str = ""  # which the orchestrator adds

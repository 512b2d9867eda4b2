"""What a worker hands back when it finishes: its figures, and what it saw in the steps."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence

from .protocol import Failure, Figures, Fingerprint, WholeRunFigures, record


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
    file: str
    name: str
    line: int
    seconds: float  # in a step, without what it called
    is_loading: bool  # it ran for a DataLoader


@record
class Site(NamedTuple):
    """The calls of one torch function from one line, with their backward passes, in a step."""

    name: str
    where: str | None
    times: float
    host: float  # seconds, without its waits for the GPU
    device: float


@record
class Wait(NamedTuple):
    """A line at which the host waits for the GPU."""

    where: str
    statement: int  # the same in any cell that has this line, wherever it has moved to
    times: float  # in a step


@record
class Profile(NamedTuple):
    torch_calls: tuple[RecordedCall, ...] | None = None  # None where none could be recorded
    functions: tuple[SampledFunction, ...] = ()
    kernels: Mapping[str, Sequence[float]] = {}  # seconds and calls a step
    operators: Mapping[str, Sequence[float]] = {}
    sites: tuple[Site, ...] = ()
    waits: tuple[Wait, ...] = ()
    graphs: int = 0  # that torch.compile had made
    recompiled: float = 0.0  # graphs a step, after the warm-up
    graph_breaks: Mapping[str, int] = {}
    step_seconds: float = 0.0  # one rough timing
    is_whole: bool = False  # the whole script stands for a step
    is_complete: bool = False  # the script lasted until its steps had been seen in every way
    settings: Mapping[str, str] = {}  # as the benchmark left them
    variables_read: tuple[str, ...] = ()  # by Python code
    imported: tuple[str, ...] = ()  # packages
    required: tuple[str, ...] = ()  # those, and all that they depend on
    unpublished: tuple[str, ...] = ()  # packages that were installed from a file or a folder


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

"""What a worker saw in the steps of one cell. worker/inspecting/ writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

Works = dict[str, tuple[float, float]]  # by kernel or operator: seconds and calls a step


@dataclass(frozen=True)
class Data:
    """The kind of random numbers that can stand in for a tensor's own."""

    kind: str
    low: int = 0
    high: int = 0
    share: float = 0.0  # of a mask that is true


@dataclass(frozen=True)
class Tensor:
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


@dataclass(frozen=True)
class RecordedCall:
    id: str  # the same in any cell that makes the call with such arguments
    name: str
    arguments: tuple[str, ...]  # as Python, with {0}, {1} and so on for the tensors
    tensors: tuple[Tensor | tuple[Tensor, ...], ...]
    count: float  # in a step
    output: str | None = None  # the index, or "", of the result that a gradient comes through
    in_place: bool = False
    grad_enabled: bool = False
    autocast: str | None = None
    settings: dict[str, str] = field(default_factory=dict)  # that the program had changed
    where: str | None = None  # in the user's code
    within: str | None = None  # in that, or in a library that it called

    @property
    def all_tensors(self) -> list[Tensor]:
        return [t for each in self.tensors for t in (each if isinstance(each, tuple) else [each])]

    @property
    def changes_its_input(self) -> bool:
        return self.in_place or (self.name.endswith("_") and not self.name.endswith("__"))


@dataclass(frozen=True)
class SampledFunction:
    file: str
    name: str
    line: int
    seconds: float  # in a step, without what it called
    is_loading: bool  # it ran for a DataLoader


@dataclass(frozen=True)
class Wait:
    """A line at which the host waits for the GPU."""

    where: str
    statement: int  # the same in any cell that has this line, wherever it has moved to
    count: float  # in a step


@dataclass(frozen=True)
class Profile:
    torch_calls: tuple[RecordedCall, ...] | None = None  # None where none could be recorded
    functions: tuple[SampledFunction, ...] = ()
    kernels: Works = field(default_factory=dict)
    operators: Works = field(default_factory=dict)
    waits: tuple[Wait, ...] = ()
    graphs: int = 0  # that torch.compile had made
    recompiled: float = 0.0  # graphs a step, after the warm-up
    graph_breaks: dict[str, int] = field(default_factory=dict)
    step_seconds: float = 0.0  # one rough timing
    is_whole: bool = False  # the whole script stands for a step
    imported: tuple[str, ...] = ()  # packages
    required: tuple[str, ...] = ()  # those, and all that they depend on
    unpublished: tuple[str, ...] = ()  # packages that were installed from a file or a folder


_PROFILE = TypeAdapter(Profile)


def profile_from(result: Mapping[str, Any]) -> Profile | None:
    return _PROFILE.validate_python(result) if "functions" in result else None

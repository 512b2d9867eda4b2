"""What benchmarks run on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    index: int  # as nvidia-smi numbers it
    uuid: str
    name: str
    capability: tuple[int, int]
    driver: str


@dataclass(frozen=True)
class Device:
    """The CPU, or the GPUs that one process gets. The first of them is its `cuda:0`."""

    gpus: tuple[Gpu, ...] = ()

    @property
    def kind(self) -> str:
        return "cuda" if self.gpus else "cpu"

    @property
    def name(self) -> str:
        return self.gpus[0].uuid if self.gpus else "cpu"

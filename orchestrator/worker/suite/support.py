"""What the suite's files share."""

from __future__ import annotations

from typing import Any, Callable, TypeVar
from unittest import SkipTest

import torch

Step = Callable[[], object]
T = TypeVar("T")


def sized(device: str, gpu: T, cpu: T) -> T:
    return gpu if device == "cuda" else cpu


def require(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise SkipTest(f"torch {torch.__version__} has no {name}")
    return getattr(owner, name)


def require_gpu(device: str, why: str) -> None:
    if device != "cuda":
        raise SkipTest(f"needs a GPU: {why}")


def bfloat16(device: str) -> Any:
    if device == "cuda" and torch.cuda.get_device_capability()[0] < 8:
        raise SkipTest("this GPU has no bfloat16")
    return torch.bfloat16


def inference(model: Any, *inputs: Any) -> Step:
    model.eval()

    def step() -> object:
        with torch.no_grad():
            return model(*inputs)

    return step


def matmul(device: str, rows: int, inner: int, columns: int, dtype: Any = None) -> Step:
    left = torch.randn(rows, inner, device=device).to(dtype or torch.float32)
    right = torch.randn(inner, columns, device=device).to(dtype or torch.float32)
    return lambda: left @ right


def forward_and_backward(model: Any, batch: Any) -> Step:
    def step() -> object:
        model.zero_grad(set_to_none=True)  # spelled out, since the default changed in 2.0
        result = model(batch)
        output = result[0] if isinstance(result, tuple) else result
        output.sum().backward()
        return output

    return step

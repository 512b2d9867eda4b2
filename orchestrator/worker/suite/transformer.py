"""A language model's prefill, decode with a cache, varying lengths, and compiled training."""

from __future__ import annotations

from typing import Any
from unittest import SkipTest

import torch
import torch.nn.functional as F
from torch import nn

from .support import Step, bfloat16, require, sized
from .workloads import _require_compiler

_HEAD = 64


class _Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = require(F, "scaled_dot_product_attention")
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.inward, self.outward = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Any, cache: Any = None) -> Any:
        """With a cache, `x` is one token, whose key and value go at its end."""
        batch, length, width = x.shape
        parts = self.inward(self.first(x)).view(batch, length, 3, width // _HEAD, _HEAD)
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        if cache is not None:
            cache[0, :, :, -1:], cache[1, :, :, -1:] = key, value
            key, value = cache
        mixed = self.attend(query, key, value, is_causal=cache is None)
        x = x + self.outward(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.down(F.gelu(self.up(self.second(x))))


def _blocks_and_tokens(device: str, batch: int, length: int) -> tuple[Any, Any]:
    layers, width = sized(device, (8, 2048), (2, 128))
    dtype = bfloat16(device) if device == "cuda" else torch.float32
    blocks = nn.Sequential(*(_Block(width) for _ in range(layers))).to(device, dtype)
    return blocks, torch.randn(batch, length, width, device=device).to(dtype)


def bench_prefill(device: str) -> Step:
    blocks, tokens = _blocks_and_tokens(device, *sized(device, (4, 2048), (1, 128)))
    return torch.no_grad()(lambda: blocks(tokens))  # type: ignore[no-any-return]


def bench_decode(device: str) -> Step:
    """One token, after a long prompt."""
    batch, length = sized(device, (8, 2048), (2, 256))
    blocks, token = _blocks_and_tokens(device, batch, 1)
    shape = len(blocks), 2, batch, token.shape[-1] // _HEAD, length, _HEAD
    caches = torch.randn(shape, device=device, dtype=token.dtype)

    def step() -> object:
        x = token
        with torch.no_grad():
            for block, cache in zip(blocks, caches):
                x = block(x, cache)
        return x

    return step


def bench_attention_varying_lengths(device: str) -> Step:
    """A plan for each shape shows in the first call, and too small a cache in every one."""
    attend = require(F, "scaled_dot_product_attention")
    heads, longest, count = sized(device, (16, 1024, 96), (2, 96, 12))
    dtype = bfloat16(device) if device == "cuda" else torch.float32
    whole = torch.randn(3, 2, heads, longest, _HEAD, device=device).to(dtype)
    inputs = [whole[..., : longest - 7 * n, :].contiguous() for n in range(count)]
    return lambda: [attend(*each, is_causal=True) for each in inputs][-1]


def bench_compiled_train_step(device: str) -> Step:
    compile_model = require(torch, "compile")
    _require_compiler(device)
    blocks, tokens = _blocks_and_tokens(device, *sized(device, (8, 1024), (2, 32)))
    model = blocks[: sized(device, 4, 1)]
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    try:
        compiled = compile_model(model)
    except RuntimeError as error:  # a Python that this release's compiler doesn't know
        raise SkipTest(str(error)) from None

    def step() -> object:
        optimizer.zero_grad(set_to_none=True)
        loss = compiled(tokens).float().square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step

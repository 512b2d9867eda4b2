"""The rest of `builtin:full`, apart from the operator sweep."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any
from unittest import SkipTest

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from .support import Step, bfloat16, inference, matmul, require, require_gpu, sized


def bench_matmul_fp16(device: str) -> Step:
    side = sized(device, 4096, 128)
    return matmul(device, side, side, side, torch.float16)


def bench_matmul_one_row(device: str) -> Step:
    side = sized(device, 8192, 1024)
    return matmul(device, 1, side, side)


def bench_matmul_one_row_fp16(device: str) -> Step:
    side = sized(device, 8192, 512)
    return matmul(device, 1, side, side, torch.float16)


def bench_matmul_one_row_bf16(device: str) -> Step:
    side = sized(device, 8192, 512)
    return matmul(device, 1, side, side, bfloat16(device))


def bench_matmul_batch_of_one(device: str) -> Step:
    side = sized(device, 2048, 256)
    left, right = torch.randn(2, 1, side, side, device=device)
    return lambda: torch.bmm(left, right)


def bench_conv_depthwise(device: str) -> Step:
    batch, side = sized(device, (64, 56), (2, 28))
    layer = nn.Conv2d(256, 256, 3, padding=1, groups=256).to(device)
    return inference(layer, torch.randn(batch, 256, side, side, device=device))


def bench_conv3d_fp16(device: str) -> Step:
    require_gpu(device, "half-precision 3D convolution is a cuDNN path")
    layer = nn.Conv3d(32, 64, 3, padding=1).to(device).half()
    return inference(layer, torch.randn(4, 32, 32, 64, 64, device=device).half())


def bench_conv_many_shapes(device: str) -> Step:
    """Each shape plans and caches anew, which shows in the first call and in peak memory."""
    batch, shapes = sized(device, (8, 16), (1, 8))
    layer = nn.Conv2d(32, 32, 3, padding=1).to(device)
    images = [torch.randn(batch, 32, 24 + 3 * i, 24 + i, device=device) for i in range(shapes)]

    def step() -> object:
        with torch.no_grad():
            return [layer(image) for image in images]

    return step


def bench_train_step(device: str) -> Step:
    batch, length, width = sized(device, (32, 256, 512), (4, 32, 64))
    model = nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0.1).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    tokens, targets = torch.randn(2, length, batch, width, device=device)

    def step() -> object:
        optimizer.zero_grad(set_to_none=True)
        loss = F.mse_loss(model(tokens), targets)
        loss.backward()
        optimizer.step()
        return loss

    return step


def bench_cold_start(device: str) -> Step:
    """A new interpreter, up to its first result."""
    program = f"import torch; x = torch.ones(8, 8, device={device!r}); (x @ x).sum().item()"
    return lambda: subprocess.run([sys.executable, "-c", program], check=True)


def bench_threads(device: str) -> Step:
    """Parallel regions on the CPU, large and small, whatever the device."""
    if len(os.sched_getaffinity(0)) < 2:
        raise SkipTest("needs two cores")
    large, small = torch.randn(384, 384), torch.randn(65536)
    return lambda: [large @ large, *(small.exp() for _ in range(20))]


def bench_dataloader(device: str) -> Step:
    """One epoch from two worker processes."""
    rows = TensorDataset(torch.randn(sized(device, 2048, 256), 3, 32, 32))
    loader = DataLoader(rows, batch_size=64, num_workers=2, persistent_workers=True)
    return lambda: [batch.to(device) for (batch,) in loader]


def _checkpoint(device: str) -> dict[str, Any]:
    side = sized(device, 256, 128)
    return {f"layer{i}": torch.randn(side, side, device=device) for i in range(32)}


def bench_save(device: str) -> Step:
    state = _checkpoint(device)
    return lambda: torch.save(state, io.BytesIO())


def bench_load(device: str) -> Step:
    saved = io.BytesIO()
    torch.save(_checkpoint(device), saved)
    return lambda: torch.load(io.BytesIO(saved.getvalue()))


def _require_compiler(device: str) -> None:
    names = sized(device, ("cc", "gcc", "clang"), ("g++",))
    chosen = os.environ.get(sized(device, "CC", "CXX"), "")
    compiler = next(filter(shutil.which, [*chosen.split()[-1:], *names]), None)
    probe = ["-x", "c", "-shared", "-o", os.devnull, os.devnull]
    if not compiler or subprocess.run([compiler, *probe], capture_output=True).returncode:
        raise SkipTest("torch.compile needs a working C compiler, and this environment has none")
    if not Path(sysconfig.get_paths()["include"], "Python.h").exists():
        raise SkipTest("torch.compile needs Python's headers, and this environment has none")


def bench_compile(device: str) -> Step:
    """The first call is the time to compile."""
    compile_function = require(torch, "compile")
    _require_compiler(device)
    x, bias = torch.randn(2, *sized(device, (4096, 4096), (256, 512)), device=device)
    try:
        fused = compile_function(lambda a, b: F.gelu(a + b).mul(a).sum(dim=1))
    except RuntimeError as error:  # a Python that this release's compiler doesn't know
        raise SkipTest(str(error)) from None
    return lambda: fused(x, bias)

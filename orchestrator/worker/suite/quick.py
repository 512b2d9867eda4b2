"""`builtin:quick`: workloads whose slowdowns people have reported, and a few staples."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from .support import Step, bfloat16, forward_and_backward, inference, matmul, require, sized


def bench_matmul(device: str) -> Step:
    side = sized(device, 4096, 256)
    return matmul(device, side, side, side)


def bench_matmul_bf16(device: str) -> Step:
    side = sized(device, 4096, 128)
    return matmul(device, side, side, side, bfloat16(device))


def bench_linear(device: str) -> Step:
    """Forward and backward; follows the TF32 default."""
    batch, features = sized(device, (2048, 8192), (64, 1024))
    layer = nn.Linear(512, features).to(device)
    return forward_and_backward(layer, torch.randn(batch, 512, device=device))


def bench_conv3x3(device: str) -> Step:
    batch, side = sized(device, (128, 112), (1, 28))
    layer = nn.Conv2d(128, 256, 3, padding=1, bias=False).to(device)
    return inference(layer, torch.randn(batch, 128, side, side, device=device))


def bench_large_filter(device: str) -> Step:
    """One channel under a huge filter, where cuDNN's heuristics can choose badly."""
    side, width = sized(device, (1000, 151), (64, 31))
    image = torch.randn(1, 1, side, side, device=device)
    weights = torch.randn(1, 1, width, width, device=device)
    return lambda: F.conv2d(image, weights, padding=width // 2)


def bench_mnist_convnet(device: str) -> Step:
    """So small that a GPU waits for the host."""
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(9216, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
        nn.LogSoftmax(dim=1),
    )
    return inference(model.to(device), torch.randn(sized(device, 64, 8), 1, 28, 28, device=device))


def bench_feature_extractor(device: str) -> Step:
    """Convolutions, then attention over the feature map, at inference."""
    batch, side = sized(device, (32, 224), (1, 64))
    stages = [
        layer
        for before, after in ((3, 32), (32, 64), (64, 128), (128, 256))
        for layer in (nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())
    ]
    features = nn.Sequential(*stages).to(device).eval()
    attention = nn.MultiheadAttention(256, 8).to(device).eval()
    images = torch.randn(batch, 3, side, side, device=device)

    def step() -> object:
        with torch.no_grad():
            tokens = features(images).flatten(2).permute(2, 0, 1)
            return attention(tokens, tokens, tokens)[0]

    return step


def bench_attention(device: str) -> Step:
    attend = require(F, "scaled_dot_product_attention")
    shape = sized(device, (8, 16, 2048, 64), (1, 4, 256, 64))
    dtype = sized(device, bfloat16(device), torch.float32)
    query, key, value = (torch.randn(shape, device=device, dtype=dtype) for _ in range(3))
    return lambda: attend(query, key, value, is_causal=True)


def bench_dropout(device: str) -> Step:
    x = torch.randn(sized(device, (8192, 4096), (512, 1024)), device=device)
    return lambda: F.dropout(x, 0.3, training=True)


def bench_softmax(device: str) -> Step:
    x = torch.randn(sized(device, (8192, 4096), (512, 1024)), device=device)
    return lambda: F.softmax(x, dim=1)


def bench_lstm(device: str) -> Step:
    length, batch, width = sized(device, (128, 64, 512), (16, 8, 128))
    model = nn.LSTM(width, width, num_layers=2).to(device)
    return forward_and_backward(model, torch.randn(length, batch, width, device=device))


def bench_tiny_ops(device: str) -> Step:
    """Nothing but dispatch and launch overhead."""
    start = torch.randn(16, device=device)

    def step() -> object:
        x = start
        for _ in range(10):
            x = (x * 0.5 + start).relu()
        return x

    return step

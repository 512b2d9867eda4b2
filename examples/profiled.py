"""How not to time a model: the clock runs inside the profiler."""

import time

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
attention = torch.nn.MultiheadAttention(256, 8).to(device).eval()
tokens = torch.randn(196, 4, 256, device=device)

with torch.no_grad(), torch.autograd.profiler.profile():
    for _ in range(10):
        start = time.perf_counter()
        attention(tokens, tokens, tokens)[0].sum().item()
        print(f"batch took {(time.perf_counter() - start) * 1e3:.3f} ms")

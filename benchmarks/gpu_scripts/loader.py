"""Attention, fed by 8 DataLoader workers that each take a while over a batch."""

import time

import torch
from torch.nn import functional as F

device, length = ("cuda", 2048) if torch.cuda.is_available() else ("cpu", 8)
synchronize = torch.cuda.synchronize if device == "cuda" else int


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 500

    def __getitem__(self, number):
        return sum(range(1_000_000))


query = torch.randn(8, 16, length, 64, device=device, dtype=torch.bfloat16)
for step, _ in enumerate(torch.utils.data.DataLoader(Batches(), num_workers=8)):
    if step == 100:
        synchronize()
        began = time.perf_counter()
    for _ in range(25):
        F.scaled_dot_product_attention(query, query, query, is_causal=True)
synchronize()
print(f"a step took {(time.perf_counter() - began) / 400 * 1e3:.3f} ms")

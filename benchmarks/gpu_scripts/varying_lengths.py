"""Padded batches whose length varies. A newer cuDNN takes over attention, and plans each shape."""

import random

import torch
from torch import nn
from torch.nn import functional as F

D, H, rng = 1024, 8, random.Random(0)
layers = nn.ModuleList(
    nn.ModuleList([nn.Linear(D, 3 * D), nn.Linear(D, 4 * D), nn.Linear(4 * D, D)])
    for _ in range(12)
)
optimizer = torch.optim.AdamW(layers.cuda().bfloat16().parameters(), fused=True)
while True:
    length = rng.randint(200, 1400)
    x = torch.randn(16, length, D, device="cuda", dtype=torch.bfloat16)
    mask = (torch.arange(length, device="cuda") < length - 7).expand(16, 1, length, length)
    for qkv, up, down in layers:
        q, k, v = qkv(F.layer_norm(x, [D])).view(16, length, 3, H, D // H).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, mask)
        x = x + down(F.gelu(up(attended.transpose(1, 2).flatten(2))))
    x.float().square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

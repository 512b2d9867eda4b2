"""Attention, which follows cuDNN, and a float32 layer, which follows TF32."""

import importlib

import torch
from torch.nn import functional as F

for number in range(8):
    importlib.import_module(f"decoy{number}")

device, length = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 8)
query = torch.randn(4, 16, length, 64, device=device, dtype=torch.bfloat16, requires_grad=True)
layer, x = torch.nn.Linear(2048, 2048).to(device), torch.randn(length, 2048, device=device)
optimizer = torch.optim.SGD(layer.parameters(), 1e-3)

while True:
    attended = F.scaled_dot_product_attention(query, query, query, is_causal=True)
    (attended.mean() + layer(x).mean()).backward()
    optimizer.step()

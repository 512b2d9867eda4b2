"""With CHECKS=1, it checks each layer's output, and so waits for the GPU three times a layer."""

import os

import torch

device, batch, width = ("cuda", 512, 1024) if torch.cuda.is_available() else ("cpu", 8, 8)
layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(24)).to(device)
optimizer = torch.optim.SGD(layers.parameters(), 1e-3)
x, checks = torch.randn(batch, width, device=device), os.environ["CHECKS"] == "1"

while True:
    hidden = x
    for layer in layers:
        hidden = layer(hidden).relu()
        if checks and (hidden.isnan().any() or hidden.isinf().any() or hidden.max() > 1e9):
            raise ValueError("the activations have blown up")
    loss = hidden.mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()

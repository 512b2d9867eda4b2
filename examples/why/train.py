"""On a CPU, this trains more slowly since torch 2.7.0. In this folder:

matrix why torch=2.5.1 torch=2.8.0 -- python train.py
"""

import torch
from model import transformer
from torch.nn import functional as F

torch.manual_seed(0)
tokens = torch.randint(64, (8, 129))
model = transformer(vocabulary=64)
optimizer = torch.optim.SGD(model.parameters(), 0.01)

for step in range(2000):
    loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4f}")

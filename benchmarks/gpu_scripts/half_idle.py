"""A loop that sleeps for as long as its kernel ran."""

import time

import torch

device, side = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 256)
x = torch.randn(side, side, device=device)
optimizer = torch.optim.SGD([torch.ones(1)], 0.1)

while True:
    began = time.perf_counter()
    (x @ x)[0, 0].item()
    time.sleep(time.perf_counter() - began)
    optimizer.step()

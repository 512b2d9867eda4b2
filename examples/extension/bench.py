import saxpy
import torch


def bench_saxpy(device):
    x, y = torch.randn(2, 1 << 24, device=device)

    def step():
        saxpy.run(x.data_ptr(), y.data_ptr(), x.numel())
        return y

    return step

"""A broad, cheap sweep. Most regressions between adjacent releases are in single operators."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch.nn import functional as F

from .support import Step, require, sized

Benchmark = Callable[[str], Step]


def _matrix(device: str) -> Any:
    return torch.randn(sized(device, (4096, 4096), (256, 1024)), device=device)


def _on(make: Callable[[str], Any], operator: Callable[[Any], object]) -> Benchmark:
    def benchmark(device: str) -> Step:
        x = make(device)
        return lambda: operator(x)

    return benchmark


def _normal(operator: Callable[[Any], object]) -> Benchmark:
    return _on(_matrix, operator)


def _unit(operator: Callable[[Any], object]) -> Benchmark:
    """On inputs strictly between 0 and 1."""
    return _on(lambda device: _matrix(device).sigmoid(), operator)


def _images(operator: Callable[[Any], object]) -> Benchmark:
    def make(device: str) -> Any:
        return torch.randn(sized(device, (64, 64, 64, 64), (4, 16, 64, 64)), device=device)

    return _on(make, operator)


def _indexed(operator: Callable[[Any, Any], object]) -> Benchmark:
    """With an index of the input's shape whose entries are rows of the input."""

    def benchmark(device: str) -> Step:
        x = _matrix(device)
        index = torch.randint(x.shape[0], x.shape, device=device)
        return lambda: operator(x, index)

    return benchmark


def _scatter_reduce(reduction: str) -> Benchmark:
    def benchmark(device: str) -> Step:
        # scatter_reduce took its present arguments in 1.12, the release that added this.
        require(torch.Tensor, "scatter_reduce_")
        return _indexed(lambda x, index: x.scatter_reduce(0, index, x, reduction))(device)

    return benchmark


# Random numbers
bench_op_rand = _normal(torch.rand_like)
bench_op_randn = _normal(torch.randn_like)
bench_op_randint = _normal(lambda x: torch.randint(1000, x.shape, device=x.device))
bench_op_randperm = _normal(lambda x: torch.randperm(x.numel() // 16, device=x.device))
bench_op_bernoulli = _normal(lambda x: x.bernoulli_(0.3))
bench_op_exponential = _normal(lambda x: x.exponential_())
bench_op_multinomial = _unit(lambda x: torch.multinomial(x, 16, replacement=True))

# Transcendental functions
bench_op_exp = _normal(torch.exp)
bench_op_expm1 = _normal(torch.expm1)
bench_op_log = _unit(torch.log)
bench_op_log1p = _unit(torch.log1p)
bench_op_sin = _normal(torch.sin)
bench_op_cos = _normal(torch.cos)
bench_op_tan = _normal(torch.tan)
bench_op_asin = _unit(torch.asin)
bench_op_atan2 = _normal(lambda x: torch.atan2(x, x[0]))
bench_op_sinh = _normal(torch.sinh)
bench_op_erf = _normal(torch.erf)
bench_op_erfinv = _unit(torch.erfinv)
bench_op_lgamma = _unit(torch.lgamma)
bench_op_pow = _unit(lambda x: x.pow(1.7))
bench_op_sqrt = _unit(torch.sqrt)
bench_op_rsqrt = _unit(torch.rsqrt)

# Activations and normalization
bench_op_relu = _normal(F.relu)
bench_op_leaky_relu = _normal(F.leaky_relu)
bench_op_gelu = _normal(F.gelu)
bench_op_silu = _normal(F.silu)
bench_op_mish = _normal(F.mish)
bench_op_elu = _normal(F.elu)
bench_op_softplus = _normal(F.softplus)
bench_op_hardswish = _normal(F.hardswish)
bench_op_sigmoid = _normal(torch.sigmoid)
bench_op_tanh = _normal(torch.tanh)
bench_op_log_softmax = _normal(lambda x: F.log_softmax(x, dim=1))
bench_op_layer_norm = _normal(lambda x: F.layer_norm(x, x.shape[1:]))
bench_op_group_norm = _images(lambda x: F.group_norm(x, 4))
bench_op_batch_norm = _images(lambda x: F.batch_norm(x, None, None, training=True))

# Reductions
bench_op_sum = _normal(torch.sum)
bench_op_sum_columns = _normal(lambda x: x.sum(dim=0))
bench_op_mean = _normal(lambda x: x.mean(dim=1))
bench_op_var = _normal(lambda x: x.var(dim=1))
bench_op_norm = _normal(lambda x: torch.linalg.norm(x, dim=1))
bench_op_amax = _normal(lambda x: x.amax(dim=1))
bench_op_argmax = _normal(lambda x: x.argmax(dim=1))
bench_op_logsumexp = _normal(lambda x: x.logsumexp(dim=1))
bench_op_cumsum = _normal(lambda x: x.cumsum(dim=1))
bench_op_any = _on(lambda device: _matrix(device) > 3, lambda x: x.any(dim=1))

# Indexing and scatter reductions
bench_op_index = _indexed(lambda x, index: x[index[:, 0]])
bench_op_index_select = _indexed(lambda x, index: x.index_select(0, index[:, 0]))
bench_op_index_add = _indexed(lambda x, index: x.index_add(0, index[:, 0], x))
bench_op_index_put = _indexed(lambda x, index: x.index_put((index[:, 0],), x, accumulate=True))
bench_op_embedding = _indexed(lambda x, index: F.embedding(index[:, 0], x))
bench_op_gather = _indexed(lambda x, index: x.gather(0, index))
bench_op_scatter_add = _indexed(lambda x, index: x.scatter_add(0, index, x))
bench_op_scatter_amax = _scatter_reduce("amax")
bench_op_scatter_mean = _scatter_reduce("mean")
bench_op_masked_fill = _normal(lambda x: x.masked_fill(x > 0, 0))
bench_op_masked_select = _normal(lambda x: x.masked_select(x > 0))
bench_op_where = _normal(lambda x: torch.where(x > 0, x, x[0]))
bench_op_nonzero = _normal(lambda x: (x > 1).nonzero())

# Sorting
bench_op_sort = _normal(lambda x: x.sort(dim=1))
bench_op_topk = _normal(lambda x: x.topk(16, dim=1))
bench_op_median = _normal(lambda x: x.median(dim=1))
bench_op_unique = _indexed(lambda _, index: index.unique())
bench_op_searchsorted = _normal(lambda x: torch.searchsorted(x[0].sort().values, x))

# Arithmetic, copies and images
bench_op_add = _normal(lambda x: x + x[0])
bench_op_div = _unit(lambda x: x / x[0])
bench_op_clamp = _normal(lambda x: x.clamp(-1, 1))
bench_op_cat = _normal(lambda x: torch.cat([x, x], dim=1))
bench_op_transpose_copy = _normal(lambda x: x.t().contiguous())
bench_op_to_half = _normal(lambda x: x.half())
bench_op_max_pool = _images(lambda x: F.max_pool2d(x, 2))
bench_op_avg_pool = _images(lambda x: F.avg_pool2d(x, 2))
bench_op_pad = _images(lambda x: F.pad(x, (1, 1, 1, 1), mode="reflect"))
bench_op_interpolate = _images(
    lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=False)
)

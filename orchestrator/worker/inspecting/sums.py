"""A tensor in a few numbers, from which its distance to another can be told."""

from __future__ import annotations

from typing import Any

from ..results import Value

_SUMS = 11  # a prime, so that they follow no row or column
_ROWS_AT_ONCE = 1 << 19


def _signs(torch: Any, first: int, count: int, device: Any) -> Any:
    """As good as random, and the same in every release."""
    rows = torch.arange(first, first + count, device=device)
    return (rows * rows % 65521 * 48271 + rows * 7919) % 65537 % 2 * 2 - 1


def value_of(torch: Any, tensor: Any, with_sums: bool = True) -> Value:
    value = Value(tuple(tensor.shape), str(tensor.dtype).rpartition(".")[2])
    if not with_sums:
        return value
    flat = tensor.detach()
    flat = (torch.view_as_real(flat.resolve_conj()) if flat.is_complex() else flat).reshape(-1)
    sums, not_finite = flat.new_zeros(_SUMS, dtype=torch.float64), 0
    for number, part in enumerate(flat.split(_SUMS * _ROWS_AT_ONCE)):
        wide = torch.nn.functional.pad(part.double(), (0, -len(part) % _SUMS))
        # Masks are filled with the lowest number there is, which would drown all else.
        usable = wide.abs() < 1e30
        not_finite += (~usable).sum()
        rows = wide.masked_fill(~usable, 0).view(-1, _SUMS)
        sums += (rows * _signs(torch, number * _ROWS_AT_ONCE, len(rows), rows.device)[:, None]).sum(
            0
        )
    return value._replace(sums=tuple(sums.tolist()), not_finite=int(not_finite))

"""Inside a script: how the ranks of one job wait together, while rank 0 speaks for all."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Any, Callable

from ..protocol import Order, decode, encode

_POLL_SECONDS = 0.0005
_MET, _MISSED = "met", "missed"


def rank_and_count(torch: Any) -> tuple[int, int]:
    distributed = getattr(torch, "distributed", None)
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, count = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(count)) if rank.isdigit() and count.isdigit() else (0, 1)


def _until(is_so: Callable[[], bool], seconds: float = float("inf")) -> bool:
    deadline = time.monotonic() + seconds
    while not (found := is_so()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return found


class Meeting:
    """Of all ranks, at the end of one step. One that went on would keep its GPU busy, waiting."""

    def __init__(self, folder: Path, step: int, rank: int, count: int) -> None:
        self._folder, self._rank, self._count = folder / f"ranks-at-{step}", rank, count
        self._folder.mkdir(exist_ok=True)

    def all_come(self, seconds: float) -> bool:
        """Every rank gets the same answer: that of the first to have one."""
        (self._folder / f"{self._rank}.here").touch()
        outcome = self._folder / "outcome"

        def have_met() -> bool:
            return len(list(self._folder.glob("*.here"))) == self._count

        _until(lambda: outcome.is_symlink() or have_met(), seconds)
        with contextlib.suppress(FileExistsError):
            outcome.symlink_to(_MET if have_met() else _MISSED)
        return os.readlink(outcome) == _MET

    def order(self, fetch: Callable[[], Order]) -> Order:
        file = self._folder / "order"
        if self._rank == 0:
            file.with_suffix(".draft").write_text(encode(fetch()))
            file.with_suffix(".draft").rename(file)
        _until(file.exists)
        order: Order = decode(file.read_bytes())
        return order

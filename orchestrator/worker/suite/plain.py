"""Work that needs no torch, for `matrix doctor --noise` where there is none."""

from __future__ import annotations

import hashlib
import random
from typing import Callable


def bench_arithmetic() -> Callable[[], object]:
    block = bytes(1 << 20)
    return lambda: hashlib.sha256(block).digest()


def bench_memory() -> Callable[[], object]:
    source, target = bytearray(b"x" * (32 << 20)), memoryview(bytearray(32 << 20))
    return lambda: target.__setitem__(slice(None), source)


def bench_interpreter() -> Callable[[], object]:
    numbers = [random.random() for _ in range(5000)]
    return lambda: sorted(str(number) for number in numbers)

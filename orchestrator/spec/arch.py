"""GPU architectures: TORCH_CUDA_ARCH_LIST, and which code runs on which GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_NAMED = re.compile(r"(All|Common|Auto|[A-Z][a-z]+(\+Tegra|\+Tesla)?)(\+PTX)?")
_NUMBERED = re.compile(r"(\d+)\.(\d)([af]?)(\+PTX)?")


@dataclass(frozen=True)
class Target:
    arch: int  # 8.6 is 86
    ptx: bool = False
    exact: bool = False  # 9.0a runs on 9.0 alone


def parse_arch_list(text: str) -> list[Target] | None:
    """None where it uses names such as Ampere. Raises ValueError where torch would refuse it."""
    words = text.replace(";", " ").split()
    for word in words:
        if not _NUMBERED.fullmatch(word) and not _NAMED.fullmatch(word):
            raise ValueError(f'"{word}" is not an architecture; write them like 8.0;9.0+PTX')
    matches = [_NUMBERED.fullmatch(word) for word in words]
    if not matches or not all(matches):
        return None
    return [Target(int(m[1] + m[2]), bool(m[4]), m[3] == "a") for m in matches if m]


def runs_on(targets: Iterable[Target], gpu: int) -> bool:
    return any(
        target.arch == gpu
        or (
            not target.exact
            and target.arch < gpu
            and (target.ptx or target.arch // 10 == gpu // 10)
        )
        for target in targets
    )


def dotted(arch: int) -> str:
    return f"{arch // 10}.{arch % 10}"

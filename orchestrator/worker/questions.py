"""What `Ask` can ask of a cell's torch. Each function takes the device first."""

from __future__ import annotations

import contextlib
import hashlib
import time
from typing import Any, Mapping

from . import machine, settings, timing

_LISTED = ("torch", "numpy", "triton", "optree", "onnx", "nvidia", "mkl", "intel")
_PASSES, _SECONDS = 4, 6.0
_SHORTEST_BLOCK = 0.0005


def nothing(device: str) -> None:
    """To see that torch loads."""


def collect_env(device: str) -> str:
    """What torch's issue template asks for."""
    from torch.utils import collect_env as theirs

    def packages(*_: Any, **__: Any) -> tuple[str, str]:
        pins = {f"{name}=={v}" for name, v, _ in machine.distributions()}
        return "pip3", "\n".join(sorted(p for p in pins if any(word in p for word in _LISTED)))

    theirs.get_pip_packages = packages  # it runs pip, which uv's environments lack
    return str(theirs.get_pretty_env_info())


def random_numbers(device: str) -> str:
    """A digest of what one seed gives, to tell other random numbers from other arithmetic."""
    import torch

    torch.manual_seed(0)
    ones = torch.ones(4096, device=device)
    drawn = [torch.rand_like(ones), torch.randn_like(ones), torch.dropout(ones, 0.5, True)]
    drawn += [
        torch.randperm(4096),
        torch.multinomial(ones, 64),
        torch.rand(4096),
        torch.randn(4096),
    ]
    rounded = [[round(value, 2) for value in each.tolist()[:256]] for each in drawn]
    return hashlib.sha256(repr(rounded).encode()).hexdigest()


def _glance(source: str, device: str) -> dict[str, float]:
    import torch

    from .suite.replay import step_of

    step, synchronize = step_of(source), torch.cuda.synchronize if device == "cuda" else int
    step()
    seconds = timing.block(step, synchronize, 1)
    calls = max(1, round(_SHORTEST_BLOCK / seconds))
    seconds = min(seconds, timing.block(step, synchronize, calls))
    split = timing.split(step, torch.cuda, seconds) if device == "cuda" else {}
    return {"time": seconds, "device": split.get("device", seconds)}


def screen(device: str, sources: Mapping[str, str]) -> dict[str, Any]:
    """The least of a few timings of each that runs. They only choose what to measure properly."""
    import torch

    given, deadline = settings.read(torch), time.perf_counter() + _SECONDS
    found: dict[str, dict[str, float]] = {}
    for number in range(_PASSES):
        for name in list(found if number else sources):
            if time.perf_counter() > deadline + (0 if number > 1 else 2 * _SECONDS):
                break
            with contextlib.suppress(Exception):
                seen = _glance(sources[name], device)
                found[name] = {k: min(v, found.get(name, seen)[k]) for k, v in seen.items()}
            settings.write(torch, given)
    return found


def smallest(device: str, **asked: Any) -> list[int]:
    from .inspecting import trials

    return trials.smallest(**asked)


def curing_option(device: str, **asked: Any) -> list[Any]:
    from .inspecting import trials

    return trials.curing_option(**asked)

"""The responses of one server's process -> its figures. Pure."""

from __future__ import annotations

import hashlib
import math
from statistics import fmean
from typing import Any, Callable, Sequence

from ..protocol import Figures, Response, Sent

_CLIENT_AT_ITS_LIMIT = 0.8
_KEPT_OUTPUTS, _SHOWN_CHARACTERS = 32, 300


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _output(responses: Sequence[Response], clean: Callable[[str], str]) -> dict[str, Any]:
    numbers = [number for response in responses for number in response.numbers][:_KEPT_OUTPUTS]
    texts = [response.text for response in responses]
    return {
        "dtype": "float32",
        "values": [number if math.isfinite(number) else None for number in numbers],
        "exact": [hashlib.sha256(ascii(texts).encode()).hexdigest()[:8]],
        "texts": [clean(text)[:_SHOWN_CHARACTERS] for text in texts[:_KEPT_OUTPUTS]],
    }


def figures_of(windows: Sequence[Sent], a_pass: int, clean: Callable[[str], str]) -> Figures:
    """Of whole passes through the file, so that every process has the same mix of requests."""
    every = [response for window in windows for response in window.responses]
    kept, seconds = every[: len(every) // a_pass * a_pass], sum(w.seconds for w in windows)
    decoded = [(r.per_token, r.tokens - 1) for r in kept if r.per_token and r.tokens]
    made = sum(response.tokens or 0 for response in every) or len(every)
    figures: Figures = {
        "samples": [response.seconds for response in kept],
        "mean": fmean(response.seconds for response in kept),
        "first_token": _mean([response.first_token for response in kept]),
        "per_token": sum(t * n for t, n in decoded) / sum(n for _, n in decoded)
        if decoded
        else None,
        "tokens": _mean([response.tokens for response in kept[:a_pass]]),
        "throughput": made / seconds,
        "output": _output(kept[:a_pass], clean),
        "step": "request",
    }
    if sum(window.busy * window.seconds for window in windows) > _CLIENT_AT_ITS_LIMIT * seconds:
        figures["doubt"] = (
            "limited by our own client, which had no time to spare; lower `concurrency` or "
            "`rate`, or name a faster load generator as `load`"
        )
    return figures

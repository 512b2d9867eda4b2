"""Numbers and changes as a person reads them."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ..model.benchmark import SECONDS_IN, Task
from ..model.metrics import METRICS
from ..model.text import redact

_WHOLE_SHA = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{30}$")
_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))
_WIDEST_FACT = 40
_LARGEST_BOUND = 9.0  # ten times


def figures(value: float) -> str:
    """Three significant figures, and never an exponent for everyday sizes."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def with_unit(cost: float, task: Task | None, scale_of: float) -> str:
    """In the unit that suits `scale_of`, so that a row has one unit."""
    if task and (task.higher or task.unit not in SECONDS_IN):
        value = 1 / cost if task.higher else cost
        return f"{figures(value / SECONDS_IN.get(task.unit, 1))} {task.unit}"
    unit, size = next(((unit, size) for unit, size in _UNITS if scale_of >= size), _UNITS[-1])
    return f"{figures(cost / size)} {unit}"


def percent(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction < 0.0995 else f"{fraction:.0%}"


def bound_text(ruled_out: float | None) -> str | None:
    """None where the noise of a few rounds leaves no bound that is worth reading."""
    return percent(ruled_out) if ruled_out and ruled_out < _LARGEST_BOUND else None


def factor(ratio: float) -> str:
    return f"{figures(max(ratio, 1 / ratio))}x"


def direction(ratio: float | None, metric: str = "time") -> str:
    more, less = METRICS[metric].words
    if ratio is None:
        return more
    word = less if ratio < 1 else more
    return f"{factor(ratio)} {word}" if factor(ratio) != "1.00x" else "1.00x"


def interval_text(ratio: float, interval: tuple[float, float]) -> str:
    """In the direction of `ratio`, so that it reads beside "1.2x faster" too."""
    low, high = sorted(1 / end if ratio < 1 else end for end in interval)
    return f"{figures(low)}..{figures(high)}"


def with_interval(
    ratio: float | None, interval: tuple[float, float] | None, metric: str = "time"
) -> str:
    within = f" ({interval_text(ratio, interval)})" if ratio and interval else ""
    return direction(ratio, metric) + within


def cost_text(cost: float, metric: str, task: Task | None, scale_of: float) -> str:
    if METRICS[metric].unit == "bytes":
        return f"{figures(cost / 1e6)} MB"
    if METRICS[metric].unit == "rate":
        return f"{figures(1 / cost)}/s"
    return with_unit(cost, task if metric == "time" else None, scale_of)


@lru_cache(maxsize=1024)
def value_text(value: str | None) -> str:
    if value is None:
        return "none"
    return _WHOLE_SHA.sub(r"\1", redact(" ".join(value.split()))) or '""'


def contrasted(pair: Sequence[str | None], width: int) -> list[str]:
    """Two values side by side. Long ones, such as compiler flags, show only where they differ."""
    texts = [value_text(value) for value in pair]
    if max(map(len, texts)) > width and texts[0] != texts[1]:
        separator = " " if " " in "".join(texts) else ":"
        parts = [text.split(separator) for text in texts]
        shared = set(parts[0]) & set(parts[1])
        own = [separator.join(part for part in each if part not in shared) for each in parts]
        if shared and any(own):
            texts = [f"... {text}".strip() for text in own]
        elif start := max(len(os.path.commonprefix(texts)) - width // 2, 0):  # noqa: RUF071
            texts = [f"...{text[start:]}" for text in texts]
    return [text if len(text) <= width else f"{text[: width - 3]}..." for text in texts]


def fact_text(fact: str, pair: Sequence[str | None]) -> str:
    return f"{fact} {' -> '.join(contrasted(pair, _WIDEST_FACT))}"


def changes(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[str]:
    return [f"{axis} {value_text(was)} -> {value_text(new.get(axis))}" for axis, was in old.items()]


def sentence(text: str) -> str:
    """Its first line, ending in a full stop: it may end in a benchmark's own error message."""
    line = text.partition("\n")[0].rstrip()
    return line if line.endswith((".", "!", "?")) else f"{line}."


def settings(axes: Mapping[str, str | None]) -> list[str]:
    return [f"{axis}={value_text(value)}" for axis, value in axes.items() if value is not None]

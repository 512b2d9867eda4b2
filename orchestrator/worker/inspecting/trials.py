"""Compiles small programs again and again: with fewer calls, or with another option of Inductor.

Each defines `symptom`, which returns a time or an error, or raises.
"""

from __future__ import annotations

import contextlib
import re
import time
from typing import Any, Iterator, Mapping, Sequence

from .survey import inductor_options

_SECONDS = 60.0
# They turn whole passes off, and so come before the many that are read.
_USUAL = (
    *("pattern_matcher", "epilogue_fusion", "layout_optimization", "comprehensive_padding"),
    *("split_reductions", "triton.mix_order_reduction", "triton.persistent_reductions"),
    *("loop_ordering_after_fusion", "inplace_buffers", "allow_buffer_reuse", "shape_padding"),
)
_NO_CURE = re.compile(
    r"cache|debug|trace\.|assert|log|compile_threads|wrapper|check|^_|\._|name|warn"
)


def _symptom(source: str) -> float | str:
    """Or the class of what it raised."""
    import torch

    torch._dynamo.reset()
    names: dict[str, Any] = {}
    try:
        exec(source, names)
        return float(names["symptom"]())
    except Exception as error:
        return type(error).__name__


def _shows(found: float | str, sign: float | str) -> bool:
    if isinstance(found, str) or isinstance(sign, str):
        return found == sign
    return not found < sign  # a NaN does


def smallest(windows: Sequence[tuple[int, int, str]], sign: float | str) -> list[int]:
    """Each is a range of calls and their program, the longest first. Returns ever smaller ones."""
    deadline, path = time.monotonic() + _SECONDS, []  # type: ignore[var-annotated]
    for place, (first, last, source) in enumerate(windows):
        if path:
            low, high, _ = windows[path[-1]]
            is_next = low <= first and last <= high and 3 * (last - first) > high - low
            if not is_next or time.monotonic() > deadline:
                continue
        if _shows(_symptom(source), sign):
            path.append(place)
        elif not path:
            break
    return path


@contextlib.contextmanager
def _noting_reads(config: Any, read: dict[str, None]) -> Iterator[None]:
    kind = type(config)
    original = kind.__getattr__

    def noting(own: Any, name: str) -> Any:
        if own is config:
            read[name] = None
        return original(own, name)

    kind.__getattr__ = noting
    try:
        yield
    finally:
        kind.__getattr__ = original


def curing_option(source: str, likely: Mapping[str, Any], sign: float | str) -> list[Any]:
    """The first that takes the sign away, with its value: of the likely, or of any it reads."""
    from torch._inductor import config

    deadline, read = time.monotonic() + _SECONDS, {}  # type: ignore[var-annotated]
    with config.patch(fx_graph_cache=False):  # or a warm compile would read nothing
        with _noting_reads(config, read):
            if not _shows(_symptom(source), sign):
                return []
        options = inductor_options()
        others = {name: False for name in (*_USUAL, *reversed(read)) if options.get(name) is True}
        for name, value in {**likely, **others, **likely}.items():
            if name not in read or _NO_CURE.search(name) or time.monotonic() > deadline:
                continue
            with config.patch({name: value}):
                found = _symptom(source)
            if not isinstance(found, str) and not _shows(found, sign):
                return [name, value]
    return []

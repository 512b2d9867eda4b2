"""Whether a benchmark's output moved by more than its rounding."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ..model.run import Output, Process

Item = TypeVar("Item")

# A few hundred roundings for the wide types, since sums may run in any order; a few for the narrow.
_TOLERANCE = {
    "float64": 1e-11,
    "float32": 3e-5,
    "complex64": 3e-5,
    "float16": 4e-3,
    "bfloat16": 3e-2,
}
_OF_TRAINING = 2e-3  # a loss is a float32, whatever it was computed in


def _comparable(old: Sequence[Item], new: Sequence[Item], is_cut: bool) -> list[list[Item]]:
    """Of scripts that we ended early, one may have printed more than the other."""
    most = min(len(old), len(new)) if is_cut else None
    return [list(old[:most]), list(new[:most])]


def _relative_error(old: Output, new: Output) -> float:
    before, after = _comparable(old.exact, new.exact, old.is_cut)
    values = _comparable(old.values, new.values, old.is_cut)
    gaps = [[value is None for value in own] for own in values]
    if before != after or gaps[0] != gaps[1]:
        return math.inf
    first, second = ([value for value in own if value is not None] for own in values)
    # Two printed values that are all but equal may still differ in their last digit.
    slack = 1.001 * max(old.rounding, new.rounding)
    if all(abs(a - b) <= slack for a, b in zip(first, second, strict=True)):
        return 0.0
    if old.names:
        return max(
            abs(a - b) / (max(abs(a), abs(b)) or 1) for a, b in zip(first, second, strict=True)
        )
    return math.dist(first, second) / (math.hypot(*first) or math.hypot(*second))


def rounding_in(dtype: str) -> float:
    return _TOLERANCE.get(dtype, _TOLERANCE["float64"])


def _tolerance(output: Output) -> float:
    return max(rounding_in(output.dtype), _OF_TRAINING if output.names else 0)


def first_moved(old: Output, new: Output) -> str | None:
    """Of named values, in words."""
    for name, *pair in zip(old.names, old.values, new.values, strict=False):
        if movement(*(replace(old, values=(value,)) for value in pair)):
            before, after = ("not finite" if value is None else f"{value:.5g}" for value in pair)
            return f"{name} was {before}, and is {after}"
    return None


def first_difference(old: Output, new: Output) -> tuple[str | float | None, str | float | None]:
    """The two texts, or else the two values that lie furthest apart."""
    texts = (pair for pair in zip(old.texts, new.texts, strict=False) if pair[0] != pair[1])
    values = [pair for pair in zip(old.values, new.values, strict=False) if pair[0] != pair[1]]

    def distance(pair: tuple[float | None, float | None]) -> float:
        return math.inf if pair[0] is None or pair[1] is None else abs(pair[0] - pair[1])

    return next(texts, None) or max(values, key=distance, default=(None, None))


def steady_output(processes: list[Process], benchmark: str) -> Output | None:
    """A cell's output, unless its own processes disagree, as those of unseeded work do."""
    results = (p.results[benchmark] for p in processes if benchmark in p.results)
    outputs = [result.output for result in results if result.output][:3]
    steady = len(outputs) > 1 and all(
        _relative_error(outputs[0], o) <= _tolerance(o) for o in outputs
    )
    return outputs[0] if steady else None


def movement(old: Output | None, new: Output | None) -> float | None:
    if old is None or new is None:
        return None
    error = _relative_error(old, new)
    return error if error > _tolerance(old) else None


def output_movement(error: float, dtype: str) -> str:
    if not math.isfinite(error):
        return "its text, its whole numbers, its shape or its NaNs differ"
    if error > 0.1:
        return "it is different altogether"
    return f"it moved by about {10 ** round(math.log10(error)):.0e}, beyond {dtype} rounding"

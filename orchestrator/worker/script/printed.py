"""What a script printed -> its samples and its outputs. Pure."""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter
from typing import Any, NamedTuple, Sequence

from .. import steady
from ..protocol import Figures, TaskSpec
from .units import Number, Unit, cost_of, declared_unit, read_number

_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_CONTEXT, _WORDS = 200, 4  # characters on each side of a match, and words before it
_SETTLED = 0.4  # the most that the halves of repeated steps differ by
_SHORTEST_MEASUREMENT = 0.5  # seconds. Importing torch, or starting CUDA, takes longer
_KEPT_OUTPUTS = 32  # from each end
_SHOWN_LINES, _SHOWN_CHARACTERS = 3, 240


class Unreadable(Exception):
    """Carries the reason, for the user."""


class NoMatch(Unreadable):
    pass


def last_lines(printed: str) -> str:
    lines = [line.strip() for line in _COLOURS.sub("", printed).splitlines() if line.strip()]
    shown = " | ".join(lines[-_SHOWN_LINES:])
    is_cut = len(lines) > _SHOWN_LINES or len(shown) > _SHOWN_CHARACTERS
    return f"{'... ' if is_cut else ''}{shown[-_SHOWN_CHARACTERS:]}"


class _Match(NamedTuple):
    text: str
    following: str  # the rest of its line
    words: tuple[str, ...]  # before it on its line


def _match(match: re.Match[str], place: str | int) -> _Match:
    start, end = match.span(place)
    before = re.split(r"[\r\n]", match.string[max(start - _CONTEXT, 0) : start])[-1]
    after = re.split(r"[\r\n]", match.string[end : end + _CONTEXT])[0]
    text, after, before = (_COLOURS.sub("", part) for part in (match[place], after, before))
    return _Match(text, after, tuple(re.findall(r"\b[A-Za-z_]{2,}", before)[-_WORDS:]))


def _matches(printed: str, regex: str, group: str | None) -> list[_Match]:
    pattern = re.compile(regex, re.MULTILINE)
    place = group or min(pattern.groups, 1)
    # Colours may stand between the words that the pattern was written for.
    for text in (printed, _COLOURS.sub("", printed)):
        if found := [_match(m, place) for m in pattern.finditer(text) if m[place] is not None]:
            return found
    raise NoMatch(f"nothing it printed matches {regex}")


def _warm_up(matches: Sequence[_Match], costs: Sequence[float]) -> int:
    """Only repeats of one step have any. The times of several phases or sizes all count."""
    start = steady.slow_start(costs)
    are_repeats = len({match.words for match in matches[: start + 1]}) == 1
    settles = len(costs) - start > 1 and steady.halves_agree(costs[start:], _SETTLED)
    return start if are_repeats and settles else 0


def _number(matched: str, following: str) -> Number:
    lead = f"the metric matched {matched[:40]!r}"
    try:
        number = read_number(matched, following)
    except ValueError:
        raise Unreadable(f"{lead}, which is not a plain number") from None
    if not (math.isfinite(number.value) and number.value > 0):
        fix = "; print more digits, or leave it out with `skip`" if number.value == 0 else ""
        raise Unreadable(f"{lead}, and only positive numbers compare{fix}")
    return number


def _last_places(numbers: Sequence[Number]) -> list[float]:
    """What each one's last digit is worth. A format may drop final zeros, so all have a say."""
    digits = max(number.digits for number in numbers)
    finest: dict[object, int] = {}
    for number in numbers:
        finest[number.unit] = min(number.last_place, finest.get(number.unit, number.last_place))
    return [10.0 ** max(finest[n.unit], n.last_place - (digits - n.digits)) for n in numbers]


def _rounding(numbers: Sequence[Number], costs: Sequence[float]) -> float:
    """How far the mean may be off, as a fraction. Values that scatter cancel their rounding."""
    counts = Counter(costs)
    if len(counts) > 2 and max(counts.values()) <= len(costs) / 2:
        return 0.0
    errors = (place / 2 / n.value * c for n, place, c in zip(numbers, _last_places(numbers), costs))
    return sum(errors) / sum(costs)


def _are_counts(numbers: Sequence[Number], declared: Unit, seconds: float) -> bool:
    """Bare whole numbers that no clock gave are exact."""
    could_be_timed = (declared.is_time or declared.is_rate) and seconds > _SHORTEST_MEASUREMENT
    return not could_be_timed and all(n.last_place == 0 and n.unit is None for n in numbers)


def read_metric(printed: str, task: TaskSpec, group: str | None, seconds: float) -> Figures:
    """Every match as a cost: seconds where the unit is a time, and 1/x where more is better.

    `seconds` is how long the command ran.
    """
    matches, skip = _matches(printed, str(task.metric), group), task.skip
    if not (kept := matches[skip or 0 :]):
        raise Unreadable(f"skip: {skip} leaves none of its {len(matches)} matches; lower that")
    numbers, declared = (
        [_number(match.text, match.following) for match in kept],
        declared_unit(task.unit),
    )
    costs = [cost_of(number, declared, task.higher) for number in numbers]
    is_time = (numbers[0].unit or declared).is_time
    is_exact = _are_counts(numbers, declared, seconds)
    start = _warm_up(kept, costs) if skip is None else 0
    return {
        "samples": costs,
        "warm_up": start,
        "mean": steady.mean(costs[start:]),
        "rounding": 0.0 if is_exact else _rounding(numbers[start:], costs[start:]),
        "first_call": costs[0] if is_time and start else None,
        "is_time": is_time,
    }


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha256(ascii(list(texts)).encode()).hexdigest()[:8]


def read_output(printed: str, regex: str, is_cut: bool) -> dict[str, Any]:
    """`is_cut` says that the script is ended early, and so might have printed more."""
    names: list[str | None] = [*re.compile(regex).groupindex]
    columns = [[match.text for match in _matches(printed, regex, name)] for name in names or [None]]
    rows = range(max(map(len, columns)))
    texts = [column[row] for row in rows for column in columns if row < len(column)]
    values: list[float | None] = []
    exact, rounding = [], 0.0
    for text in texts:
        try:
            number = read_number(text)
        except ValueError:
            number = None
        if number is None or re.fullmatch(r"\s*[-+]?\d+\W*", text):
            exact.append(text)
        else:
            values.append(number.value if math.isfinite(number.value) else None)
            rounding = max(rounding, 10.0 ** min(number.last_place, 300))
    if is_cut:
        values, digests = values[:_KEPT_OUTPUTS], [_digest([t]) for t in exact[:_KEPT_OUTPUTS]]
    else:
        del values[_KEPT_OUTPUTS:-_KEPT_OUTPUTS]
        digests = [_digest(exact)]
    return {
        "dtype": "float32",
        "values": values,
        "exact": digests,
        "rounding": rounding,
        "is_cut": is_cut,
    }

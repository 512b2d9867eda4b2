"""Whether two cells print or raise the same thing, leaving out what says nothing. Pure."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

Lines = dict[tuple[str, int], list[str]]  # by a line's words and their repeat: its numbers
# The lines that come and go, and the places of the numbers that vary, by the words round them.
Mask = tuple[set[tuple[str, int]], set[tuple[str, int]]]

_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan|inf)(?![\w.]*\d)", re.I)
_NO_RESULT = re.compile(
    r"^\S+:\d+: \w*Warning:.*(\n  \S.*)?|^\[?W\d{3,4} .*|^--- .*|.*\r(?!\n).*"  # warnings, and bars
    r"|\d[\d.]* ?(?:[mun]?s|secs?|seconds?|min|minutes?|\w+/s(?:ec)?|s/it)\b"
    r"|(?<![a-z])(?:took|(?:run|wall)?time|elapsed|eta|throughput|speed)"
    r"\W{1,3}[\d.:]+(?: ?[a-z/]{1,8}\b)?"
    r"|\d\d:\d\d[\d:.,]*|/\S*matrix\S*",
    re.MULTILINE | re.IGNORECASE,
)
_ROUNDING = 3e-5  # of float32, over sums in any order
_TOLD_BY_A_NAME = ("AttributeError", "ImportError", "ModuleNotFoundError", "KeyError", "NameError")
_ALIKE = 0.6  # of two messages, since releases reword them


def lines_of(printed: str, versions: Collection[str] = ()) -> Lines:
    """A script that prints its own `versions` has not changed its result."""
    for version in sorted(versions, key=len, reverse=True):
        printed = re.sub(rf"(?<![\d.]){re.escape(version)}(\+\w+)?(?![\d.])", "", printed)
    found, repeats = {}, Counter[str]()
    for line in _NO_RESULT.sub("", printed).splitlines():
        if words := " ".join(_NUMBER.sub("\0", line).split()):
            found[words, repeats[words]] = _NUMBER.findall(line)
            repeats[words] += 1
    return found


def _are_equal(old: str, new: str) -> bool:
    if old == new or not all("." in text and "n" not in text.lower() for text in (old, new)):
        return old == new
    digits, _, exponent = old.lower().partition("e")
    last_digit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return math.isclose(
        float(old), float(new), rel_tol=_ROUNDING, abs_tol=min(1.001 * last_digit, 1e-3)
    )


def varying_within(sides: Sequence[Sequence[Lines]]) -> Mask:
    """Each side has several runs of one cell."""
    lines, numbers = set(), set()
    for first, *others in sides:
        for other in others:
            lines |= first.keys() ^ other.keys()
            for key in first.keys() & other.keys():
                pairs = enumerate(zip(first[key], other[key], strict=True))
                numbers |= {(key[0], place) for place, pair in pairs if not _are_equal(*pair)}
    return lines, numbers


def _text(words: str, numbers: Sequence[str]) -> str:
    parts = words.split("\0")
    return "".join(a + b for a, b in zip(parts, [*numbers, ""], strict=True))[:120]


def first_change(old: Lines, new: Lines, mask: Mask, is_cut: bool = False) -> str | None:
    """Of a script that was ended early, one cell may have printed more."""
    shared = [key for key in old if key in new and key not in mask[0]]
    for key in shared:
        pairs = enumerate(zip(old[key], new[key], strict=True))
        if any((key[0], at) not in mask[1] and not _are_equal(*pair) for at, pair in pairs):
            return f'"{_text(key[0], old[key])}" became "{_text(key[0], new[key])}"'
    gone, added = (
        [_text(key[0], own[key]) for key in own if key not in other and key not in mask[0]]
        for own, other in ((old, new), (new, old))
    )
    if gone and added:
        return f'"{gone[0]}" became "{added[0]}"'
    if (gone or added) and not is_cut:
        return f'"{gone[0]}" is no longer printed' if gone else f'"{added[0]}" is now printed'
    return None


def has_a_steady_part(lines: Lines, mask: Mask) -> bool:
    """Where every fraction that it prints varies, its counters say nothing of its result."""
    fractions = [
        key not in mask[0] and (key[0], place) not in mask[1]
        for key, numbers in lines.items()
        for place, number in enumerate(numbers)
        if "." in number
    ]
    return any(fractions) if fractions else bool(lines.keys() - mask[0])


def is_the_same_failure(known: str, other: str) -> bool:
    """The same exception, with much the same message."""

    def parts(reason: str) -> tuple[str, str]:
        kind, _, message = reason.partition(": ")
        return kind.rpartition(".")[2], re.sub(r"/\S+|0x\w+|[\d.]+", "", message)[:200]

    (kind, message), (other_kind, other_message) = parts(known), parts(other)
    names, other_names = (re.findall(r"['`](\w+)['`]", m)[:2] for m in (message, other_message))
    if kind in _TOLD_BY_A_NAME and names != other_names:
        return False
    likeness = difflib.SequenceMatcher(None, message, other_message, autojunk=False).ratio()
    return kind == other_kind and likeness >= _ALIKE

"""What each line held at the peak, in two cells -> the lines whose memory grew. Pure."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ...model.answer import Call
from ...worker.results import Allocation

_WORTH_A_MENTION = 0.1  # of the growth
_LEAST_BYTES = 1 << 20
_SURELY_GREW = 1.2


def _line(each: Allocation) -> tuple[str, str | None]:
    return each.device, each.where or each.within


def _growth(good: Sequence[Allocation], slow: Sequence[Allocation]) -> list[float]:
    """Of each of the slow cell's. A statement that is new may only replace one that is gone."""

    def key(each: Allocation) -> tuple[object, ...]:
        return each.device, each.statement, each.name

    before, after = Counter[object](), Counter[object]()
    for sizes, side in ((before, good), (after, slow)):
        for each in side:
            sizes[key(each)] += each.size
    gone, new = Counter[object](), Counter[object]()
    for sizes, side, other in ((gone, good, after), (new, slow, before)):
        for each in side:
            sizes[_line(each)] += 0 if key(each) in other else each.size

    def kept(each: Allocation) -> float:
        if key(each) in before:
            return before[key(each)] / after[key(each)]
        return min(gone[_line(each)] / new[_line(each)], 1)

    return [each.size * (1 - kept(each)) for each in slow]


def grown_lines(
    good: Sequence[Allocation], slow: Sequence[Allocation]
) -> list[tuple[Call, Allocation]]:
    """The user's lines, the largest share first, each with its statement that grew most."""
    by_line, growth = defaultdict(list), _growth(good, slow)
    for each, grown in zip(slow, growth, strict=True):
        by_line[_line(each)].append((grown, each))
    totals = {line: sum(max(grown, 0) for grown, _ in own) for line, own in by_line.items()}
    found = []
    for line, own in by_line.items():
        # The many that grew by a page or two would swell both sizes.
        most_grown = max(grown for grown, _ in own)
        parts = [(grown, each) for grown, each in own if grown > 0 and grown >= most_grown / 20]
        after, gained = sum(each.size for _, each in parts), sum(grown for grown, _ in parts)
        share = totals[line] / (sum(totals.values()) or 1)
        is_large = gained >= _LEAST_BYTES and share >= _WORTH_A_MENTION
        if is_large and after >= _SURELY_GREW * (after - gained):
            most = max(parts, key=lambda part: part[0])[1]
            call = Call(
                most.name,
                "traced",
                (0, 0),
                (1, 1),
                share,
                line[1],
                within=most.within if most.within != line[1] else None,
                clock="device" if most.device == "cuda" else "host",
                bytes=(round(after - gained), after),
                leaks=most.keeps_growing,
            )
            found.append((call, most))
    return sorted(found, key=lambda each: -each[0].share)

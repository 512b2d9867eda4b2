"""Pairs the compiled kernels of two cells by the lines that they came from. Pure."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...model.answer import Call
from ...worker.results import Site

Pair = tuple[list[Site], list[Site]]  # the good cell's, and the slow cell's

_MOST_DIFF_LINES = 80


def _signature(site: Site) -> tuple[object, ...]:
    return site.name, frozenset((origin.operator, origin.statement) for origin in site.origins)


def paired(good: Sequence[Site], slow: Sequence[Site]) -> list[Pair]:
    """Those that were fused otherwise go together with all that share a line with them."""
    shared = set(map(_signature, good)) & set(map(_signature, slow))
    groups: list[tuple[set[object], Pair]] = []
    for side, sites in enumerate((good, slow)):
        for site in sites:
            links: set[object] = {origin.statement or origin.operator for origin in site.origins}
            links = {_signature(site)} if _signature(site) in shared else links
            pair: Pair = ([site], []) if side == 0 else ([], [site])
            for group in [group for group in groups if group[0] & links]:
                groups.remove(group)
                links, pair = links | group[0], (pair[0] + group[1][0], pair[1] + group[1][1])
            groups.append((links, pair))
    return [pair for _, pair in groups]


def most_grown(own: Sequence[Site], other: Sequence[Site], clock: str, by: str = "name") -> Site:
    """By its time beyond that of the other cell's that have the same name, or line."""
    growth = Counter[str]()
    for sign, sites in ((1, own), (-1, other)):
        for site in sites:
            growth[getattr(site, by)] += sign * getattr(site, clock)
    return max(own, key=lambda site: (growth[getattr(site, by)], getattr(site, clock)))


def described(call: Call, pair: Pair, clock: str) -> Call:
    """By the kernel that grew most, and its counterpart."""
    good, slow = pair
    kernel = most_grown(slow, good, clock)
    earlier = most_grown(good, slow, clock) if good else None
    before = {(each.operator, each.statement) for site in good for each in site.origins}
    placed = [each for each in kernel.origins if each.where or each.within]
    placed = [each for each in placed if (each.operator, each.statement) not in before] or placed
    lines = Counter((each.where, each.within) for each in placed).most_common(1)
    where, within = lines[0][0] if lines else (None, None)
    codes = (site.code.splitlines() if site else [] for site in (earlier, kernel))
    diff = list(difflib.unified_diff(next(codes), next(codes), "good", "slow", lineterm="", n=2))
    return replace(
        call,
        name=kernel.name,
        where=where or within,
        within=within if where and within != where else None,
        replaces=earlier.name if earlier and earlier.name != kernel.name else None,
        fused=tuple(dict.fromkeys(origin.operator for origin in kernel.origins)),
        lines=tuple(dict.fromkeys(filter(None, (o.within for o in kernel.origins)))),
        code_diff="\n".join(diff[:_MOST_DIFF_LINES]) or None,
    )

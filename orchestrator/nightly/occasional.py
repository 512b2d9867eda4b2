"""A slowdown in only some processes is too rare for one night, so the nights' counts add up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..model.nightly import ACCEPTED, ANCHOR, Alert, NightlyState, SlowCount
from ..stats.occasional import ENOUGH_FOR_A_RARER_ONE, is_often_slower
from .evidence import Evidence

_NIGHTS = 10  # that are counted, so that a mended build is seen to be


def with_tonights_counts(state: NightlyState, tonight: Mapping[str, Evidence]) -> NightlyState:
    """Against each cell's oldest reference."""
    counts = dict(state.slow_counts)
    for cell, evidence in tonight.items():
        against = ANCHOR if cell in state.anchors else ACCEPTED
        if own := evidence.slow_counts.get(against):
            counts[cell] = (*counts.get(cell, ()), own)[-_NIGHTS:]
    return replace(state, slow_counts=counts)


def _totals(state: NightlyState, cell: str) -> dict[str, SlowCount]:
    by_benchmark = defaultdict(list)
    for night in state.slow_counts.get(cell, ()):
        for name, count in night.items():
            by_benchmark[name].append(count)
    return {
        name: SlowCount(*map(sum, zip(*own, strict=True))) for name, own in by_benchmark.items()
    }


def has_been_cleared(state: NightlyState, cell: str) -> bool:
    """Whether the builds since its oldest reference have had enough processes, with none slower."""
    return all(
        count.processes >= ENOUGH_FOR_A_RARER_ONE and count.slow_after <= count.slow_before
        for count in _totals(state, cell).values()
    )


def occasional_alerts(state: NightlyState, tonight: Mapping[str, Evidence]) -> Iterator[Alert]:
    for cell, evidence in tonight.items():
        for name, count in _totals(state, cell).items() if evidence.references else ():
            if is_often_slower(count.slow_before, count.slow_after):
                text = (
                    f"Some processes of {name} are far slower than the rest: {count.slow_after} of "
                    f"{count.processes} in the latest nights, against {count.slow_before} in the "
                    "earlier build"
                )
                against = ANCHOR if cell in state.anchors else ACCEPTED
                yield Alert("regression", text, cell, evidence.name, name, against=against)

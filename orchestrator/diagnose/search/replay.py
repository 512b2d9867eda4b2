"""The stored rounds that answer one request of a search.

A search is deterministic, so resuming it is running it again: it asks the same things, and the
first answers come from disk.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

from ...analysis.observed import Observed
from ...model.answer import Quantity
from ...model.metrics import METRICS, costs_in, rounding_of
from ...model.run import Run
from .experiment import rounding_key

Costs = dict[tuple[str, Quantity], float]  # of one round, by cell id


def stored_rounds(run: Run, probe: str) -> list[Costs]:
    by_host: dict[str, list[str]] = defaultdict(list)
    for end in (end for end in run.rounds if end.probe == probe and not end.discarded):
        by_host[end.host].append(end.round)
    ids = {round_id for own in by_host.values() for round_id in own}
    costs: dict[str, Costs] = defaultdict(dict)
    observed = Observed(replace(run, processes=tuple(p for p in run.processes if p.round in ids)))
    for process in (p for p in run.processes if p.round in ids and p.status == "ok"):
        for metric in METRICS:
            for name, cost in costs_in(process, metric).items():
                if not observed.doubt(process.cell, name, metric):
                    own, quantity = costs[process.round], Quantity(name, metric)
                    own[process.cell, quantity] = cost
                    if rounding := rounding_of(process, name, metric):
                        own[process.cell, rounding_key(quantity)] = rounding
    # Hosts work side by side, so their first rounds make one, and so on.
    together = zip(*by_host.values(), strict=False)
    return [{k: v for round_id in same for k, v in costs[round_id].items()} for same in together]


def widest_gaps(rounds: Sequence[Mapping[tuple[str, Quantity], float]]) -> dict[str, float]:
    """By benchmark: the log ratio of the slowest cell to the fastest, in the median round."""
    gaps = defaultdict(list)
    for costs in rounds:
        for quantity in {quantity for _, quantity in costs if quantity.metric == "time"}:
            own = [cost for (_, each), cost in costs.items() if each == quantity]
            gaps[quantity.benchmark].append(math.log(max(own) / min(own)))
    return {benchmark: median(own) for benchmark, own in gaps.items()}

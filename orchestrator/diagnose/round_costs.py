"""The costs that a search has measured, round by round. Pure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from ..analysis.observed import Observed
from ..model.answer import Quantity
from ..model.metrics import METRICS, costs_in, rounding_of
from ..model.run import Run
from .search.costs import rounding_key

RoundCosts = dict[tuple[str, Quantity], float]  # of one round, by cell id


def costs_by_round(run: Run) -> list[RoundCosts]:
    """Hosts work side by side, so their first rounds make one, and so on."""
    observed, costs = Observed(run), defaultdict[str, RoundCosts](dict)
    for process in run.counted_processes():
        for metric, own in ((metric, costs[process.round]) for metric in METRICS):
            for name, cost in costs_in(process, metric).items():
                if not observed.doubt(process.cell, name, metric):
                    own[process.cell, quantity := Quantity(name, metric)] = cost
                    if rounding := rounding_of(process, name, metric):
                        own[process.cell, rounding_key(quantity)] = rounding
    by_host = defaultdict(list)
    for end in (end for end in run.rounds if not end.discarded):
        by_host[end.host].append(costs[end.round])
    together = zip(*by_host.values(), strict=False)
    return [{key: cost for own in same for key, cost in own.items()} for same in together]


def widest_gaps(rounds: Sequence[RoundCosts]) -> dict[str, float]:
    """By benchmark: the log ratio of the slowest cell to the fastest, in the median round."""
    gaps = defaultdict(list)
    for costs in rounds:
        for quantity in {quantity for _, quantity in costs if quantity.metric == "time"}:
            own = [cost for (_, each), cost in costs.items() if each == quantity]
            gaps[quantity.benchmark].append(math.log(max(own) / min(own)))
    return {benchmark: median(own) for benchmark, own in gaps.items()}

"""The symptoms that a search can follow, and how each is read off the testbed.

Any metric with a figure is a symptom. One that is there or not has a judge in `JUDGES`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from ...model.answer import Quantity
from ...model.findings import NotCompared
from ...spec.expand import AxisValues
from ..search.costs import Costs
from ..search.exact import Exact
from ..search.symptom import Point, Symptom
from ..testbed import BenchmarkRun, Testbed
from .judges import JUDGES, Judge

_RUNS_OF_AN_END, _RUNS = 3, 2  # so that what comes and goes is seen to


def by_kind(quantities: Sequence[Quantity]) -> list[list[Quantity]]:
    """Those that one search can follow together, since the same runs measure them."""
    kinds: dict[object, list[Quantity]] = {}
    for quantity in quantities:
        kinds.setdefault(quantity.metric in JUDGES, []).append(quantity)
    return list(kinds.values())


def _judge(testbed: Testbed, quantity: Quantity, ends: Sequence[AxisValues]) -> Judge:
    good, bad = (testbed.runs(end, quantity.benchmark, _RUNS_OF_AN_END) for end in ends)
    return JUDGES[quantity.metric](testbed.task_of(quantity.benchmark), good, bad)


def symptom_of(
    testbed: Testbed,
    quantity: Quantity,
    values_of: Callable[[Point], AxisValues],
    ends: tuple[Point, Point],
) -> Symptom[Point]:
    """For that quantity, and any other of its kind."""
    if quantity.metric not in JUDGES:
        return Costs(testbed.measurer(values_of), testbed.options)
    judge = cache(lambda each: _judge(testbed, each, list(map(values_of, ends))))

    def runs(each: Quantity, point: Point) -> Sequence[BenchmarkRun]:
        times = _RUNS_OF_AN_END if point in ends else _RUNS
        return testbed.runs(values_of(point), each.benchmark, times)

    return Exact(
        *ends,
        can_be_judged=lambda q, point: bool(own := runs(q, point)) and not judge(q).problem(own),
        change=lambda q, old, new: judge(q).change(runs(q, old)[0], runs(q, new)[0]),
    )


def not_judged(
    testbed: Testbed, quantities: Sequence[Quantity], ends: Sequence[AxisValues]
) -> Iterator[NotCompared]:
    """What rules out an all-clear, for the symptoms that have a judge."""
    for quantity in (each for each in quantities if each.metric in JUDGES):
        judge, reasons = _judge(testbed, quantity, ends), []
        for side, end, runs in zip(("good", "bad"), ends, (judge.good, judge.bad), strict=True):
            problem = judge.problem(runs) if runs else ("not run", testbed.cell(end).reason)
            reasons += [f"{problem[0]} on the {side} side: {problem[1]}"] if problem else []
        if reason := next(iter(reasons), None) or judge.blind_spot():
            yield NotCompared(*quantity, reason)

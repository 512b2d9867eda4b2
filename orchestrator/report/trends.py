"""History as charts: a page of them, and the part of a run's own page that shows its steps."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

from ..model.benchmark import Task
from ..model.history import Event, Trend
from . import html
from .history import History, what_changed, when
from .wording import direction, with_unit

_WIDTH, _HEIGHT = 1000, 100
_LEAST_SPAN = 0.15  # so that a flat series looks flat
_NIGHTS_OF_A_LEVEL = 3
_MOST_ON_A_RUNS_PAGE = 12


def _figure(cost: float, trend: Trend) -> str:
    task = Task(trend.benchmark, {}, unit=trend.unit, higher=trend.higher)
    return with_unit(cost, task, min(trend.seconds))


def _mark(trend: Trend, event: Event, step: float) -> dict[str, Any]:
    at, until = event.shift.at, event.shift.until
    before = median(trend.seconds[max(at - _NIGHTS_OF_A_LEVEL, 0) : at])
    after = median(trend.seconds[until or at :][:_NIGHTS_OF_A_LEVEL])
    return {
        "x": round((at - 0.5) * step),
        "width": round(((until or 0) - at + 0.5) * step),
        "kind": "slower" if event.shift.ratio > 1 else "faster",
        "text": f"{when(trend, event)}: {direction(event.shift.ratio)}",
        "levels": f"{_figure(before, trend)} \u2192 {_figure(after, trend)}",
        "why": what_changed(event),
        "run": trend.runs[at],
    }


def _chart(trend: Trend, history: History) -> dict[str, Any]:
    """Its figures rise upwards, in their own unit."""
    sign = -1 if trend.higher else 1
    logs = [sign * math.log(cost) for cost in trend.seconds]
    middle, span = (max(logs) + min(logs)) / 2, max(max(logs) - min(logs), _LEAST_SPAN)
    step, dates = _WIDTH / max(len(logs) - 1, 1), trend.dates
    heights = [round(_HEIGHT * (0.5 - 0.8 * (log - middle) / span)) for log in logs]
    return {
        "trend": trend,
        "where": history.where(trend),
        "points": " ".join(f"{round(i * step)},{y}" for i, y in enumerate(heights)),
        "scale": [_figure(math.exp(sign * (middle + end * span / 2)), trend) for end in (1, -1)],
        "dates": [dates[0], *([dates[len(dates) // 2]] if dates[4:] else []), dates[-1]],
        "latest": _figure(trend.seconds[-1], trend),
        "drivers": [(round((i - 0.5) * step), name) for i, name in trend.drivers.items()],
        "marks": [_mark(trend, event, step) for event in trend.events],
    }


def _urgency(trend: Trend) -> tuple[bool, str, float]:
    """The latest slowdown is the greatest, and any slowdown outranks a speed-up."""
    shifts = (event.shift for event in trend.events)
    keys = [(s.ratio > 1, trend.dates[s.until or s.at], abs(math.log(s.ratio))) for s in shifts]
    return max(keys, default=(False, "", 0.0))


def _most_urgent_first(history: History) -> list[Trend]:
    by_name = sorted(history.trends, key=lambda trend: trend.benchmark)
    return sorted(by_name, key=_urgency, reverse=True)


def history_page(history: History, results: str) -> str:
    """`results` is the address of the folder of runs, as seen from the page."""
    spans: dict[tuple[str, ...], int] = {}  # most series share their runs
    charts = [
        {**_chart(trend, history), "span": spans.setdefault(tuple(trend.runs), len(spans))}
        for trend in _most_urgent_first(history)
    ]
    data = {"results": results, "dates": dict(history.runs), "spans": list(spans)}
    return html.page(
        "history.html",
        history=history,
        charts=charts,
        results=results,
        data=data,
        alerts=history.alerts,
        searches=history.searches,
    )


def places_in_history(history: History) -> Iterator[tuple[str, str]]:
    """For each run, HTML that leads to its neighbours, and shows the changes that began there."""
    began = defaultdict(list)
    for trend in _most_urgent_first(history):
        for index, event in enumerate(trend.events):
            began[trend.runs[event.shift.at]].append((trend, index))
    runs = [None, *history.runs.items(), None]
    for earlier, own, later in zip(runs, runs[1:], runs[2:], strict=False):
        assert own
        shown = began[own[0]][:_MOST_ON_A_RUNS_PAGE]
        steps = [(chart := _chart(trend, history), chart["marks"][i]) for trend, i in shown]
        left_out = len(began[own[0]]) - len(shown)
        values = {"earlier": earlier, "later": later, "steps": steps, "left_out": left_out}
        yield own[0], html.page("place.html", date=own[1], **values)

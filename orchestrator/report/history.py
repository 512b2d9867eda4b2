"""History as a list of changes. trends.py draws it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..model.axes import describe
from ..model.history import Event, Trend
from ..model.text import counted, listed
from .listing import Listing
from .wording import changes, direction


def what_changed(event: Event) -> str:
    old, new = ({fact: pair[side] for fact, pair in event.changed.items()} for side in (0, 1))
    moved = listed(changes(old, new), most=4)
    return "the machine, since the accepted build changed as much" if event.machine else moved


def when(trend: Trend, event: Event) -> str:
    until = event.shift.until
    return trend.dates[event.shift.at] + (f" to {trend.dates[until]}" if until else "")


@dataclass(frozen=True)
class History:
    trends: Sequence[Trend]
    runs: Mapping[str, str]  # each one's date, the oldest first
    notes: Sequence[str]
    alerts: Sequence[str] = ()  # those of a nightly that are open
    searches: Sequence[tuple[str, str]] = ()  # each one's run and kind

    @cached_property
    def _events(self) -> list[tuple[Trend, Event]]:
        found = [(trend, event) for trend in self.trends for event in trend.events]
        return sorted(found, key=lambda pair: pair[0].dates[pair[1].shift.at])

    @cached_property
    def _varying(self) -> list[str]:
        axes = dict.fromkeys(axis for trend in self.trends for axis in trend.axes)
        return [a for a in axes if len({trend.axes.get(a) for trend in self.trends}) > 1]

    def where(self, trend: Trend) -> str:
        return describe(trend.axes, self._varying)

    def lead(self) -> str:
        if not self.trends:
            return "No run has been measured yet."
        dates = sorted(date for trend in self.trends for date in (trend.dates[0], trend.dates[-1]))
        found = (
            counted(len(self._events), "lasting change") if self._events else "No lasting change"
        )
        return (
            f"{found} in {len(self.trends)} series, over {counted(len(self.runs), 'run')} "
            f"from {dates[0]} to {dates[-1]}."
        )

    def _driver_notes(self) -> Iterator[str]:
        marks = {(t.dates[i], driver) for t in self.trends for i, driver in t.drivers.items()}
        return (f"The driver changed to {driver} on {date}." for date, driver in sorted(marks))

    def _data(self) -> dict[str, Any]:
        found = [
            {
                "benchmark": trend.benchmark,
                "axes": trend.axes,
                "date": trend.dates[event.shift.at],
                "ratio": event.shift.ratio,
                "kind": "creep" if event.shift.until else "step",
                "until": event.shift.until and trend.dates[event.shift.until],
                "run": trend.runs[event.shift.at],
                "changed": event.changed,
                "machine": event.machine,
            }
            for trend, event in self._events
        ]
        series = [
            {
                "benchmark": trend.benchmark,
                "axes": trend.axes,
                "device": trend.device,
                "dates": trend.dates,
                "seconds": trend.seconds,
                "unit": trend.unit,
                "better": "higher" if trend.higher else "lower",
                "drivers": {trend.dates[i]: driver for i, driver in trend.drivers.items()},
            }
            for trend in self.trends
        ]
        return {"changes": found, "series": series, "notes": list(self.notes)}

    @property
    def all_notes(self) -> list[str]:
        return [*self._driver_notes(), *self.notes]

    def render(self, format_name: str, width: int | None) -> str:
        rows = [
            [when(t, e), t.benchmark, self.where(t), direction(e.shift.ratio), what_changed(e)]
            for t, e in reversed(self._events)
        ]
        header = ["date", "benchmark", "cell", "change", "what changed"]
        return Listing([self.lead()], header, rows, self.all_notes, self._data).render(
            format_name, width
        )

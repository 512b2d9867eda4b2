"""The first bad value: confirm the ends, narrow, confirm the pair, then search what is left."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from ..model.answer import Change, Gauge, Probe, Step, Unresolved
from ..model.run import Options
from .narrowing import Narrower, Side
from .survey import Ends, Measure, OutOfTime, Survey, compare_ends

Route = Sequence[str]  # candidates in order, from a good one to a bad one

_MOST_NARROWINGS = 8  # for one gauge on one route
_NEGLIGIBLE = 0.2  # of the whole change: not worth more rounds, unless it shows


@dataclass
class Outcome:
    ends: Ends = field(default_factory=lambda: Ends({}, measured=False, same=False))
    steps: list[Step] = field(default_factory=list)
    path: list[Probe] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    out_of_time: bool = False

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(gap.change(gauge) for gauge, gap in self.ends.gaps.items())


@dataclass(frozen=True)
class _Stretch:
    low: int
    high: int
    gauges: tuple[Gauge, ...]
    levels: Mapping[Gauge, float]  # of its start


class _Search:
    """Over one route."""

    def __init__(
        self, route: Route, measure: Measure[str], options: Options, tell: Callable[[Probe], None]
    ) -> None:
        self._route, self._measure, self._options, self._tell = route, measure, options, tell
        self._narrower = Narrower(measure, options, tell=self._heard)
        self._narrowings = Counter[Gauge]()
        self._waiting: list[_Stretch] = []
        self.outcome = Outcome()

    def _heard(self, name: str, gauge: Gauge, side: Side, ratio: float | None, left: int) -> None:
        self.outcome.path.append(Probe(name, gauge.benchmark, side, ratio, left))
        self._tell(self.outcome.path[-1])

    def _gap(self, gauge: Gauge) -> float:
        return self.outcome.ends.gaps[gauge].estimate

    def _leave(self, low: int, high: int, gauge: Gauge, out_of_time: bool = False) -> None:
        ends = self._route[low], self._route[high]
        self.outcome.unresolved.append(
            Unresolved(*gauge, *ends, "budget" if out_of_time else "gradual")
        )

    def _split(self, stretch: _Stretch, low: int, high: int) -> None:
        """Measure the pair and the rest of its stretch afresh: the narrowing counts for nothing."""
        route, cuts = self._route, sorted({stretch.low, low, high, stretch.high})
        survey = Survey(self._measure, [route[cut] for cut in cuts], self._options)
        survey.settle(
            {gauge: _NEGLIGIBLE * abs(self._gap(gauge)) for gauge in stretch.gauges},
            [(route[a], route[b]) for a, b in itertools.pairwise(cuts)],
        )
        parts: dict[tuple[int, int], dict[Gauge, float]] = {}
        for gauge in stretch.gauges:
            usable = [cut for cut in cuts if survey.has(gauge, route[cut])]
            self._narrower.broken |= {(route[cut], gauge) for cut in set(cuts) - set(usable)}
            for start, end in itertools.pairwise(usable):
                rise = survey.between(gauge, route[start], route[end])
                if not survey.is_sure(rise) or rise.estimate * self._gap(gauge) < 0:
                    continue
                if self._narrower.is_one_link(route, start, end, gauge):
                    self.outcome.steps.append(
                        Step(
                            **asdict(rise.change(gauge)),
                            last_good=route[start],
                            first_bad=route[end],
                            untested=tuple(route[start + 1 : end]),
                            share=rise.estimate / self._gap(gauge),
                        )
                    )
                else:
                    level = survey.between(gauge, route[usable[0]], route[start]).estimate
                    parts.setdefault((start, end), {})[gauge] = stretch.levels[gauge] + level
        self._waiting += [_Stretch(*ends, tuple(levels), levels) for ends, levels in parts.items()]

    def _search(self, stretch: _Stretch) -> None:
        gauge, narrower = stretch.gauges[0], self._narrower
        self._narrowings[gauge] += 1
        if self._narrowings[gauge] > _MOST_NARROWINGS:
            if stretch.gauges[1:]:
                self._waiting.append(replace(stretch, gauges=stretch.gauges[1:]))
            return
        try:
            chain = self._route[stretch.low : stretch.high + 1]
            sign = math.copysign(1, self._gap(gauge))
            low, high = narrower.narrow(chain, gauge, sign, stretch.levels[gauge])
            self._split(stretch, stretch.low + low, stretch.low + high)
        except OutOfTime:
            self._leave(stretch.low + narrower.low, stretch.low + narrower.high, gauge, True)
            self._waiting.append(replace(stretch, gauges=stretch.gauges[1:]))
            raise

    def run(self, gauges: Sequence[Gauge]) -> Outcome:
        outcome, route, last = self.outcome, self._route, len(self._route) - 1
        try:
            outcome.ends = compare_ends(self._measure, route[0], route[-1], gauges, self._options)
            if gaps := outcome.ends.gaps:
                self._waiting.append(_Stretch(0, last, tuple(gaps), dict.fromkeys(gaps, 0.0)))
            while self._waiting:
                self._search(self._waiting.pop(0))
        except OutOfTime:
            outcome.out_of_time = True
            for stretch, gauge in ((s, gauge) for s in self._waiting for gauge in s.gauges):
                self._leave(stretch.low, stretch.high, gauge, True)
            return outcome
        for gauge in outcome.ends.gaps:
            if sum(s.share for s in outcome.steps if (s.benchmark, s.metric) == gauge) < 0.5:
                self._leave(0, last, gauge)
        place = {candidate: i for i, candidate in enumerate(route)}
        outcome.steps.sort(key=lambda step: place[step.first_bad])
        return outcome


def _refined(coarse: Sequence[Step], fine: Outcome) -> list[Step]:
    """A coarse step stands unless finer ones in its direction were confirmed."""
    steps = []
    for step in coarse:
        inside = [
            replace(each, share=each.share * step.share)
            for each in fine.steps
            if (each.benchmark, each.metric) == (step.benchmark, step.metric)
            and (each.ratio > 1) == (step.ratio > 1)
        ]
        steps += inside or [step]
    return steps


def bisect(
    routes: Iterable[Route],
    measure: Measure[str],
    gauges: Sequence[Gauge],
    options: Options,
    finer: Callable[[str, str], Iterable[Route]] = lambda *_: (),
    tell: Callable[[Probe], None] = lambda _: None,
) -> Outcome:
    """Takes the first route whose ends differ. `finer` gives routes that lie inside a step."""
    outcome = Outcome()
    for route in routes:
        outcome = _Search(route, measure, options, tell).run(gauges)
        if outcome.ends.gaps or outcome.out_of_time:
            break
    by_pair: dict[tuple[str, str], list[Step]] = {}
    for step in outcome.steps:
        by_pair.setdefault((step.last_good, step.first_bad), []).append(step)
    outcome.steps = []
    for pair, steps in by_pair.items():
        own = [Gauge(step.benchmark, step.metric) for step in steps]
        inside = () if outcome.out_of_time else finer(*pair)
        fine = bisect(inside, measure, own, options, finer, tell)
        outcome.steps += _refined(steps, fine)
        outcome.path += fine.path
        outcome.unresolved += fine.unresolved
        outcome.out_of_time |= fine.out_of_time
    return outcome

"""The first bad value: confirm the ends, narrow, confirm the pair, then search what is left."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ...model.answer import BisectStep, Probe, Quantity, Unresolved
from ...stats.rates import CONFIDENCE
from .narrowing import Narrower
from .symptom import Ends, Experiment, OutOfTime, ProbeSide, Symptom, compare_ends

Route = Sequence[str]  # candidates in order, from a good one to a bad one

_OTHER_SIDE: dict[ProbeSide, ProbeSide] = {"good": "bad", "bad": "good"}
NEGLIGIBLE = 0.2  # of the whole change: not worth more rounds, unless it shows
_MOST_NARROWINGS = 8  # for one quantity on one route
_EXPLAINED = (0.5, 1.5)  # of the whole change. Outside it, the steps are not the whole story


@dataclass
class BisectOutcome:
    steps: list[BisectStep] = field(default_factory=list)
    undone: list[tuple[BisectStep, BisectStep]] = field(default_factory=list)
    opposite: list[BisectStep] = field(default_factory=list)
    path: list[Probe] = field(default_factory=list)
    order: list[str] = field(default_factory=list)  # of the ends and the probes, along the route
    unresolved: list[Unresolved] = field(default_factory=list)
    out_of_time: bool = False


@dataclass(frozen=True)
class _Stretch:
    low: int
    high: int
    quantities: tuple[Quantity, ...]
    levels: Mapping[Quantity, float]  # of its start
    rises: Mapping[Quantity, float]  # from there to its end


def _cancel(earlier: BisectStep, later: BisectStep) -> bool:
    """Whether what the two leave is negligible, or within their noise."""
    sized = [(s.ratio, s.interval[1] / s.ratio) for s in (earlier, later) if s.ratio and s.interval]
    left, noise = sum(math.log(r) for r, _ in sized), math.hypot(*(math.log(m) for _, m in sized))
    is_opposite = earlier.share * later.share < 0
    return is_opposite and (abs(earlier.share + later.share) < NEGLIGIBLE or abs(left) < noise)


class _Bisecting:
    """Over one route."""

    def __init__(
        self,
        route: Route,
        symptom: Symptom[str],
        ends: Ends,
        tell: Callable[[Probe], None],
        rebuild: Callable[[str], bool],
        least_share: float,
    ) -> None:
        self._rebuild, self._least_share = rebuild, least_share
        self._route, self._symptom, self._gaps, self._tell = route, symptom, ends.contrasts, tell
        self._narrower = Narrower(symptom, ends.contrasts, tell=self._heard)
        self._narrowings = Counter[Quantity]()
        self._waiting: list[_Stretch] = []
        self._goes_back = False
        self.outcome = BisectOutcome()

    def _heard(
        self, name: str, quantity: Quantity, side: ProbeSide, ratio: float | None, left: int
    ) -> None:
        if self._goes_back:  # the stretch then starts at its worse end
            side = _OTHER_SIDE.get(side, side)
        self.outcome.path.append(Probe(name, quantity.benchmark, side, ratio, left))
        self._tell(self.outcome.path[-1])

    def _gap(self, quantity: Quantity) -> float:
        return self._gaps[quantity].size

    def _leave(
        self,
        low: int,
        high: int,
        quantity: Quantity,
        why: Literal["budget", "gradual", "overshoot"],
    ) -> None:
        self.outcome.unresolved.append(
            Unresolved(*quantity, self._route[low], self._route[high], why)
        )

    def _rebuild_ends_of(self, link: tuple[int, int]) -> bool:
        """Whether a build was replaced, so that what was measured of it no longer counts."""
        replaced = [self._rebuild(self._route[end]) for end in link]
        return any(replaced)

    def _measured_afresh(self, stretch: _Stretch, before: Route, after: Route) -> Experiment[str]:
        """The narrowing has put the step between the two."""
        (first, *others), points = stretch.quantities, [*before, *after]
        experiment = self._symptom.experiment(points)
        if not others and experiment.splits(first, after if stretch.rises[first] > 0 else before):
            return experiment
        pairs = list(itertools.pairwise(points))
        within = {each: NEGLIGIBLE * abs(self._gap(each)) for each in stretch.quantities}
        experiment.settle(within, pairs)

        def may_hide_a_step(quantity: Quantity) -> bool:
            """The parts that surely changed don't add up to the stretch, and noise may be why."""
            rises = [
                experiment.between(quantity, *p) for p in pairs if experiment.has(quantity, *p)
            ]
            missing = stretch.rises[quantity] - sum(r.size for r in rises if experiment.is_sure(r))
            unsure = sum(r.at_most(1 - CONFIDENCE) for r in rises if not experiment.is_sure(r))
            return min(abs(missing), unsure) > within[quantity]

        while unexplained := list(filter(may_hide_a_step, stretch.quantities)):
            if not experiment.look_again(unexplained):
                break
        return experiment

    def _split(self, stretch: _Stretch, low: int, high: int) -> None:
        """Measure the pair and the rest of its stretch afresh: the narrowing counts for nothing."""
        route, cuts = self._route, sorted({stretch.low, low, high, stretch.high})
        if self._narrower.is_one_link(route, low, high, stretch.quantities[0]):
            self._rebuild_ends_of((low, high))
        names, place = [route[cut] for cut in cuts], cuts.index(high)
        experiment = self._measured_afresh(stretch, names[:place], names[place:])
        parts: dict[tuple[int, int], tuple[dict[Quantity, float], dict[Quantity, float]]] = {}
        outdated: set[int] = set()  # measured in a build that has been replaced since
        for quantity in stretch.quantities:
            usable = [cut for cut in cuts if experiment.has(quantity, route[cut])]
            self._narrower.broken |= {(route[cut], quantity) for cut in set(cuts) - set(usable)}
            for start, end in itertools.pairwise(usable):
                rise = experiment.between(quantity, route[start], route[end])
                # A change the other way is followed too, since it may be taking a step back.
                if not experiment.is_sure(rise):
                    continue
                is_one_link = self._narrower.is_one_link(route, start, end, quantity)
                if is_one_link and self._rebuild_ends_of((start, end)):
                    outdated |= {start, end}
                if is_one_link and not outdated & {start, end}:
                    self.outcome.steps.append(
                        BisectStep(
                            **experiment.gap(quantity, route[start], route[end]).as_change(),
                            last_good=route[start],
                            first_bad=route[end],
                            untested=tuple(route[start + 1 : end]),
                            share=rise.size / self._gap(quantity),
                        )
                    )
                else:
                    level = experiment.between(quantity, route[usable[0]], route[start]).size
                    levels, rises = parts.setdefault((start, end), ({}, {}))
                    levels[quantity], rises[quantity] = stretch.levels[quantity] + level, rise.size
        self._waiting += [_Stretch(*ends, tuple(own[0]), *own) for ends, own in parts.items()]

    def _search(self, stretch: _Stretch) -> None:
        quantity, narrower = stretch.quantities[0], self._narrower
        self._narrowings[quantity] += 1
        if self._narrowings[quantity] > _MOST_NARROWINGS:
            if stretch.quantities[1:]:
                self._waiting.append(replace(stretch, quantities=stretch.quantities[1:]))
            return
        try:
            chain = self._route[stretch.low : stretch.high + 1]
            sign = math.copysign(1, stretch.rises[quantity])
            self._goes_back = sign * self._gap(quantity) < 0
            low, high = narrower.narrow(chain, quantity, sign, stretch.levels[quantity])
            self._split(stretch, stretch.low + low, stretch.low + high)
        except OutOfTime:
            self._leave(stretch.low + narrower.low, stretch.low + narrower.high, quantity, "budget")
            self._waiting.append(replace(stretch, quantities=stretch.quantities[1:]))
            raise

    def _is_worth_searching(self, stretch: _Stretch) -> bool:
        steps = self.outcome.steps
        return any(
            abs(rise / self._gap(quantity)) >= self._least_share
            or sum(step.share for step in steps if step.quantity == quantity) < _EXPLAINED[0]
            for quantity, rise in stretch.rises.items()
        )

    def _reconcile(self) -> None:
        """Holds the steps against the whole change. One that a later step undoes is no cause."""
        outcome, place = self.outcome, {candidate: i for i, candidate in enumerate(self._route)}
        confirmed = sorted(outcome.steps, key=lambda step: place[step.first_bad])
        lasting = []
        for quantity in self._gaps:
            standing: list[BisectStep] = []
            for step in (step for step in confirmed if step.quantity == quantity):
                if earlier := next((s for s in reversed(standing) if _cancel(s, step)), None):
                    standing.remove(earlier)
                    outcome.undone.append((earlier, step))
                else:
                    standing.append(step)
            lasting += [step for step in standing if step.share > 0]
            outcome.opposite += [step for step in standing if step.share < 0]
            explained = sum(step.share for step in standing)
            if not (outcome.out_of_time or _EXPLAINED[0] <= explained <= _EXPLAINED[1]):
                why: Literal["gradual", "overshoot"] = "gradual" if explained < 1 else "overshoot"
                self._leave(0, len(self._route) - 1, quantity, why)
        outcome.steps = [step for step in confirmed if step in lasting]

    def run(self) -> BisectOutcome:
        outcome, route = self.outcome, self._route
        if rises := {quantity: gap.size for quantity, gap in self._gaps.items()}:
            levels = dict.fromkeys(rises, 0.0)
            self._waiting.append(_Stretch(0, len(route) - 1, tuple(rises), levels, rises))
        try:
            while self._waiting:
                if self._is_worth_searching(stretch := self._waiting.pop(0)):
                    self._search(stretch)
        except OutOfTime:
            outcome.out_of_time = True
            for stretch, quantity in (
                (s, quantity) for s in self._waiting for quantity in s.quantities
            ):
                self._leave(stretch.low, stretch.high, quantity, "budget")
        self._reconcile()
        tried = {route[0], route[-1], *(probe.candidate for probe in outcome.path)}
        outcome.order = [candidate for candidate in route if candidate in tried]
        return outcome


def bisect(
    route: Route,
    symptom: Symptom[str],
    ends: Ends,
    finer: Callable[[str, str], Iterable[Route]] = lambda *_: (),
    tell: Callable[[Probe], None] = lambda _: None,
    rebuild: Callable[[str], bool] = lambda _: False,
    least_share: float = 0.0,
) -> BisectOutcome:
    """`finer` gives routes that lie inside a step. The first whose ends show that step is taken.

    `rebuild` replaces an incremental build with a clean one, and says whether it had to.
    Once most of the change is placed, a part of it below `least_share` is not searched.
    """

    def inside(steps: Sequence[BisectStep]) -> BisectOutcome:
        rises = {s.quantity: s.share * ends.contrasts[s.quantity].size for s in steps}
        try:
            for each in finer(steps[0].last_good, steps[0].first_bad):
                own = compare_ends(symptom, each[0], each[-1], list(rises))
                if (own := own.only("slower" if max(rises.values()) > 0 else "faster")).gaps:
                    return bisect(each, symptom, own, finer, tell, rebuild, least_share)
        except OutOfTime:
            return BisectOutcome(out_of_time=True)
        return BisectOutcome()

    outcome = _Bisecting(route, symptom, ends, tell, rebuild, least_share).run()
    by_pair: dict[tuple[str, str], list[BisectStep]] = {}
    for step in outcome.steps:
        by_pair.setdefault((step.last_good, step.first_bad), []).append(step)
    outcome.steps = []
    for (_, first_bad), steps in by_pair.items():
        fine = BisectOutcome() if outcome.out_of_time else inside(steps)
        for step in steps:  # it stands unless finer ones were confirmed
            own = [each for each in fine.steps if each.quantity == step.quantity]
            outcome.steps += [replace(s, share=s.share * step.share) for s in own] or [step]
        outcome.undone += fine.undone
        outcome.opposite += fine.opposite
        outcome.path += fine.path
        if first_bad in outcome.order:
            end = outcome.order.index(first_bad)
            outcome.order[end:end] = fine.order[1:-1]
        outcome.unresolved += fine.unresolved
        outcome.out_of_time |= fine.out_of_time
    return outcome


def narrowed(route: Route, path: Sequence[Probe]) -> tuple[str, str]:
    """The last good candidate and the first bad one, by probes that nothing has confirmed."""
    places = {c: [p.side for p in path if p.candidate == c][-1:] for c in route}
    bad = next((i for i, c in enumerate(route) if places[c] == ["bad"]), len(route) - 1)
    good = max((i for i, c in enumerate(route[:bad]) if places[c] == ["good"]), default=0)
    return route[good], route[bad]

"""The first bad value: confirm the ends, narrow, confirm the pair, then search what is left."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from ...model.answer import BisectStep, Change, Probe, Quantity, Unresolved
from ...model.run import Options
from .experiment import (
    ROUNDS_A_LOOK,
    Ends,
    Experiment,
    Measure,
    OutOfTime,
    at_most,
    change_of,
    compare_ends,
)
from .narrowing import Narrower, ProbeSide
from .reconcile import NEGLIGIBLE, reconcile

Route = Sequence[str]  # candidates in order, from a good one to a bad one

_OTHER_SIDE: dict[ProbeSide, ProbeSide] = {"good": "bad", "bad": "good"}
_MOST_NARROWINGS = 8  # for one quantity on one route
_EXPLAINED = (0.5, 1.5)  # of the whole change. Outside it, the steps are not the whole story


@dataclass
class BisectOutcome:
    ends: Ends = field(default_factory=Ends)
    route_ends: tuple[str, ...] = ()
    steps: list[BisectStep] = field(default_factory=list)
    undone: list[tuple[BisectStep, BisectStep]] = field(default_factory=list)
    opposite: list[BisectStep] = field(default_factory=list)
    path: list[Probe] = field(default_factory=list)
    order: list[str] = field(default_factory=list)  # of the ends and the probes, along the route
    unresolved: list[Unresolved] = field(default_factory=list)
    out_of_time: bool = False

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(change_of(gap, quantity) for quantity, gap in self.ends.followed.items())


@dataclass(frozen=True)
class _Stretch:
    low: int
    high: int
    quantities: tuple[Quantity, ...]
    levels: Mapping[Quantity, float]  # of its start
    rises: Mapping[Quantity, float]  # from there to its end


class _Search:
    """Over one route."""

    def __init__(
        self,
        route: Route,
        measure: Measure[str],
        options: Options,
        tell: Callable[[Probe], None],
        rebuild: Callable[[str], bool],
    ) -> None:
        self._rebuild = rebuild
        self._route, self._measure, self._options, self._tell = route, measure, options, tell
        self._narrower = Narrower(measure, options, tell=self._heard)
        self._narrowings = Counter[Quantity]()
        self._waiting: list[_Stretch] = []
        self._goes_back = False
        self.outcome = BisectOutcome(route_ends=(route[0], route[-1]))

    def _heard(
        self, name: str, quantity: Quantity, side: ProbeSide, ratio: float | None, left: int
    ) -> None:
        if self._goes_back:  # the stretch then starts at its worse end
            side = _OTHER_SIDE.get(side, side)
        self.outcome.path.append(Probe(name, quantity.benchmark, side, ratio, left))
        self._tell(self.outcome.path[-1])

    def _gap(self, quantity: Quantity) -> float:
        return self.outcome.ends.followed[quantity].size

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

    def _measured_afresh(self, stretch: _Stretch, points: Route) -> Experiment[str]:
        experiment = Experiment(self._measure, points, self._options)
        pairs = list(itertools.pairwise(points))
        within = {each: NEGLIGIBLE * abs(self._gap(each)) for each in stretch.quantities}
        experiment.settle(within, pairs)

        def may_hide_a_step(quantity: Quantity) -> bool:
            """The parts that surely changed don't add up to the stretch, and noise may be why."""
            rises = [
                experiment.between(quantity, *p) for p in pairs if experiment.has(quantity, *p)
            ]
            missing = stretch.rises[quantity] - sum(r.size for r in rises if experiment.is_sure(r))
            room = sum(at_most(rise) for rise in rises if not experiment.is_sure(rise))
            return min(abs(missing), room) > within[quantity]

        while unexplained := list(filter(may_hide_a_step, stretch.quantities)):
            if not experiment.more(unexplained, ROUNDS_A_LOOK):
                break
        return experiment

    def _split(self, stretch: _Stretch, low: int, high: int) -> None:
        """Measure the pair and the rest of its stretch afresh: the narrowing counts for nothing."""
        route, cuts = self._route, sorted({stretch.low, low, high, stretch.high})
        if self._narrower.is_one_link(route, low, high, stretch.quantities[0]):
            self._rebuild_ends_of((low, high))
        experiment = self._measured_afresh(stretch, [route[cut] for cut in cuts])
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
                            **asdict(change_of(rise, quantity)),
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

    def _reconcile(self) -> None:
        outcome, place = self.outcome, {candidate: i for i, candidate in enumerate(self._route)}
        confirmed = sorted(outcome.steps, key=lambda step: place[step.first_bad])
        lasting = []
        for quantity in outcome.ends.followed:
            found = reconcile([step for step in confirmed if step.quantity == quantity])
            lasting += found.lasting
            outcome.undone += found.undone
            outcome.opposite += found.opposite
            explained = sum(step.share for step in (*found.lasting, *found.opposite))
            if not (outcome.out_of_time or _EXPLAINED[0] <= explained <= _EXPLAINED[1]):
                why: Literal["gradual", "overshoot"] = "gradual" if explained < 1 else "overshoot"
                self._leave(0, len(self._route) - 1, quantity, why)
        outcome.steps = [step for step in confirmed if step in lasting]

    def run(self, quantities: Sequence[Quantity], known: Ends | None) -> BisectOutcome:
        outcome, route = self.outcome, self._route
        try:
            outcome.ends = known or compare_ends(
                self._measure, route[0], route[-1], quantities, self._options
            )
            self._narrower.gaps = outcome.ends.followed
            if rises := {quantity: gap.size for quantity, gap in outcome.ends.followed.items()}:
                levels = dict.fromkeys(rises, 0.0)
                self._waiting.append(_Stretch(0, len(route) - 1, tuple(rises), levels, rises))
            while self._waiting:
                self._search(self._waiting.pop(0))
        except OutOfTime:
            outcome.out_of_time = True
            for stretch, quantity in (
                (s, quantity) for s in self._waiting for quantity in s.quantities
            ):
                self._leave(stretch.low, stretch.high, quantity, "budget")
        self._reconcile()
        tried = {*outcome.route_ends, *(probe.candidate for probe in outcome.path)}
        outcome.order = [candidate for candidate in route if candidate in tried]
        return outcome


def _refined(coarse: Sequence[BisectStep], fine: BisectOutcome) -> list[BisectStep]:
    """A coarse step stands unless finer ones in its direction were confirmed."""
    steps = []
    for step in coarse:
        inside = [
            replace(each, share=each.share * step.share)
            for each in fine.steps
            if each.quantity == step.quantity and (each.ratio > 1) == (step.ratio > 1)
        ]
        steps += inside or [step]
    return steps


def bisect(
    routes: Iterable[Route],
    measure: Measure[str],
    quantities: Sequence[Quantity],
    options: Options,
    finer: Callable[[str, str], Iterable[Route]] = lambda *_: (),
    tell: Callable[[Probe], None] = lambda _: None,
    rebuild: Callable[[str], bool] = lambda _: False,
    known: Ends | None = None,
) -> BisectOutcome:
    """Takes the first route whose ends differ. `finer` gives routes that lie inside a step.

    `rebuild` replaces an incremental build with a clean one, and says whether it had to.
    """
    outcome = BisectOutcome()
    for route in routes:
        outcome = _Search(route, measure, options, tell, rebuild).run(quantities, known)
        if outcome.ends.followed or outcome.out_of_time:
            break
    by_pair: dict[tuple[str, str], list[BisectStep]] = {}
    for step in outcome.steps:
        by_pair.setdefault((step.last_good, step.first_bad), []).append(step)
    outcome.steps = []
    for pair, steps in by_pair.items():
        own = [step.quantity for step in steps]
        inside = () if outcome.out_of_time else finer(*pair)
        fine = bisect(inside, measure, own, options, finer, tell, rebuild)
        outcome.steps += _refined(steps, fine)
        outcome.undone += fine.undone
        outcome.opposite += fine.opposite
        outcome.path += fine.path
        if pair[1] in outcome.order:
            end = outcome.order.index(pair[1])
            outcome.order[end:end] = fine.order[1:-1]
        outcome.unresolved += fine.unresolved
        outcome.out_of_time |= fine.out_of_time
    return outcome

"""Pairs that changed -> findings. This groups and sizes what was decided, and decides nothing."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..model.findings import Finding
from ..stats.arrays import Bools, Floats, Ints
from ..stats.budget import Decision
from ..stats.contrast import Contrast
from ..stats.rates import CONFIDENCE, FALSE_FINDING_RATE
from .causes import Hypothesis, causes_of, distinct, separating_cells
from .design import Move
from .pairs import DecidedSeries


def _with_shares(findings: list[Finding]) -> list[Finding]:
    """Causes that have no axis in common multiply, so their logs add up to the whole."""
    shared = []
    for kind in ("slower", "faster"):
        alike = [finding for finding in findings if finding.kind == kind]
        axes = [axis for finding in alike for axis in finding.cause]
        if len(alike) > 1 and len(set(axes)) == len(axes):
            whole = sum(finding.size for finding in alike)
            alike = [replace(finding, share=finding.size / whole) for finding in alike]
        shared += alike
    return shared


class Attribution:
    """Of one series."""

    def __init__(self, decided: DecidedSeries) -> None:
        self._decided, self._design, self._found = decided, decided.design, decided.decisions
        alone = self._found.unpaired_levels
        self._level = alone.estimate if alone else self._found.fit.level
        self._half_threshold = float(np.min(self._found.budget.threshold)) / 2
        causes = [cause for move in self._design.moves for cause in self._causes_of(move)]
        self._causes = distinct(causes, self._design, self._level)

    def _pooled_steps(self, old: Ints, new: Ints, sign: int, changed: Bools) -> Floats | None:
        """The differences with their noise pooled away, where pooling sees the change at all."""
        level, hosts = self._found.pooled_level, self._design.hosts
        if level is None or (hosts[old] != hosts[new]).any():
            return None
        steps = level[new] - level[old]
        return steps if (sign * steps[changed] > self._half_threshold).all() else None

    def _unchanged(self, move: Move, sign: int, changed: Bools) -> Bools:
        """The pairs that a cause must leave out. One just short of the threshold is not."""
        own, decision = self._found.contrast[move.places], self._found.decision[move.places]
        sizes, typical = sign * own.estimate, np.median(sign * own.estimate[changed])
        steps = self._pooled_steps(move.old, move.new, sign, changed)
        if steps is None:
            apart = (sizes < typical / 2) & (sizes + own.margin(1 - CONFIDENCE) < typical)
        else:
            apart = ~changed & (sign * steps < self._half_threshold)
            # A noisy cell can fall out of a group by chance, which would add a false condition.
            if apart.any():
                mean = self._mean(move.old[apart], move.new[apart])
                apart &= sign * mean.size + float(mean.margin(FALSE_FINDING_RATE)) < typical
        decided_otherwise = (decision != Decision.UNDECIDED) & (sizes < typical / 2)
        return np.asarray(~changed & (apart | decided_otherwise))

    def _causes_of(self, move: Move) -> Iterator[Hypothesis]:
        decision, own = self._found.decision[move.places], self._found.contrast[move.places]
        usable = (own.degrees > 0) & ~self._decided.doubted[move.places]
        for sign, wanted in ((1, Decision.SLOWER), (-1, Decision.FASTER)):
            if (changed := decision == wanted).any():
                unchanged = usable & self._unchanged(move, sign, changed)
                rest = usable & ~changed & ~unchanged
                yield from causes_of(
                    self._design, move, sign, changed, unchanged, rest, self._level
                )

    def _mean(self, old: Ints, new: Ints) -> Contrast:
        hosts = self._design.hosts
        return self._found.mean_difference(old, new, bool((hosts[old] != hosts[new]).any()))

    def _finding(self, cause: Hypothesis) -> Finding:
        """Its ratio is that of the table: the mean over the pairs that changed like its first."""
        design, ids, sign = self._design, self._decided.ids, cause.sign
        changed = self._found.decision[cause.pairs] > Decision.SAME
        changed[0] = True
        own = self._level[cause.new] - self._level[cause.old]
        steps = self._pooled_steps(cause.old, cause.new, sign, changed)
        alike = np.ones_like(changed) if steps is None else np.isclose(steps, steps[0])
        alpha = self._found.budget.interval_alpha
        # Pairs that are too noisy to decide must not drown those that were decided.
        for chosen in (alike, alike & changed):
            size = self._mean(cause.old[chosen], cause.new[chosen])
            if sign * size.size > max(float(size.margin(alpha)), 2 * self._half_threshold):
                break
        if sign * size.size <= size.margin(alpha):  # few rounds, and only pooling could tell
            alpha = FALSE_FINDING_RATE
        if steps is None:
            sizes = np.append(own[changed], size.size)
        else:  # after few rounds, pooling may take pairs that are plainly unlike for one group
            sizes = steps - steps[0] + size.size
            is_apart = np.abs(own - sizes) > self._found.contrast[cause.pairs].margin(alpha)
            sizes = np.append(sizes, own[changed & is_apart])
        return Finding(
            benchmark=self._decided.series.benchmark,
            metric=self._decided.series.metric,
            ratio=size.ratio,
            interval=size.interval(alpha),
            cause={axis: str(value) for axis, value in design.named(cause.values).items()},
            old=design.named(cause.old_values),
            confounded=cause.confounded,
            ends=(ids[cause.old[0]], ids[cause.new[0]]),
            pairs=tuple((ids[a], ids[b]) for a, b in zip(cause.old, cause.new, strict=True)),
            pairs_agreeing=int((sign * own > 0).sum()),
            ratios=(math.exp(sizes.min()), math.exp(sizes.max())),
            separating=tuple(map(design.named, separating_cells(cause, design)))
            if cause.confounded
            else (),
        )

    def findings(self) -> list[Finding]:
        return _with_shares(list(map(self._finding, self._causes)))

    def _rebound(self, cause: Hypothesis) -> Hypothesis | None:
        """The first later value of a speed-up's axis at which the cells are slower again."""
        (axis,) = cause.old_values
        budget = replace(self._found.budget, threshold=2 * self._half_threshold)
        for code in range(cause.values[axis] + 1, int(self._design.codes[:, axis].max()) + 1):
            rows = [self._design.row_with(row, {axis: code}) for row in cause.new.tolist()]
            if not any(exists := [row is not None for row in rows]):
                continue
            old, new = cause.new[exists], np.array([row for row in rows if row is not None])
            rise = self._mean(old, new)
            if rise.size > 0 and budget.is_change(rise):
                was, values = {axis: cause.values[axis]}, {**cause.values, axis: code}
                return Hypothesis(1, was, values, False, cause.pairs[exists], old, new)
        return None

    def rebounds(self) -> list[Finding]:
        """No pair of the verdict shows these, since each value is compared with the baseline."""
        nearest: dict[str, Hypothesis] = {}
        for cause in self._causes:
            is_plain = cause.sign < 0 and len(cause.old_values) == 1 and not cause.confounded
            if is_plain and (rebound := self._rebound(cause)):
                nearest[repr(rebound.values)] = rebound  # later speed-ups come later
        return list(map(self._finding, nearest.values()))

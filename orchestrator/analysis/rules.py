"""The fewest rules of the form "these cells differ from the rest" that explain a series' levels.

Cells that no rule tells apart are pooled, which is what lets a change in one cell of many be
seen. The rules only remove noise: causes.py names causes, from matched pairs.
"""

import math
from dataclasses import dataclass

import numpy as np

from .design import MAX_ORDER, Design
from .levels import Levels, critical
from .series import Bools, Floats

_BEAM = 8
_MAX_RULES = 32
_SUSPECT_RATE = 0.05  # for one series


@dataclass(frozen=True, eq=False)
class Rule:
    mask: Bools
    share: float  # of the series' error rate


class Model:
    """Weighted least squares of the levels on the rules, with a constant for each block."""

    def __init__(self, levels: Levels, rules: list[Rule]) -> None:
        self.levels, self.rules = levels, rules
        blocks = [levels.block == block for block in np.unique(levels.block)]
        self.columns: Floats = np.array([*(rule.mask for rule in rules), *blocks], dtype=float).T
        self.roots = np.sqrt(levels.count / levels.variance)
        self.basis, triangle = np.linalg.qr(self.columns * self.roots[:, None])
        self.solver: Floats = np.linalg.solve(triangle, self.basis.T * self.roots)
        self.coefficients: Floats = self.solver @ levels.level
        self.fitted: Floats = self.columns @ self.coefficients
        self.residuals = (levels.level - self.fitted) * self.roots
        self.squares = float(self.residuals @ self.residuals)

    @property
    def score(self) -> float:
        return self.squares - 2 * sum(math.log(rule.share / 1000) for rule in self.rules)

    @property
    def misfit(self) -> float:
        """Widens errors where pooled cells differ by more than their noise."""
        spare = self.columns.shape[0] - self.columns.shape[1]
        clear = spare and self.squares > spare + 3 * math.sqrt(2 * spare)
        return math.sqrt(self.squares / spare) if clear else 1.0

    def evidence(self, index: int, alpha: float) -> float:
        """A rule's size over the size that it needs at that level: above 1 is significant."""
        error, degrees = self.levels.uncertainty(self.solver[index])
        needed = error * critical(degrees, alpha * self.rules[index].share)
        return float(abs(self.coefficients[index]) / needed)

    def gains(self, conditions: Floats, within: Bools) -> tuple[Floats, Floats]:
        """For each condition narrowed to `within`: the fall in squares, and the coefficient."""
        roots = self.roots * within
        sums = conditions @ np.column_stack(
            [roots * self.residuals, roots * self.roots, self.basis * roots[:, None]]
        )
        novelty = sums[:, 1] - (sums[:, 2:] ** 2).sum(axis=1)
        novelty = np.where(novelty > 1e-7 * sums[:, 1], novelty, np.inf)
        return sums[:, 0] ** 2 / novelty, sums[:, 0] / novelty


class Search:
    def __init__(self, design: Design, levels: Levels, alpha: float, least: float) -> None:
        self._design, self._levels, self._alpha, self._least = design, levels, alpha, least

    def _best_rule(self, model: Model, max_order: int) -> Rule | None:
        """Beam search, one more condition at a time. A rule pays for the rivals of its order."""
        (conditions, axes), shares = self._design.conditions, self._design.shares
        everything = np.ones(conditions.shape[1], dtype=bool)
        best: tuple[float, Rule | None] = (-math.inf, None)

        def consider(masks: Floats, within: Bools, share: float, allowed: Bools) -> Floats:
            nonlocal best
            gains, sizes = model.gains(masks, within)
            gains = np.where(allowed, gains, -1.0)
            worthwhile = np.where(allowed & (np.abs(sizes) >= self._least), gains, -math.inf)
            i = int(worthwhile.argmax())
            if (score := worthwhile[i] + 2 * math.log(share)) > best[0]:
                best = score, Rule((masks[i] > 0) & within, share)
            return gains

        beam: list[tuple[Bools, tuple[int, ...]]] = [(everything, ())]
        for order in (order for order in range(1, max_order + 1) if order in shares):
            gains = np.array(
                [
                    consider(conditions, mask, shares[order], ~np.isin(axes, used))
                    for mask, used in beam
                ]
            )
            grown: dict[bytes, tuple[Bools, tuple[int, ...]]] = {}
            for flat in np.argsort(-gains, axis=None, kind="stable")[: _BEAM * order].tolist():
                (mask, used), i = beam[flat // len(axes)], flat % len(axes)
                if axes[i] not in used and len(grown) < _BEAM:
                    narrowed = mask & (conditions[i] > 0)
                    grown.setdefault(narrowed.tobytes(), (narrowed, (*used, int(axes[i]))))
            if not (beam := list(grown.values())):
                break
        if max_order > 1 and 0 in shares:
            lone = np.arange(len(everything)) == np.abs(model.residuals).argmax()
            consider(lone[None].astype(float), everything, shares[0], everything[:1])
        return best[1]

    def _extended(self, model: Model, alpha: float, max_order: int = MAX_ORDER) -> Model | None:
        rule = self._best_rule(model, max_order)
        larger = rule and Model(self._levels, [*model.rules, rule])
        return larger if larger and larger.evidence(len(model.rules), alpha) > 1 else None

    def _grown(self, model: Model, max_order: int = MAX_ORDER) -> Model:
        while len(model.rules) < _MAX_RULES and (
            larger := self._extended(model, self._alpha, max_order)
        ):
            model = larger
        return model

    def _pruned(self, model: Model) -> Model:
        while model.rules:
            weakest = min(range(len(model.rules)), key=lambda i: model.evidence(i, self._alpha))
            if model.evidence(weakest, self._alpha) > 1:
                break
            model = Model(self._levels, model.rules[:weakest] + model.rules[weakest + 1 :])
        return model

    def _revised(self, model: Model) -> Model:
        """A rule chosen early may only approximate one that is plain once the rest are known."""
        for rule in list(model.rules) if 1 < len(model.rules) <= 8 else ():
            others = Model(self._levels, [other for other in model.rules if other is not rule])
            if replacement := self._best_rule(others, MAX_ORDER):
                rival = Model(self._levels, [*others.rules, replacement])
                model = rival if rival.score < model.score - 1e-6 else model
        return self._pruned(model)

    def fit(self) -> tuple[Model, Model | None]:
        """The model, and the same with one more rule where a weaker test suspects one."""
        empty = Model(self._levels, [])
        if self._levels.degrees.sum() < 1:
            return empty, None
        if not (suspected := self._extended(empty, _SUSPECT_RATE)):
            return empty, None
        starts = [empty]
        if len(self._design.axes) > 1 and (main_effects := self._grown(empty, 1)).rules:
            starts.append(main_effects)
        model = min(
            (self._revised(self._pruned(self._grown(s))) for s in starts), key=lambda m: m.score
        )
        return model, self._extended(model, _SUSPECT_RATE) if model.rules else suspected

"""Tries settings in a living process: a few steps with each, again and again."""

from __future__ import annotations

import random
import time
from typing import Any, Iterator, Mapping, Sequence

from .. import settings
from ..results import Profile
from ..script.torch_state import synchronize
from .inspection import for_a_while

_BLOCK_SECONDS = 0.2
_FEWEST_PASSES, _MOST_PASSES, _SECONDS = 4, 12, 8.0


class SwitchTrials:
    def __init__(self, switches: Sequence[Sequence[str]]) -> None:
        self._switches = [{}, *({name: value} for name, value in switches)]
        self._passes: list[tuple[float, ...]] = []
        self._steps = self._in_passes()

    def meet(self, torch: Any, given: Mapping[str, str]) -> None:
        self._torch = torch

    def _in_passes(self) -> Iterator[None]:
        own, order = settings.read(self._torch), list(enumerate(self._switches))
        shuffler, deadline = random.Random(0), time.perf_counter() + _SECONDS
        for number in range(_MOST_PASSES + 1):
            if number > _FEWEST_PASSES and time.perf_counter() > deadline:
                return
            seconds = {}
            for place, switch in shuffler.sample(order, len(order)):
                settings.write(self._torch, {**own, **switch})
                synchronize()
                began = time.perf_counter()
                for steps in for_a_while(_BLOCK_SECONDS):  # noqa: B007
                    yield
                synchronize()
                seconds[place] = (time.perf_counter() - began) / steps
            if number:  # the first warms each up
                self._passes.append(tuple(seconds[place] for place in sorted(seconds)))

    def goes_on(self) -> bool:
        return next(self._steps, False) is None

    def result(self) -> Profile:
        return Profile(switched=tuple(self._passes))

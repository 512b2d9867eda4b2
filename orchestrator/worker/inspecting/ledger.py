"""Which place holds how much of one device's memory. Pure.

A tensor's owner is known exactly. For the rest there is only the level: a rise belongs to the place
that was running. A fall goes to the latest rise of its size, or else to the latest of its kind:
within a call to torch, or outside one.
"""

from __future__ import annotations

from collections import Counter
from typing import Callable, Generic, Hashable, TypeVar

Place = TypeVar("Place", bound=Hashable)

_GRAIN = 32 << 10
_ALIKE = 160 << 10  # the kernel counts resident pages in batches
_LARGE = 1 << 20  # and so beyond chance
_SEARCHED = 200  # rises
_MOST_PERIODS = 32


class Ledger(Generic[Place]):
    def __init__(self, level: int) -> None:
        self._held: Counter[Place] = Counter()
        self._rises: tuple[list[tuple[Place, int]], ...] = [], []  # outside torch, and within
        self._level = self._peak = level  # as far as it is accounted for
        self._before = level  # the latest reading
        self.at_the_peak: Counter[Place] = Counter()
        # The least that each place held, in each period. Time is counted in allocations.
        self._floors: list[Counter[Place]] = [Counter()]
        self._allocations, self._period = 0, 1

    def add(self, place: Place, size: int) -> None:
        self._held[place] += size
        self._level += size
        self._allocations += 1
        if self._allocations % self._period == 0:
            if len(self._floors) == _MOST_PERIODS:
                self._floors = [a & b for a, b in zip(self._floors[::2], self._floors[1::2])]
                self._period *= 2
            self._floors.append(+self._held)

    def remove(self, place: Place, size: int) -> None:
        self._held[place] -= size
        self._level -= size
        self._floors[-1][place] = min(self._floors[-1][place], self._held[place])

    def _fall(self, size: int, in_torch: bool) -> None:
        own, other = self._rises[in_torch], self._rises[not in_torch]
        for rises in (own, other):
            latest = range(len(rises) - 1, max(len(rises) - _SEARCHED, 0) - 1, -1)
            alike = (n for n in latest if abs(rises[n][1] - size) <= min(_ALIKE, size / 8))
            if (match := next(alike, None)) is not None and (rises is own or size > _LARGE):
                own.append(rises.pop(match))
                break
        for rises in (own, other):
            while size > 0 and rises:
                place, held = rises.pop()
                self.remove(place, min(held, size))
                rises += [(place, held - size)] if held > size else []
                size -= held
        self._level -= max(size, 0)

    def read(self, level: int, highest: int, place: Callable[[], Place], in_torch: bool) -> bool:
        """`place` has run since the last reading. Returns whether anything changed."""
        change = level - self._level
        if change >= _GRAIN:
            self._rises[in_torch].append((place(), change))
            self.add(*self._rises[in_torch][-1])
        elif change <= -_GRAIN:
            self._fall(-change, in_torch)
        has_passed = highest > max(level, self._before) + _LARGE  # it came and went in that line
        is_a_peak = highest > self._peak + (_LARGE if has_passed else _GRAIN)
        if is_a_peak and (
            has_passed or highest < level + _LARGE
        ):  # or else it was the last reading
            self.at_the_peak = +self._held
            if has_passed:
                self.at_the_peak[place()] += highest - level
        self._peak = highest if is_a_peak else self._peak
        self._before = level
        return is_a_peak or abs(change) >= _GRAIN

    def keeps_growing(self, place: Place) -> bool:
        """Whether the least that it holds has risen in each quarter of its life, up to the end."""
        floors = [floor[place] for floor in self._floors[:-1]]
        floors = floors[next((n for n, size in enumerate(floors) if size > 0), len(floors)) :]
        if len(floors) < max(6, len(self._floors) / 4):
            return False
        marks = [floors[(len(floors) - 1) * part // 4] for part in range(5)]
        return all(after - before > floors[-1] / 12 for before, after in zip(marks, marks[1:]))

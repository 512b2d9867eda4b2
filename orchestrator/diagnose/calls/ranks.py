"""Splits a step of several ranks into compute, collectives, and waiting for a slow rank. Pure.

The last rank to join a collective waits for nobody, so its time there is the collective's own.
"""

from ...model.answer import Call, Ranks
from ...worker.results import Profile, Rank

_SURELY_GREW = 1.5
_WORTH_A_MENTION = 0.15  # of the lost time


def _last(profile: Profile) -> Rank:
    return min(profile.ranks, key=lambda rank: rank.in_collectives)


def _parts(profile: Profile) -> tuple[float, float, float]:
    last, longest = _last(profile), max(rank.in_collectives for rank in profile.ranks)
    return (
        max(last.step - last.in_collectives, 0),
        last.in_collectives,
        longest - last.in_collectives,
    )


def ranks_of(good: Profile, slow: Profile) -> Ranks | None:
    if not (good.ranks and slow.ranks):
        return None
    return Ranks(len(slow.ranks), _last(slow).number, *zip(_parts(good), _parts(slow), strict=True))


def slower_collectives(good: Profile, slow: Profile, lost: float) -> list[Call]:
    if not (good.ranks and slow.ranks):
        return []
    found = []
    for name in _last(slow).by_name:
        own = [
            min(tuple(rank.by_name.get(name, (0.0, 0.0))) for rank in side.ranks)
            for side in (good, slow)
        ]
        (before, was), (after, count) = own
        if after >= _SURELY_GREW * before and after - before >= _WORTH_A_MENTION * lost:
            found.append(
                Call(name, "profiled", (before, after), (was, count), (after - before) / lost)
            )
    return found

"""Which of a step's calls are worth a proper measurement, from one rough timing of each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ...worker.results import Profile, RecordedCall

Screened = Mapping[str, Mapping[str, float]]  # by call, then "time" or "device": seconds

NEGLIGIBLE = 0.05  # of the time that was lost
_ROUGHNESS = 0.05  # of a screened time
_MOST_DRIFT = 1.25  # in the machine's speed, between the two cells' screenings
_FEW_FUNCTIONS = 2
_SHAPES_APART = (3, 1, 1, 1)  # for the likeliest function, the next, and so on


@dataclass(frozen=True)
class Suspect:
    """One call, or the calls of one function on its less suspect shapes."""

    calls: tuple[RecordedCall, ...]  # as the slow cell makes them
    in_good: float  # how often the good cell makes them, as a share of that
    lost: float  # roughly, in seconds a step
    good_seconds: float  # roughly, at the slow cell's counts
    metric: str


def counts_in_good(good: Profile, slow: Profile) -> dict[str, float]:
    """A whole script may repeat a call until its time is up, so its counts say nothing."""
    known = good if good.torch_calls is not None and not slow.is_whole else slow
    return {call.id: call.times for call in known.torch_calls or ()}


def to_screen(good: Profile, slow: Profile) -> list[RecordedCall]:
    """An index that is out of range ends all work on a GPU, so calls with indices come last."""
    calls = {call.id: call for side in (good, slow) for call in side.torch_calls or ()}
    return sorted(calls.values(), key=lambda c: any("int" in t.dtype for t in c.all_tensors))


def _each_call(
    good: Profile, slow: Profile, screened: Sequence[Screened], metric: str
) -> list[Suspect]:
    before, after = ({call: seen[metric] for call, seen in side.items()} for side in screened)
    calls = [call for call in slow.torch_calls or () if call.id in before and call.id in after]
    has_others = len({call.name for call in calls}) > _FEW_FUNCTIONS  # to tell the drift by
    drift = median([after[call.id] / before[call.id] for call in calls]) if has_others else 1.0
    drift = min(max(drift, 1 / _MOST_DRIFT), _MOST_DRIFT)
    counts, found = counts_in_good(good, slow), []
    # What the good cell spends on a function's other shapes offsets the slow cell's new ones.
    dropped, added = defaultdict[str, float](float), defaultdict[str, float](float)
    kept = {call.id for call in slow.torch_calls or ()}
    for call in good.torch_calls or ():
        dropped[call.name] += 0 if call.id in kept else call.times * before.get(call.id, 0)
    for call in calls:
        added[call.name] += 0 if call.id in counts else call.times * before[call.id]
    for call in calls:
        is_new = call.id not in counts
        in_good = dropped[call.name] / added[call.name] if is_new else counts[call.id] / call.times
        good_seconds = call.times * before[call.id]
        lost = call.times * after[call.id] - in_good * good_seconds * drift
        # A call that waits for the GPU has no time of the device's own.
        has_metric = all(side[call.id][metric] != side[call.id]["time"] for side in screened)
        found.append(
            Suspect((call,), in_good, lost, good_seconds, metric if has_metric else "time")
        )
    return found


def _together(suspects: Sequence[Suspect]) -> Suspect:
    good_seconds = sum(each.good_seconds for each in suspects)
    return Suspect(
        tuple(call for each in suspects for call in each.calls),
        sum(each.in_good * each.good_seconds for each in suspects) / good_seconds,
        sum(each.lost for each in suspects),
        good_seconds,
        "device" if all(each.metric == "device" for each in suspects) else "time",
    )


def choose(
    good: Profile, slow: Profile, screened: Sequence[Screened], lost: float, metric: str
) -> list[Suspect]:
    """`lost` is in seconds a step."""
    by_function = defaultdict(list)
    for each in sorted(_each_call(good, slow, screened, metric), key=lambda each: -each.lost):
        by_function[each.calls[0].name].append(each)

    def beyond_noise(own: Sequence[Suspect]) -> float:
        excess = [each.lost - _ROUGHNESS * each.good_seconds for each in own]
        return max(sum(excess), excess[0])

    telling = [
        own
        for own in by_function.values()
        if max(own[0].lost, _together(own).lost) >= NEGLIGIBLE * lost
    ]
    chosen = []
    for own, most in zip(
        sorted(telling, key=beyond_noise, reverse=True), _SHAPES_APART, strict=False
    ):
        apart = max(1, sum(each.lost >= NEGLIGIBLE * lost for each in own[:most]))
        chosen += own[:apart]
        if own[apart:] and (rest := _together(own[apart:])).lost >= NEGLIGIBLE * lost:
            chosen.append(rest)
    return chosen

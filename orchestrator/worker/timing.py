"""Times one step: warm up until steady, then blocks of calls between synchronizations."""

from __future__ import annotations

import math
import os
import statistics
import time
from typing import Any, Callable, NamedTuple

from . import steady

Step = Callable[[], object]

BLOCK_SECONDS = 0.010
BLOCKS = 10
TURN_SECONDS = 0.003  # short, so that the machine's speed changes little between two cells' turns
SLOW_STEP = 0.03  # seconds. Beside such a step, filling the caches again costs little
_MIN_BLOCKS = 3
_SLOW_STEP_BUDGET = 0.3  # seconds of blocks for a step that is longer than a block
_WARM_UP_BLOCKS = 3
_WARM_UP_SHARE = 0.3  # of a turn's timed calls
_PATIENCE_SECONDS = 2.0  # for a step that keeps getting faster
_STEADY = 1.05
_GROWTH = 10  # from one block's calls to the next's, since a few cheap calls may hide a dear one
_WORTH_NOTING = 1e-4  # seconds a call. A turn of faster calls spans the usual cycles anyway
_QUEUED_CALLS = 8
_LONGEST_WATCH = 5.0  # seconds, for enough calls or for a spike to come again
_GOLDEN = (math.sqrt(5) - 1) / 2


class Timing(NamedTuple):
    samples: list[float]  # seconds a call, one for each block
    calls: int  # in each block


class Watched(NamedTuple):
    timing: Timing
    cycle: int  # calls after which a cost recurs, or 0

    @property
    def mean(self) -> float:
        """A loader's batches come in bursts, so that its median call is free."""
        return steady.long_run_mean(*self.timing, BLOCKS)


class SetUpEachCall:
    """A step whose set-up and tear-down are not timed. The set-up may give its arguments."""

    def __init__(self, target: Any, args: Any, kwargs: Any, set_up: Any, tear_down: Any) -> None:
        self._target, self._arguments = target, (args, kwargs)
        self._set_up, self._tear_down = set_up, tear_down

    def timed(self, synchronize: Step) -> tuple[float, object]:
        args, kwargs = (self._set_up and self._set_up()) or self._arguments
        synchronize()
        start = time.perf_counter()
        returned = self._target(*args, **kwargs)
        synchronize()
        seconds = time.perf_counter() - start
        if self._tear_down:
            self._tear_down(*args, **kwargs)
        return seconds, returned

    def __call__(self) -> object:
        return self.timed(lambda: None)[1]


def first_call(step: Step, synchronize: Step) -> tuple[float, object]:
    """Its seconds, and what it returned."""
    own = step if isinstance(step, SetUpEachCall) else SetUpEachCall(step, (), {}, None, None)
    return own.timed(synchronize)


def block(step: Step, synchronize: Step, calls: int) -> float:
    synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    synchronize()
    return (time.perf_counter() - start) / calls


def _calls_to_fill(length: float, seconds: float) -> int:
    return max(1, round(length / max(seconds, 1e-9)))


def warm_up(
    step: Step, synchronize: Step, first: float = 0.0, length: float = BLOCK_SECONDS
) -> float:
    """Returns about how long a call takes by then."""
    start, calls = time.perf_counter(), 1
    previous = block(step, synchronize, calls)
    if previous > _SLOW_STEP_BUDGET and previous * _STEADY >= first > 0:
        return previous
    while True:
        calls = min(calls * _GROWTH, _calls_to_fill(length, previous))
        latest = block(step, synchronize, calls)
        spent = time.perf_counter() - start
        is_steady = latest * _STEADY >= previous and spent >= _WARM_UP_BLOCKS * length
        is_near_its_length = calls * _GROWTH >= _calls_to_fill(length, latest)
        if is_near_its_length and (is_steady or spent > _PATIENCE_SECONDS):
            return latest
        previous = latest


def _still_speeding_up(samples: list[float]) -> bool:
    half = len(samples) // 2
    return min(samples[:half]) > max(samples[-half:]) * _STEADY


def _noting_each_call(step: Step, seconds: list[float]) -> Step:
    """On the host's clock. Blocks blur a cycle that is not a multiple of their length."""

    def noted() -> None:
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)

    return noted


def once(step: Step, synchronize: Step) -> Watched:
    return Watched(Timing([block(step, synchronize, 1)], 1), 0)


def watch(step: Step, synchronize: Step, estimate: float) -> Watched:
    """Block after block, which shows a late warm-up, and a cost that only some calls have."""
    calls = _calls_to_fill(BLOCK_SECONDS, estimate)
    blocks = max(_MIN_BLOCKS, min(BLOCKS, int(_SLOW_STEP_BUDGET / (estimate * calls))))
    each: list[float] = []
    if estimate > _WORTH_NOTING:
        step = _noting_each_call(step, each)
    deadline = time.perf_counter() + _PATIENCE_SECONDS
    samples = [block(step, synchronize, calls) for _ in range(blocks)]
    while _still_speeding_up(samples) and time.perf_counter() < deadline:
        calls = min(calls * _GROWTH, _calls_to_fill(BLOCK_SECONDS, samples[-1]))
        samples = [block(step, synchronize, calls) for _ in range(blocks)]
    deadline = time.perf_counter() + _LONGEST_WATCH
    while steady.needs_more(samples, calls, blocks) and time.perf_counter() < deadline:
        samples.append(block(step, synchronize, calls))
    cycle = steady.cycle_length(samples) * calls
    if each and calls > 1:
        cycle = steady.cycle_length(each[-len(samples) * calls :]) or cycle
    return Watched(Timing(samples, calls), round(cycle))


class Turns:
    """One block in each turn, after a few calls that warm up what the other cells have cooled."""

    def __init__(
        self,
        step: Step,
        synchronize: Step,
        estimate: float,
        cycle: int = 0,
        uneven: bool = False,
        length: float = TURN_SECONDS,
    ) -> None:
        """`cycle` is how many calls a cost recurs after. An `uneven` step may have such a cost."""
        self._step, self._synchronize, self._uneven = step, synchronize, uneven
        fitting = _calls_to_fill(length, estimate)
        self.timing = Timing([], cycle * math.ceil(fitting / cycle) if cycle else fitting)
        self._warming = 0 if estimate > SLOW_STEP else math.ceil(_WARM_UP_SHARE * fitting)
        self._fewest = _calls_to_fill(BLOCKS * BLOCK_SECONDS, estimate * self.timing.calls)
        self._phase = os.urandom(1)[0] / 256

    def take(self) -> float:
        # Turns of one length could fall into step with a recurring cost, and always miss it.
        self._phase = (self._phase + _GOLDEN) % 1
        for _ in range(
            self._warming + bool(self._uneven and self._warming and self._phase > _GOLDEN)
        ):
            self._step()
        self.timing.samples.append(block(self._step, self._synchronize, self.timing.calls))
        return self.timing.samples[-1]

    @property
    def needs_more(self) -> bool:
        samples, calls = self.timing
        seconds = sum(samples) * calls
        if len(samples) < _MIN_BLOCKS:
            return self._uneven or seconds < _PATIENCE_SECONDS
        is_open = self._uneven and steady.needs_more(samples, calls, self._fewest)
        # One that warms up in its turns has been watched before them.
        return is_open and seconds < (_SLOW_STEP_BUDGET if self._warming else _LONGEST_WATCH)

    @property
    def mean(self) -> float:
        return steady.long_run_mean(*self.timing, self._fewest)


class QueuedTurns(Turns):
    """For a step that keeps to one stream of a GPU. Its block is timed by events in that stream.

    Between two synchronizations, a block also pays for filling and draining the queue. On an
    H100 that is 0.1 to 0.8 ms, which would make a step's time depend on the calls in a block.
    """

    def __init__(self, step: Step, cuda: Any, estimate: float) -> None:
        super().__init__(step, cuda.synchronize, estimate)
        self._start, self._end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)

    def take(self) -> float:
        self._start.record()  # takes the GPU from the other cell, even if the step won't use it
        self._synchronize()
        for calls, event in ((self._warming, self._start), (self.timing.calls, self._end)):
            for _ in range(calls):
                self._step()
            event.record()
        self._synchronize()
        self.timing.samples.append(self._start.elapsed_time(self._end) / 1e3 / self.timing.calls)
        return self.timing.samples[-1]


class CallByCallTurns(Turns):
    """The set-up between two calls may take any time, so a turn ends by the clock."""

    def __init__(self, step: SetUpEachCall, synchronize: Step) -> None:
        super().__init__(step, synchronize, SLOW_STEP)
        self._timed = step.timed

    def take(self) -> float:
        deadline = time.perf_counter() + TURN_SECONDS
        own: list[float] = []
        while len(own) < 2 or time.perf_counter() < deadline:
            own.append(self._timed(self._synchronize)[0])
        self.timing.samples.append(statistics.fmean(own[1:]))  # the first warms up
        return self.timing.samples[-1]


def split(step: Step, cuda: Any, typical: float) -> dict[str, float]:
    calls = min(_calls_to_fill(BLOCK_SECONDS, typical), _QUEUED_CALLS)
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    head_start = min(2 * calls * typical + 0.002, 0.1)
    cuda.synchronize()
    cuda._sleep(int(head_start * 2e9))  # cycles, at about the highest clock of any GPU
    start.record()
    began = time.perf_counter()
    for _ in range(calls):
        step()
    host = time.perf_counter() - began
    end.record()
    device_had_started = start.query()
    cuda.synchronize()
    if device_had_started:
        return {}
    return {"host": host / calls, "device": start.elapsed_time(end) / 1e3 / calls}


def host_and_device(step: Step, cuda: Any, timing: Timing) -> dict[str, float]:
    """Split a GPU step's time without a profiler.

    Calls are queued behind a kernel that only spins, so the host never waits for the device,
    and the device never waits for the host. A step that synchronizes can't be split.
    """
    typical = statistics.median(timing.samples)
    if typical > SLOW_STEP:
        return split(step, cuda, typical)
    step()  # other cells have had the device since its last turn
    splits = [split(step, cuda, typical)]
    if splits[0] and splits[0]["host"] > splits[0]["device"]:  # its whole time may stay unclear
        splits += filter(None, (split(step, cuda, typical) for _ in range(2)))
    return {part: statistics.median(each[part] for each in splits) for part in splits[0]}

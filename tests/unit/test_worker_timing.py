"""The worker's timing, on a simulated clock and a simulated GPU queue."""

from types import SimpleNamespace

import pytest

from orchestrator.worker import timing

MS = 1e-3


class Clock:
    def __init__(self):
        self.now, self.calls = 0.0, 0

    def step_of(self, cost):
        """`cost` takes the number of earlier calls."""

        def step():
            self.now += cost(self.calls)
            self.calls += 1

        return step


class Cuda:
    """Work is queued at once, and runs in order when the device is free."""

    def __init__(self, clock):
        self._clock, self._free_at = clock, 0.0

    def launch(self, seconds):
        self._free_at = max(self._free_at, self._clock.now) + seconds
        return self._free_at

    def synchronize(self):
        self._clock.now = max(self._clock.now, self._free_at)

    def _sleep(self, cycles):
        self.launch(cycles / 1.7e9)

    def Event(self, enable_timing):
        event = SimpleNamespace(
            record=lambda: setattr(event, "at", self.launch(0)),
            query=lambda: self._clock.now >= event.at,
            elapsed_time=lambda other: (other.at - event.at) / MS,
        )
        return event

    def step_of(self, host, device, waits=False):
        def step():
            self._clock.now += host
            self.launch(device)
            if waits:
                self.synchronize()

        return step


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def watched(step, synchronize=lambda: None):
    return timing.watch(step, synchronize, timing.warm_up(step, synchronize)).timing


def in_turns(step, **known):
    turns = timing.Turns(step, lambda: None, timing.warm_up(step, lambda: None, 5.0), **known)
    while turns.needs_more:
        turns.take()
    return turns


@pytest.mark.parametrize(
    "cost",
    [
        pytest.param(lambda call: MS, id="steady"),
        pytest.param(lambda call: 0.5 if call < 1 else MS, id="compiles once"),
        pytest.param(lambda call: MS * (1 + 9 * 0.8**call), id="caches fill"),
        pytest.param(lambda call: 3 * MS if call < 28 else MS, id="a plateau, then a drop"),
    ],
)
def test_warm_up_is_left_out(clock, cost):
    assert watched(clock.step_of(cost)).samples == pytest.approx([MS] * timing.BLOCKS, rel=0.02)


def test_a_fast_step_is_called_until_it_fills_a_block(clock):
    assert in_turns(clock.step_of(lambda _: 1e-5)).timing.calls == 300


def test_a_slow_built_in_is_timed_once_after_one_call_of_warm_up(clock):
    assert in_turns(clock.step_of(lambda _: 5.0)).timing == ([5.0], 1)
    assert clock.calls == 2


@pytest.mark.parametrize("period", [2, 3, 4, 5, 8, 10])
@pytest.mark.parametrize("usual", [5 * MS, 100 * MS])
def test_turns_dont_fall_into_step_with_a_cost_that_recurs(clock, period, usual):
    step = clock.step_of(lambda call: usual * (1 + period * (call % period == 0)))
    turns = timing.Turns(step, lambda: None, usual, uneven=True)
    for _ in range(400):
        turns.take()
    assert turns.mean == pytest.approx(2 * usual, rel=0.06)


@pytest.mark.parametrize(("period", "wait"), [(2, 0.02), (4, 0.08), (5, 0.02), (16, 0.08)])
def test_a_step_that_is_free_between_its_waits_still_has_short_turns(clock, period, wait):
    for phase in range(period):
        clock.now = clock.calls = 0
        costs = [wait, *(1e-4 / n for n in range(1, period))]  # calls are cold after a wait
        step = clock.step_of(lambda call, phase=phase, costs=costs: costs[(call + phase) % period])
        seen = timing.watch(step, lambda: None, timing.warm_up(step, lambda: None))
        turns = timing.Turns(step, lambda: None, seen.mean, seen.cycle, uneven=True)
        assert clock.now < 10
        while turns.needs_more:
            turns.take()
        assert turns.timing.calls <= 2 * period
        assert turns.mean == pytest.approx(sum(costs) / period, rel=0.02)


def test_a_step_that_never_stops_speeding_up_still_ends(clock):
    watched(clock.step_of(lambda call: 0.5 * 0.9**call + 1e-4))
    assert clock.now < 8


def test_queued_work_is_counted(clock):
    cuda = Cuda(clock)
    timed = watched(cuda.step_of(host=1e-5, device=MS), cuda.synchronize)
    assert timed.samples == pytest.approx([MS] * timing.BLOCKS, rel=0.01)


@pytest.mark.parametrize(("host", "device"), [(1e-5, MS), (MS, 1e-5), (MS, MS)])
def test_host_and_device_time_are_split(clock, host, device):
    cuda = Cuda(clock)
    step = cuda.step_of(host, device)
    split = timing.host_and_device(step, cuda, watched(step, cuda.synchronize))
    assert split == pytest.approx({"host": host, "device": device})


@pytest.mark.parametrize("estimate", [0.8 * MS, 1.3 * MS, 2.5 * MS, 100 * MS])
@pytest.mark.parametrize(("host", "device"), [(0.1, 1), (0.9, 1), (1, 0.8), (1, 0)])
def test_a_queued_turn_is_free_of_the_cost_of_starting_and_draining(clock, host, device, estimate):
    cuda = Cuda(clock)
    turns = timing.QueuedTurns(cuda.step_of(host * MS, device * MS), cuda, estimate)
    has_warm_up = estimate < timing.SLOW_STEP
    expected = MS if has_warm_up else (host + device) * MS
    assert [turns.take() for _ in range(3)] == pytest.approx([expected] * 3)


def test_a_step_that_waits_for_the_device_is_not_split(clock):
    cuda = Cuda(clock)
    step = cuda.step_of(MS, MS, waits=True)
    assert timing.host_and_device(step, cuda, watched(step, cuda.synchronize)) == {}

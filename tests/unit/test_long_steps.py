"""A cost that comes once in hundreds of steps, in a script that takes turns."""

import contextlib
import random

import pytest

from orchestrator.worker.script import long_steps, turns
from orchestrator.worker.script.timeline import Mark, Timeline, has_enough, without_warm_up


def in_turns(cost, seed=0, until=None, cycle=0):
    """Turns of 20 to 30 steps, after 5 cold ones. `cost` gets the step, and whether it is cold."""
    line, draw = Timeline("optimizer", "SGD", 0), random.Random(seed)
    now = waited = 0.0
    disturbances, cold, left = 0, 0, 40
    while True:
        now += cost(line.steps, cold > 0) * draw.uniform(0.97, 1.03)
        line.steps, line.latest = line.steps + 1, now - waited
        disturbances += cold > 0
        cold, left = max(cold - 1, 0), left - 1
        if not line.is_due_a_mark():
            continue
        line.add(Mark(line.steps, now, None, disturbances, 0, waited))
        if left > 0:
            continue
        if until and line.steps >= until:
            break
        if not until and has_enough(line, None) and not long_steps.awaits_one(line, cycle):
            break
        pause = draw.choice([0.1, 0.1, 2.0])
        now, waited, disturbances = now + pause, waited + pause, disturbances + 1
        cold, left = 5, 5 + max(draw.randint(20, 30), 2 * line.stride)
    return long_steps.long_run(line, without_warm_up(line.blocks(), None)), line.steps


def rollouts(step, is_cold):
    return (0.003 if is_cold else 0.002) + (0.64 if step % 320 == 0 else 0)


@pytest.mark.parametrize("steps", [700, 950, 1300, 2100, 3000])
def test_long_steps_have_their_true_share_wherever_turns_and_the_timing_end(steps):
    for seed in range(10):
        found, _ = in_turns(rollouts, seed, until=steps)
        assert found["mean"] == pytest.approx(0.004, rel=0.04)
        assert found["cycle"] == pytest.approx(320, abs=4)
        assert found["long_step"] == pytest.approx(0.64, rel=0.06)


@pytest.mark.parametrize("period", [90, 150, 199])
def test_the_first_long_step_is_not_taken_for_warm_up(period):
    def cost(step, _):
        return 0.01 + (0.01 * period if step and step % period == 0 else 0)

    for seed in range(10):
        assert in_turns(cost, seed)[0]["mean"] == pytest.approx(0.02, rel=0.04)


def test_a_cycle_that_other_processes_had_is_waited_for_up_to_a_minute():
    def cost(step, _):
        return 0.01 + (9 if step and step % 900 == 0 else 0)

    assert in_turns(cost)[0] == {"mean": pytest.approx(0.01, rel=0.01)}
    assert in_turns(cost, cycle=900)[0]["mean"] == pytest.approx(0.02, rel=0.04)
    assert 5900 < in_turns(lambda *_: 0.01, cycle=9000)[1] < 6100


def test_a_long_step_that_never_returns_is_waited_for_once_and_left_out():
    found, steps = in_turns(lambda step, _: 3.0 if step == 180 else 0.01)
    assert 400 < steps < 500
    assert found == {"mean": pytest.approx(0.01, rel=0.01)}


def test_uneven_long_steps_count_with_no_cycle():
    places = {610, 655, 790, 820, 990}
    for seed in range(10):
        found, steps = in_turns(lambda n, _: 1.01 if n in places else 0.01, seed, until=1000)
        assert found == {"mean": pytest.approx(0.01 + 5 / steps, rel=0.03)}


def test_bursts_that_a_wait_makes_free_are_still_timed_by_the_warm_steps_alone():
    def cost(step, is_cold):
        return 0.5 if step % 5 == 0 and not is_cold else 0.001

    assert in_turns(cost, until=500)[0]["mean"] == pytest.approx(0.1, rel=0.05)


def test_a_minute_of_turns_still_leaves_steps_to_time(monkeypatch, tmp_path):
    monkeypatch.setattr(turns, "wait_for_a_turn", lambda *_, **__: (True, 0))
    monkeypatch.setattr(turns, "parked", lambda _: contextlib.nullcontext())
    line, own = Timeline("optimizer", "SGD", 0), turns.Turns(tmp_path, 0, keeps_every_step=False)
    for line.steps in range(1, 6000):
        own.count_a_step()
        if line.is_due_a_mark():
            line.add(Mark(line.steps, line.steps * 0.01, None, own.disturbances))
            if own.is_due:
                own.wait(line, 0, 0.01, {})
    assert len(line.blocks()) * line.stride > 1000

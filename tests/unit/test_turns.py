"""Turns, against simulated workers on a simulated GPU, and its statistics."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.invented import Machine, factorial, invent, planted
from orchestrator.analysis.analyse import analyse
from orchestrator.analysis.early import early_effects
from orchestrator.analysis.observed import Observed
from orchestrator.analysis.pairs import decide
from orchestrator.measure import turns
from orchestrator.measure.needs import TaskNeeds
from orchestrator.measure.turns import Interleaver, Member, Rules
from orchestrator.model.benchmark import BuiltinTask, FunctionTask
from orchestrator.model.cell import Cell
from orchestrator.report.verdict import side_lines, verdict_lines
from orchestrator.stats.budget import Decision
from orchestrator.stats.linking import without_group_drift
from orchestrator.stats.turns import are_plainly_apart, are_precise, typical_times
from orchestrator.worker.protocol import Ended, Failure, TaskSpec, Waiting
from orchestrator.worker.script.gate import leading_imports
from orchestrator.worker.script.running import may_start_early

GB = 1 << 30
TASKS = [BuiltinTask(name=name, reports={}, file="", function="") for name in ("small", "large")]


class Card:
    """Of 80 GB, where a process's context takes one."""

    def __init__(self):
        self.now, self.held, self.refusals, self.most_in_turns = 0.0, {}, 0, {}
        self.restarts = 0

    @property
    def free(self):
        return 80 - sum(self.held.values())


class Worker:
    def __init__(self, card, large, is_exclusive):
        self.card, self.sizes, self.is_exclusive = card, {"small": 1, "large": large}, is_exclusive
        self.results = {}

    def send(self, request):
        self.answer = getattr(self, type(request).__name__.lower(), lambda *_: None)(*request)

    def reply(self):
        return self.answer

    def begin(self, name, how, patience):
        card, self.name, before = self.card, name, self.card.free
        if self.is_exclusive and set(card.held) - {self}:
            return Ended(Failure("crash", "the device is busy"), is_the_cells=True)
        card.held[self] = 1 + self.sizes[name]
        if card.free < 0:
            card.refusals += 1
            del card.held[self]
            self.results[name] = "failed"
            return Ended(Failure("crash", "OutOfMemoryError: CUDA out of memory"))
        in_turns = sum(size > 1 for size in card.held.values())
        card.most_in_turns[name] = max(card.most_in_turns.get(name, 0), in_turns)
        return Waiting(True, free={"gpu": card.free * GB}, taken={"gpu": (before - card.free) * GB})

    def turn(self, span, patience):
        self.card.now += 0.004
        return Waiting(seconds=0.001)

    def end(self, span):
        self.card.now += 0.004
        self.card.held[self], self.results[self.name] = 1, "ok"
        return Ended(free={"gpu": self.card.free * GB})

    def vacate(self, wholly):
        self.card.restarts += bool(self.card.held.pop(self, None))
        return {"gpu": self.card.free * GB}

    def finish(self):
        self.card.held.pop(self, None)


@pytest.fixture
def card(monkeypatch):
    card = Card()
    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: card.now))
    return card


def run_a_round(card, needs, sizes, is_exclusive=False):
    workers = [Worker(card, size, is_exclusive) for size in sizes]
    members = [Member(Cell({"n": str(n)}), TASKS, worker) for n, worker in enumerate(workers)]
    rules = Rules(0.03, 1, lambda: True, lambda *_: None, lambda _: None, lambda: None)
    Interleaver(members, needs, rules, random.Random(0)).run(TASKS)
    assert not card.held
    assert not any(member.failures for member in members)
    return [worker.results for worker in workers]


@pytest.mark.parametrize(("size", "at_once"), [(5, 4), (20, 2), (45, 1)])
def test_only_as_many_are_alive_as_fit(card, size, at_once):
    assert run_a_round(card, TaskNeeds(), [size] * 4) == [{"small": "ok", "large": "ok"}] * 4
    assert (card.most_in_turns, card.refusals) == ({"small": 4, "large": at_once}, 0)


@pytest.mark.parametrize(("size", "restarts"), [(20, False), (45, True)])
def test_processes_end_between_batches_only_where_they_are_in_the_way(card, size, restarts):
    needs = TaskNeeds()
    for _ in range(2):
        run_a_round(card, needs, [size] * 4)
    assert bool(card.restarts) == restarts


@pytest.mark.parametrize("sizes", [[79] * 4, [2, 2, 2, 78]])
def test_a_model_that_needs_the_whole_card_gets_it(card, sizes):
    needs = TaskNeeds()
    assert run_a_round(card, needs, sizes) == [{"small": "ok", "large": "ok"}] * 4
    card.refusals = 0
    assert run_a_round(card, needs, sizes) == [{"small": "ok", "large": "ok"}] * 4
    assert card.refusals == 0


def test_a_model_that_is_too_large_by_itself_fails_and_the_rest_go_on_in_turns(card):
    needs = TaskNeeds()
    results = run_a_round(card, needs, [2, 2, 100])
    assert [each["large"] for each in results] == ["ok", "ok", "failed"]
    assert not needs.alone


def test_a_gpu_that_takes_one_process_at_a_time(card):
    needs = TaskNeeds()
    for _ in range(2):
        assert run_a_round(card, needs, [2] * 3, True) == [{"small": "ok", "large": "ok"}] * 3


def test_drift_and_interruptions_leave_the_ratio():
    rng = np.random.default_rng(0)
    speed = np.repeat(rng.uniform(1, 2, 10), 4)
    blocks = np.outer([1, 1.05, 3], speed) * np.where(rng.random((3, 40)) < 0.1, 4, 1)
    old, new, slow = typical_times([blocks[0], blocks[1], blocks[2][:12]])
    assert (new / old, slow / old) == pytest.approx((1.05, 3), rel=0.01)
    assert old == pytest.approx(np.median(speed), rel=0.1)


@pytest.mark.parametrize("cells", [2, 3, 8])
def test_a_speed_that_switches_within_a_pass_does_not_blur_a_ratio(cells):
    rng, errors = np.random.default_rng(0), []
    for _ in range(50):
        blocks = rng.normal(1, 0.01, (cells, 30)) * np.where(rng.random((cells, 30)) < 0.2, 1.7, 1)
        old, new, *_ = typical_times((blocks * 1.05 ** np.arange(cells)[:, None]).tolist())
        errors.append(new / old - 1.05)
    assert np.sqrt(np.mean(np.square(errors))) < 0.01


@pytest.mark.parametrize(("noise", "least", "most"), [(0.04, 0.45, 0.6), (0.4, 1.45, 1.6)])
def test_a_noisy_mean_gets_more_turns(card, noise, least, most):
    rng = np.random.default_rng(0)

    class Noisy(Worker):
        def turn(self, *order):
            return super().turn(*order)._replace(seconds=rng.lognormal(-7, noise))

    task = FunctionTask(name="small", reports={}, file="", function="")
    members = [Member(Cell({"n": n}), [task], Noisy(card, 1, False)) for n in "12"]
    rules = Rules(0.02, 1, lambda: True, lambda *_: None, lambda _: None, lambda: None)
    Interleaver(members, TaskNeeds(), rules, random.Random(0)).run([task])
    assert least < card.now / 2 < most


@pytest.mark.parametrize(
    ("on_gpu", "noise", "seconds"), [(False, 0.1, 0.1), (True, 0.1, 0.25), (True, 0.001, 0.04)]
)
def test_on_a_gpu_a_noisy_built_in_gets_more_turns(card, on_gpu, noise, seconds):
    rng = np.random.default_rng(0)

    class Noisy(Worker):
        def turn(self, *order):
            return super().turn(*order)._replace(seconds=rng.lognormal(-7, noise))

    tasks = [BuiltinTask(name="small", reports={}, file="", function="")] * 12
    members = [Member(Cell({"n": n}), tasks, Noisy(card, 1, False)) for n in "12"]
    rules = Rules(0.03, 1, lambda: True, lambda *_: None, lambda _: None, lambda: None)
    Interleaver(members, TaskNeeds(), replace(rules, on_gpu=on_gpu), random.Random(0)).run(
        tasks[:1]
    )
    assert card.now / 2 == pytest.approx(seconds, abs=0.02)


@pytest.mark.parametrize("by_mean", [False, True])
@pytest.mark.parametrize(
    ("noise", "ratio", "enough"), [(0.003, 1, True), (0.08, 1.02, False), (0.08, 8, True)]
)
def test_turns_go_on_while_they_could_matter(noise, ratio, enough, by_mean):
    rng = np.random.default_rng(0)
    blocks = np.outer([1, ratio], rng.uniform(1, 2, 20)) * rng.normal(1, noise, (2, 20))
    assert are_precise(blocks.tolist(), 0.03, by_mean) == enough


def test_groups_on_other_gpus_compare_and_keep_their_own_noise():
    rng = np.random.default_rng(0)
    truth, noise = rng.normal(size=(96, 1)), rng.normal(0, 0.01, (96, 5))
    groups = np.column_stack([rng.permutation(96) % 8 + 1 for _ in range(5)])
    errors = without_group_drift(truth + noise + rng.normal(0, 0.2, 9)[groups], groups) - truth
    assert 0.01 < (errors - errors.mean(axis=0)).std() < 0.015


@pytest.mark.parametrize("ratio", [1, 1.2])
def test_the_gpus_own_time_is_told_where_the_host_is_too_noisy(ratio):
    noise = Machine(0.2).noise((2, 1), np.random.default_rng(0))
    run = invent(factorial([2]), 1, planted(), noise, rounds=6)

    def with_device(process):
        device = 0.1 * (ratio if process.axes["a"] == "1" else 1)
        return replace(process, results={"b0": replace(process.results["b0"], device=device)})

    run = replace(run, processes=tuple(map(with_device, run.processes)))
    analysis = analyse(run)
    lines = [*verdict_lines(run, analysis), *side_lines(run, analysis)]
    assert lines[0].startswith("Unclear: b0 is too noisy")
    same, slower = (
        "On the GPU itself, the time of b0 is the same",
        "a 0 -> 1 makes the GPU time of b0 1.20x",
    )
    assert lines[-1].startswith(same if ratio == 1 else slower)


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("'doc'\nimport a, b\nfrom c import d, e\nx = 1\nimport f", 3),
        ("import os\nos.environ['A'] = '1'\nimport torch", 2),
        ("import time\nstart = time.time()\nimport torch", 1),
        ("print(1)\nimport torch", 0),
    ],
)
def test_only_leading_imports_run_ahead(source, count):
    assert leading_imports(source) == count


@pytest.mark.parametrize(
    ("command", "may"),
    [
        ("python train.py --lr 1", True),
        ("A=1 python3 -u -m pkg.train 2>&1 | tee log", True),
        ("python a.py && python b.py", True),
        ("sh prepare.sh && python train.py", False),
        ("python server.py & python client.py", False),
        ("python train.py --start $(date +%s)", False),
        ("python -I train.py", False),
        ("time python train.py", False),
    ],
)
def test_a_command_starts_early_only_where_python_comes_first(command, may):
    task = TaskSpec("t", "command", {}, command=command, steps="auto")
    assert may_start_early(task) == may
    assert not may_start_early(task._replace(steps=None))


def test_a_script_ends_early_only_where_its_gap_is_large_and_steady():
    noise = np.random.default_rng(0).lognormal(0, 0.02, (2, 20))
    slower, warming = np.full(20, 1.3), np.linspace(1.8, 1.0, 20)
    assert are_plainly_apart([noise[0], noise[1] * slower], sought=None)
    assert not are_plainly_apart([noise[0], noise[1] * warming], sought=None)
    assert not are_plainly_apart([noise[0], noise[1] * 1.05], sought=None)
    assert [are_plainly_apart(noise, sought) for sought in (0.0, 0.4)] == [False, True]


@pytest.mark.parametrize(("noise", "ratio", "told"), [(0.01, 1.5, 1), (0.01, 1.02, 0), (0.3, 1, 0)])
def test_a_plain_effect_in_four_pairs_is_told_after_one_round(noise, ratio, told):
    errors = Machine(noise, outliers=0).noise((8, 1), np.random.default_rng(0))
    run = invent(factorial([2, 2, 2]), 1, planted(({"a": "1"}, ratio)), errors, rounds=1)
    assert [(each.new, each.pairs) for each in early_effects(run)] == [({"a": "1"}, 4)] * told


def test_a_steady_pair_is_decided_although_the_other_cells_are_noisy():
    spread = np.array([[0.002 if cell["b"] == "0" else 0.3] for cell in factorial([2, 2])])
    errors = Machine(spread, outliers=0).noise((4, 1), np.random.default_rng(0))
    run = invent(factorial([2, 2]), 1, planted(), errors, rounds=5)
    (decided,) = decide(run, Observed(run), checked=True)
    assert (decided.decisions.decision == Decision.SAME).sum() == 1

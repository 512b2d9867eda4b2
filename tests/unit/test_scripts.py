"""Reading what a script prints, finding its steps, and the entry that describes it."""

import random
import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.analysis.analyse import analyse
from orchestrator.measure.jobs import cores_of
from orchestrator.model.benchmark import BuiltinTask, CommandEntry, CommandTask, FunctionTask
from orchestrator.model.errors import UsageError
from orchestrator.spec.commands import command_tasks
from orchestrator.spec.parse import parse_matrix
from orchestrator.worker import failures, outputs, steady
from orchestrator.worker.protocol import TaskSpec
from orchestrator.worker.script import printed, timeline
from orchestrator.worker.script.pipes import ClockReads
from orchestrator.worker.script.unsynchronized import early_read

from ..support.tables import imported, table


def metric(text, regex=r"took (\S+)", unit="s", higher=False, skip=None, seconds=9):
    task = TaskSpec("t", "command", {}, metric=regex, unit=unit, higher=higher, skip=skip)
    return printed.read_metric(text, task, None, seconds)


@pytest.mark.parametrize(
    ("text", "declared", "cost"),
    [
        ("took 1.6 msec per loop", "us", 1.6e-3),
        ("took 440us,", "s", 440e-6),
        ("took 440 \u00b5s \u00b1 3", "ms", 440e-6),
        ("took 12ms/step - loss", "s", 0.012),
        ("took 2.5 Seconds.", "ms", 2.5),
        ("took 1.5 min", "s", 90),
        ("took 1m23.5s", "ms", 83.5),
        ("took 0:01:23.5", "ms", 83.5),
        ("took 1,234.5", "ms", 1.2345),
        ("took 1.2e-03", "s", 0.0012),
        ("took \x1b[32m5\x1b[0m ms", "s", 0.005),
        ("took 2.3s/it]", "s", 2.3),
        ("took 4.00it/s]", "s", 0.25),
        ("took 2.3s/it]", "it/s", 2.3),
        ("took 400 img/s 12 ms", "img/s", 1 / 400),
        ("took 1.2k tokens/s", "tokens/s", 1 / 1200),
        ("took 10 tokens/s", "tokens/min", 1 / 600),
        ("took 2 GB/s", "MB/s", 1 / 2000),
        ("took 1.5 TFLOPS", "GFLOPS", 1 / 1500),
        ("took 2 GiB", "MiB", 2048),
        # These words belong to the next figure, or are no units.
        ("took 5.2 min 4.9 max 6", "ms", 0.0052),
        ("took 5.2 tokens/s: 400", "ms", 0.0052),
        ("took 5.2 s=3", "ms", 0.0052),
        ("took 5.2 steps", "ms", 0.0052),
        ("took 5.2\ns", "ms", 0.0052),
    ],
)
def test_the_unit_beside_the_number_wins(text, declared, cost):
    higher = "/" in declared or "FLOPS" in declared
    assert metric(text, unit=declared, higher=higher)["mean"] == pytest.approx(cost)


@pytest.mark.parametrize("text", ["took 1,234", "took nan", "took 5apples", "took -1", "took 0.00"])
def test_what_is_no_timing_is_refused(text):
    with pytest.raises(printed.Unreadable, match="the metric matched"):
        metric(text)


@pytest.mark.parametrize(
    ("values", "rounding"),
    [
        ("0.02", 0.25),
        ("440us", 0.5 / 440),
        ("2 2.01 2", 0.005 / 2),  # %g drops final zeros
        ("9.99 10.1 10.1", 0.035 / 10.06),  # and keeps three figures
        ("0.03 0.04 0.05 0.04", 0),  # values that scatter average their rounding away
    ],
)
def test_the_last_digit_bounds_the_error(values, rounding):
    text = "".join(f"took {value}\n" for value in values.split())
    assert metric(text)["rounding"] == pytest.approx(rounding, rel=0.01)


def test_a_whole_number_is_rounded_unless_it_is_a_count():
    assert metric("took 10", unit="ms")["rounding"] == 0.05
    assert metric("took 10ms", seconds=0.01)["rounding"] == 0.05
    assert metric("took 10", unit="kernels")["rounding"] == 0
    assert metric("took 10", unit="ms", seconds=0.01)["rounding"] == 0


def test_printed_steps_lose_their_warm_up_and_keep_their_spikes():
    text = "".join(f"took {ms}\n" for ms in [9000, 700, *[100, 100, 400] * 4])
    found = metric(text, unit="ms")
    assert (found["mean"], found["first_call"]) == pytest.approx((0.2, 9))
    assert metric(text, unit="ms", skip=13)["samples"] == [0.4]
    with pytest.raises(printed.Unreadable, match="leaves none of its 14 matches"):
        metric(text, skip=14)


@pytest.mark.parametrize(
    "text",
    [
        "forward took 9.0\nbackward took 3.0\nupdate took 3.0",
        "n=8 took 8.0\nn=4 took 6.0\nn=2 took 4.0\nn=1 took 2.0",
    ],
)
def test_phases_and_sizes_are_no_warm_up(text):
    assert metric(text)["mean"] == 5


def stepping(kind, name, times):
    line = timeline.Timeline(kind, name, 0)
    line.marks, line.steps, line.latest = (
        [timeline.Mark(1, times[0], None, 0)],
        len(times),
        times[-1],
    )
    return line


@pytest.mark.parametrize(
    "sources",
    [
        [("batch", "preload", range(9)), ("module", "steps", range(10, 40, 5))],
        [("module", "encoder", range(0, 99, 10)), ("module", "steps", range(1, 99))],
        [("module", "steps", range(50)), ("module", "loss", range(51))],
        [("batch", "steps", range(0, 91, 30)), ("module", "tokens", range(1, 115))],
        [("optimizer", "steps", range(9)), ("batch", "evaluation", range(10, 99))],
    ],
)
def test_the_steps_are_chosen_among_all_that_repeats(sources):
    assert timeline.leading([stepping(*source) for source in sources]).name == "steps"


@pytest.mark.parametrize("count", range(17, 33))
def test_a_cycle_has_its_true_share_wherever_the_timing_ends(count):
    costs = [9 if step % 8 == 5 else 1 for step in range(count)]
    assert steady.mean(steady.whole_cycles(costs)) == 2


class Gpu:
    """Events that run in order, behind the work that was queued before them."""

    def __init__(self):
        self.now = self.free_at = 0.0

    def event(self):
        at = self.free_at = max(self.free_at, self.now)
        return SimpleNamespace(
            at=at, query=lambda: self.now >= at, elapsed_time=lambda later: (later.at - at) * 1e3
        )


def run_until_enough(host, device=lambda step: 0):
    gpu, line = Gpu(), timeline.Timeline("optimizer", "SGD", 0)
    while line.steps % 8 or not timeline.has_enough(line, None):
        gpu.free_at = max(gpu.free_at, gpu.now) + device(line.steps)
        gpu.now += host(line.steps)
        line.steps += 1
        if line.is_due_a_mark():
            line.add(timeline.Mark(line.steps, gpu.now, gpu.event(), 0))
    return steady.mean(
        steady.whole_cycles(timeline.costs(timeline.without_warm_up(line.blocks(), None)))
    )


@pytest.mark.parametrize(
    ("cost", "mean"),
    [
        pytest.param(lambda n: 0.01 * random.Random(n).uniform(0.9, 1.1), 0.01, id="noisy"),
        pytest.param(lambda n: 0.01 * (1 + 20 * 0.9**n), 0.01, id="caches fill"),
        pytest.param(lambda n: 0.001 if n < 16 else 0.05, 0.05, id="prefetched batches"),
        pytest.param(lambda n: 0.09 if n % 8 == 7 else 0.01, 0.02, id="every 8th"),
        pytest.param(lambda n: 1.01 if n % 100 == 99 else 0.01, 0.02, id="every 100th"),
        pytest.param(lambda n: 3.0 if n == 70 else 0.01, 0.01, id="once"),
        pytest.param(lambda n: 0.0029 if n % 7 == 0 else 0.0001, 0.0005, id="in blocks"),
    ],
)
def test_a_steps_time_is_its_long_run_mean(cost, mean):
    assert run_until_enough(cost) == pytest.approx(mean, rel=0.015)


@pytest.mark.parametrize(("host", "device"), [(0.002, 0.01), (0.01, 0.002), (0.01, 0.01)])
def test_the_host_and_the_gpu_still_overlap(host, device):
    assert run_until_enough(lambda _: host, lambda _: device) == pytest.approx(0.01)


def test_a_clock_that_did_not_wait_is_named_unless_the_figure_came_from_others():
    def line(where, times, backlog):
        return ClockReads(where, times, [backlog] * len(times))

    start, early, late = line("t:1", [0], 0), line("t:2", [0.002], 0.02), line("t:3", [0.5], 0)
    assert early_read([start, early], metric("took 0.002001")) == "t:2"
    assert early_read([start, early, late], metric("took 0.002001")) == "t:2"
    assert early_read([start, early, late], metric("took 0.500001")) is None
    assert early_read([line("t:1", [0], 20e-6), late], metric("took 0.0001")) is None


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ({}, {"doubt": "timed by a clock that was read early"}, "a clock that was read early"),
        ({"step": "optimizer"}, {"step": "batch"}, "by batches in one process and by optimizer"),
        ({"step": "optimizer"}, {"step": "optimizer", "parts": (2,)}, "steps of model number 2"),
        ({"method": 1}, {"method": 2}, "versions of torch-matrix that time it differently"),
    ],
)
@pytest.mark.parametrize("ratio", [1, 2])
def test_a_doubtful_timing_is_neither_a_finding_nor_an_all_clear(old, new, reason, ratio):
    run = imported(table({"torch": ["old", "new"]}, lambda *_: 1)).run
    changes = {"old": {**old, "mean": 1.0}, "new": {**new, "mean": ratio}}
    processes = [
        replace(p, results={"step": replace(p.results["step"], **changes[p.axes["torch"]])})
        for p in run.processes
    ]
    analysis = analyse(replace(run, processes=tuple(processes)))
    assert (analysis.verdict, analysis.findings) == ("unclear", ())
    assert reason in analysis.not_compared[0].reason


RANKS = """[rank1]: Traceback (most recent call last):
[rank1]:   File "t.py", line 3, in <module>
[rank1]:     model.to("cuda:2")
[rank1]: RuntimeError: CUDA error: invalid device ordinal
[rank1]: Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
Exception ignored in: <function Loader.__del__>
Traceback (most recent call last):
  File "loader.py", line 9, in __del__
AttributeError: no workers
Traceback (most recent call last):
  File "torchrun", line 8, in <module>
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""


def test_a_failure_is_its_exception_with_what_to_change():
    reason = failures.exception_in(RANKS)
    assert reason == "RuntimeError: CUDA error: invalid device ordinal"
    advised = failures.with_gpu_advice(reason, RANKS, 1)
    assert "It names cuda:2" in advised
    assert "--device cuda:2" in advised


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([3, 2], [3, 4]),
        ("a", "b"),
        ({"ids": [[1]]}, {"ids": [[2]]}),
        ([0.5] * 99, [0.5] * 98 + ["x"]),
    ],
)
def test_whole_numbers_and_text_are_outputs(old, new):
    assert outputs.summarize(old) == outputs.summarize(old) != outputs.summarize(new)


@pytest.mark.parametrize("form", ["{x}", "'{x}'", '"{x}"', "''{x}"])
def test_a_parameter_stays_one_piece_of_text(form):
    (task,) = command_tasks(CommandEntry(command=f"run {form}", params={"x": ["a 'b' \"c\";"]}))
    assert shlex.split(task.command) == ["run", "a 'b' \"c\";"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("steps: yes", "write auto, or a number of steps"),
        ("steps: 0", "write auto, or a number of steps"),
        ("steps: auto, metric: x", "two ways to time a script"),
        ("skip: 2", '"skip" describes a metric'),
        ("metric: x, skip: -1", "skip must be zero or more"),
        ("output: '('", "the output is not a valid regular expression"),
        ("params: {bacth: [1]}", 'the command has no {bacth}; did you mean "batch"'),
        ("params: {batch: [[1]]}", "takes plain values"),
    ],
)
def test_a_bad_entry_names_its_fix(options, message):
    with pytest.raises(UsageError) as error:
        parse_matrix(f"benchmarks: [{{command: 'run {{batch}}', {options}}}]".encode(), "m.yaml")
    assert message in str(error.value)


def test_a_users_work_keeps_its_cores_on_a_gpu():
    script = CommandTask(name="script", reports={}, command="")
    function = {"reports": {}, "file": "", "function": ""}
    tasks = [
        script,
        replace(script, name="asked", cores=2),
        FunctionTask(name="function", **function),
        BuiltinTask(name="builtin", **function),
    ]
    cores = cores_of(tasks, [], pin=True)
    assert cores == {"script": None, "asked": 2, "function": None, "builtin": 1}

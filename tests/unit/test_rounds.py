"""Spoiled rounds, and where processes are placed."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier
from unittest.mock import Mock

import pytest

from orchestrator.analysis.stopping import advise
from orchestrator.measure.jobs import place
from orchestrator.measure.recorder import RunRecorder
from orchestrator.measure.schedule import MAX_REPEATS, Measurement, Schedule
from orchestrator.model.benchmark import Task
from orchestrator.model.cell import Cell, Environment
from orchestrator.model.device import Gpu
from orchestrator.model.errors import MatrixError
from orchestrator.model.progress import Silent
from orchestrator.model.run import Header, Options, Process, Result, Run
from orchestrator.plan.devices import choose_devices
from orchestrator.report.assemble import make_report
from orchestrator.store.runs import RunFolder

TASK = Task("work", {"work": None}, cores=1)
CELLS = tuple(Cell({"env.A": a}, environment=Environment("venv", "", "")) for a in "12")


def test_a_spoiled_round_is_repeated_a_bounded_number_of_times(tmp_path):
    header = Header("id", "bench", "", Options(rounds=2), {"env.A": ("1", "2")}, CELLS, (TASK,))
    recorder = RunRecorder(Run(header), RunFolder(tmp_path), Silent())
    schedule = Schedule(recorder, "local", advise, Silent())
    while group := schedule.next_group():
        for cell, _ in group.shares:
            process = Process(cell.id, group.round.id, cell.axes, {"work": Result(samples=(1.0,))})
            recorder.record(replace(process, spoiled=("the GPU was too hot",)), None, "")
        schedule.end_group(group, 1.0)
    assert [end.discarded for end in recorder.run.rounds] == [True] * MAX_REPEATS + [False] * 2
    assert make_report(recorder.run, tmp_path).notes[:2] == [
        "3 rounds were repeated because the GPU was too hot.",
        "2 rounds were kept although the GPU was too hot.",
    ]


def test_a_probe_counts_on_from_the_searchs_earlier_rounds(tmp_path):
    header = Header("id", "bisect", "", Options(rounds=2), {"env.A": ("1", "2")}, CELLS, (TASK,))
    progress = Mock()
    recorder = RunRecorder(Run(header), RunFolder(tmp_path), progress)
    schedule = Schedule(recorder, "local", advise, progress, Measurement("p", {}, earlier_rounds=6))
    schedule.show(schedule.next_group(), CELLS[0], "work")
    assert progress.show.call_args.args[0] == "round 7  work  env.A=1"


@pytest.mark.parametrize(
    ("options", "machine", "cores", "waiting", "together"),
    [
        (Options(device="cuda"), 16, 1, 12, 1),
        (Options(device="cuda"), 2, 1, 0, 2),
        (Options(device="cuda", spread=2), 2, 1, 0, 1),
        (Options(device="cuda", overlap=False), 16, 1, 0, 1),
        (Options(device="cuda", pin=False), 16, None, 0, 12),
        (Options(device="cpu"), 16, 1, 12, 1),
    ],
)
def test_start_up_overlaps_only_on_spare_cores(options, machine, cores, waiting, together):
    placement = place([TASK], CELLS, options, machine, 64 << 30)
    assert (placement.cores["work"], placement.waiting) == (cores, waiting)
    assert placement.together == together


@pytest.mark.parametrize(("gigabytes", "alive"), [(1, 1), (8, 4), (512, 24)])
def test_the_hosts_memory_limits_how_many_are_started(gigabytes, alive):
    assert place([TASK], CELLS, Options(), 16, gigabytes << 30).alive == alive


def test_every_gpu_gets_a_group_of_a_large_round_and_none_runs_past_a_look(tmp_path):
    values = tuple(map(str, range(48)))
    cells = tuple(Cell({"env.A": a}, environment=Environment("venv", "", "")) for a in values)
    header = Header("id", "bench", "", Options(), {"env.A": values}, cells, (TASK,))
    recorder = RunRecorder(Run(header), RunFolder(tmp_path), Silent())
    schedule, all_busy = Schedule(recorder, "local", advise, Silent()), Barrier(8, timeout=60)

    def run_on_a_gpu(_):
        while group := schedule.next_group():
            all_busy.wait()
            for cell, _ in group.shares:
                results = {"work": Result(samples=(1.0,))}
                recorder.record(Process(cell.id, group.round.id, cell.axes, results), None, "")
            schedule.end_group(group, 1.0)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run_on_a_gpu, range(8)))
    assert (len(recorder.run.processes), schedule.why_stopped) == (4 * 48, "settled")


def test_rounds_spread_only_over_like_gpus():
    gpus = [Gpu(i, f"GPU-{i}", name, (9, 0), "580") for i, name in enumerate(["H", "A", "H"])]
    assert [device.name for device in choose_devices("cuda", gpus, 1, 2)] == ["GPU-0", "GPU-2"]
    with pytest.raises(MatrixError, match="needs 3 of H"):
        choose_devices("cuda", gpus, 1, 3)

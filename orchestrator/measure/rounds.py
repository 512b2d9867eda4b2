"""Runs the rounds of every host of a run, side by side."""

import secrets
import time
from dataclasses import replace

from ..analysis.stopping import advise
from ..hosts.machine import Machine
from ..model.device import Device
from ..model.errors import MatrixError
from ..model.hosts import LOCAL
from ..model.progress import Progress
from ..model.run import Run, Stop
from ..plan.planning import Plan
from ..store.runs import RunFolder
from . import launching
from .device_runner import DeviceRunner, Runner, run_side_by_side
from .jobs import Files, blank_process
from .recorder import RunRecorder
from .schedule import Measurement, Schedule
from .slurm_runner import SlurmRunner, collect_left_jobs

_MOST_TELLING_FIRST = ("interrupted", "budget", "futile", "limit", "rounds", "settled", "empty")


def _runners(
    schedule: Schedule, files: Files, plan: Plan, machine: Machine, progress: Progress
) -> list[Runner]:
    name, header = schedule.host, schedule.recorder.run.header
    mounts = launching.mounts_on(name, plan)
    if partition := plan.matrix.host(name).slurm:
        return [
            SlurmRunner(schedule, partition, files, mounts, machine, progress)
            for _ in range(partition.jobs)
        ]
    try:
        devices = launching.devices_on(name, header, plan, machine)
    except MatrixError as error:
        for cell in schedule.cells:
            blank = blank_process(cell, secrets.token_hex(4), Device())
            schedule.recorder.record(replace(blank, status="failed", reason=str(error)), None, "")
        return []
    launcher = launching.launcher_for(header, name, files, mounts, devices, machine)
    return [DeviceRunner(device, schedule, launcher) for device in devices]


def run_rounds(
    run: Run,
    plan: Plan,
    folder: RunFolder,
    machine: Machine,
    progress: Progress,
    measurement: Measurement | None = None,
) -> Run:
    """Appends to a folder that the caller is writing."""
    recorder, started, files = (
        RunRecorder(run, folder, progress),
        time.monotonic(),
        launching.packed_files(plan, run.header.cells, machine),
    )
    hosts = dict.fromkeys(cell.host for cell in run.header.cells if cell.is_ready) or [LOCAL]
    schedules = [Schedule(recorder, name, advise, progress, measurement) for name in hosts]
    try:
        run_side_by_side(
            [runner for s in schedules for runner in _runners(s, files, plan, machine, progress)]
        )
    finally:
        why = min((schedule.why_stopped for schedule in schedules), key=_MOST_TELLING_FIRST.index)
        folder.append(stop := Stop(why, time.monotonic() - started))
    return replace(recorder.run, stops=(*recorder.run.stops, stop))


def with_left_jobs(run: Run, folder: RunFolder, progress: Progress) -> Run:
    recorder = RunRecorder(run, folder, progress)
    collect_left_jobs(recorder)
    return recorder.run


def measure(run: Run, plan: Plan, folder: RunFolder, machine: Machine, progress: Progress) -> Run:
    with folder.writing():
        folder.write_header(run.header)
        run_rounds(with_left_jobs(run, folder, progress), plan, folder, machine, progress)
    return folder.read()

"""Runs the rounds of every host of a run, side by side."""

import secrets
import time
from dataclasses import replace

from ..analysis.stopping import advise
from ..measure.jobs import Files, blank_process
from ..measure.lane import Lane, Runner, run_lanes
from ..measure.ledger import Ledger
from ..measure.schedule import Schedule
from ..model.device import Device
from ..model.errors import MatrixError
from ..model.hosts import LOCAL
from ..model.progress import Progress
from ..model.run import Run, Stop
from ..store.runs import RunFolder
from . import sites
from .cluster import SlurmLane, collect_left_jobs
from .planning import Machine, Plan

_MOST_TELLING_FIRST = ("interrupted", "budget", "futile", "limit", "rounds", "settled", "empty")


def _lanes(
    schedule: Schedule, files: Files, plan: Plan, machine: Machine, progress: Progress
) -> list[Runner]:
    name, header = schedule.host, schedule.ledger.run.header
    data = sites.data_on(name, plan)
    if partition := sites.host_of(name, plan).slurm:
        return [
            SlurmLane(schedule, partition, files, data, machine, progress)
            for _ in range(partition.jobs)
        ]
    try:
        devices = sites.devices_on(name, header, plan, machine)
    except MatrixError as error:
        for cell in schedule.cells:
            blank = blank_process(cell, secrets.token_hex(4), Device())
            schedule.ledger.record(replace(blank, status="failed", reason=str(error)), None, "")
        return []
    launcher = sites.launcher_for(header, name, files, data, devices, machine)
    return [Lane(device, schedule, launcher) for device in devices]


def run_rounds(
    run: Run,
    plan: Plan,
    folder: RunFolder,
    machine: Machine,
    progress: Progress,
    probe: str | None = None,
) -> Run:
    """Appends to a folder that the caller is writing."""
    ledger, started, files = (
        Ledger(run, folder, progress),
        time.monotonic(),
        sites.packed_files(plan),
    )
    hosts = dict.fromkeys(cell.host for cell in run.header.cells if cell.is_ready) or [LOCAL]
    schedules = [Schedule(ledger, name, advise, progress, probe) for name in hosts]
    try:
        run_lanes([lane for s in schedules for lane in _lanes(s, files, plan, machine, progress)])
    finally:
        why = min((schedule.why_stopped for schedule in schedules), key=_MOST_TELLING_FIRST.index)
        folder.append(Stop(why, time.monotonic() - started))
    return ledger.run


def with_left_jobs(run: Run, folder: RunFolder, progress: Progress) -> Run:
    ledger = Ledger(run, folder, progress)
    collect_left_jobs(ledger)
    return ledger.run


def measure(run: Run, plan: Plan, folder: RunFolder, machine: Machine, progress: Progress) -> Run:
    with folder.writing():
        folder.write_header(run.header)
        run_rounds(with_left_jobs(run, folder, progress), plan, folder, machine, progress)
    return folder.read()

"""Rounds on a Slurm partition. A job holds one group of cells on one GPU, and writes it to the
shared disk, from where it is copied into the run."""

import contextlib
import random
import secrets
import shutil
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..analysis.stopping import advise
from ..hosts import slurm
from ..hosts.machine import Machine
from ..model.benchmark import FunctionTask, Task
from ..model.device import Device
from ..model.errors import MatrixError
from ..model.faults import telling_lines
from ..model.hosts import LOCAL, Slurm
from ..model.progress import Progress, Silent
from ..model.run import Header, Run
from ..plan.devices import choose_devices
from ..runtimes.apptainer import ApptainerImages
from ..runtimes.protocol import Mounts
from ..store.runs import RunFolder
from .device_runner import DeviceRunner, run_side_by_side
from .jobs import Files, blank_process
from .launching import launcher_for
from .recorder import RunRecorder
from .schedule import Group, Measurement, Schedule

_MOST_LOSSES = 3  # of one job
_LEAST_SECONDS = 600
_SECONDS_A_PROCESS, _SECONDS_A_FUNCTION = 20, 3
_LONGEST_POLL = 15


@dataclass(frozen=True)
class _GroupJob:
    """Pickled, and called on the node."""

    header: Header
    files: Files
    mounts: Mounts
    given_up: frozenset[tuple[str, str | None]]
    spool: Path
    measurement: Measurement | None

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit would ignore scancel
        header, machine, folder = self.header, Machine(), RunFolder(self.spool)
        gpus = machine.gpus if header.options.device != "cpu" else []
        (device,) = choose_devices(
            header.options.device, gpus, max(t.gpus for t in header.tasks), 1
        )
        folder.write_header(header)
        recorder = RunRecorder(Run(header), folder, Silent())
        recorder.given_up |= self.given_up
        schedule = Schedule(
            recorder, header.cells[0].host, advise, Silent(), self.measurement, repeats=0
        )
        launcher = launcher_for(header, LOCAL, self.files, self.mounts, [device], machine)
        run_side_by_side([DeviceRunner(device, schedule, launcher)])


def time_limit(cells: int, tasks: Sequence[Task], last_job: float) -> float:
    """Three times the last job, or twice the plan's estimate; and room for one timeout."""
    each = _SECONDS_A_PROCESS + sum(
        _SECONDS_A_FUNCTION if isinstance(t, FunctionTask) else t.timeout / 5 for t in tasks
    )
    expected = 3 * last_job if last_job else 2 * cells * each
    return max(_LEAST_SECONDS, expected + max(task.timeout for task in tasks))


def collect_left_jobs(recorder: RunRecorder) -> None:
    """Those of a command that was killed: keep what they finished, and end the rest."""
    for spool in sorted(recorder.folder.path.glob("jobs/*")):
        for script in spool.glob("*_submission.sh"):
            if shutil.which("scancel"):
                slurm.cancel(script.name.partition("_")[0])
        round_id, _, group = spool.name.partition("+")
        end = recorder.take_over(RunFolder(spool), round_id, int(group or 0))
        if end and not group and all(known.round != round_id for known in recorder.run.rounds):
            recorder.end(end)
        shutil.rmtree(spool, ignore_errors=True)


class SlurmRunner:
    """Keeps one job at a time in the queue."""

    def __init__(
        self,
        schedule: Schedule,
        partition: Slurm,
        files: Files,
        mounts: Mounts,
        machine: Machine,
        progress: Progress,
    ) -> None:
        self.schedule, self._partition, self._progress = schedule, partition, progress
        self._files, self._mounts, self._images = files, mounts, ApptainerImages(machine.cache.path)
        self._closed, self._stretch = threading.Event(), 1
        self._last_seconds = 0.0

    def _job(self, group: Group, tasks: Sequence[Task], spool: Path) -> _GroupJob:
        schedule, header = self.schedule, self.schedule.recorder.run.header
        cells = tuple(
            replace(c, environment=self._images.of(e))
            if (e := c.environment) and e.runtime == "docker"
            else c
            for c, _ in group.shares
        )
        device = header.options.device.partition(":")[0]  # Slurm chooses which
        seed = random.Random(group.seed).getrandbits(31)
        options = replace(header.options, rounds=1, budget=None, spread=1, seed=seed, device=device)
        options = replace(options, covers_whole_jobs=False)  # which is judged here
        header = replace(header, cells=cells, tasks=tuple(tasks), options=options)
        left_out = frozenset(schedule.recorder.given_up).union(
            (cell.id, name)
            for cell, own in group.shares
            for task in tasks
            if task not in own
            for name in task.reports
        )
        measurement = schedule.measurement
        if undisturbed := group.round.undisturbed:
            measurement = replace(measurement or Measurement("", {}, 0), undisturbed=undisturbed)
        return _GroupJob(header, self._files, self._mounts, left_out, spool, measurement)

    def _wait_for(self, job: str) -> str:
        pause, told = 0.5, set[str | None]({None})
        while not self._closed.wait(pause) and self.schedule.may_go_on():
            if (status := slurm.status_of(job)).ended_as:
                return status.ended_as
            if status.will_never_start:
                slurm.cancel(job)
                raise slurm.Unrunnable(
                    f"Slurm would never start job {job}, for the reason {status.waits_for}; "
                    "check the host's partition, time, memory and options"
                )
            if status.waits_for not in told:
                told.add(status.waits_for)
                self._progress.say(f"job {job} waits in the queue: {status.waits_for}")
            pause = min(pause * 1.2, _LONGEST_POLL)
        slurm.cancel(job)
        return "CANCELLED"

    def _run_group(self, group: Group) -> float:
        """Its seconds. Raises where the job was lost."""
        schedule, recorder = self.schedule, self.schedule.recorder
        tasks = [t for t in recorder.run.header.tasks if any(t in own for _, own in group.shares)]
        name = f"{group.round.id}+{group.number}" if group.number else group.round.id
        spool = recorder.folder.path.resolve() / "jobs" / name
        limit = self._stretch * time_limit(len(group.shares), tasks, self._last_seconds)
        gpus = 0 if recorder.run.header.options.device == "cpu" else max(t.gpus for t in tasks)
        try:
            job = slurm.submit(self._job(group, tasks, spool), self._partition, spool, gpus, limit)
            self._progress.say(f"submitted job {job} to {schedule.host}")
            state = self._wait_for(job)
            with recorder.lock:
                if end := recorder.take_over(RunFolder(spool), group.round.id, group.number):
                    return end.seconds
            printed = "".join(log.read_text(errors="replace") for log in spool.glob("*log.out"))
            self._stretch *= 2 if state == "TIMEOUT" or "timed-out" in printed else 1
            why = telling_lines(printed, 3) or "it left no log; are the results on a shared disk?"
            raise MatrixError(
                f"job {job} ended as {state}" + ("" if state == "CANCELLED" else f": {why}")
            )
        finally:
            shutil.rmtree(spool, ignore_errors=True)
            with contextlib.suppress(OSError):
                spool.parent.rmdir()

    def _run_until_done(self, group: Group) -> float | None:
        schedule = self.schedule
        for losses in range(1, _MOST_LOSSES + 1):
            try:
                self._last_seconds = self._run_group(group)
                return self._last_seconds
            except MatrixError as error:
                if not schedule.may_go_on():
                    break
                if losses < _MOST_LOSSES and not isinstance(error, slurm.Unrunnable):
                    self._progress.say(f"{error}; its round is submitted again")
                    continue
                for cell in schedule.cells:
                    blank = blank_process(cell, secrets.token_hex(4), Device())
                    failed = replace(blank, status="failed", reason=str(error))
                    schedule.recorder.record(failed, None, "")
                schedule.stop("empty")
                break
        return None

    def run(self) -> None:
        while group := self.schedule.next_group():
            self.schedule.end_group(group, self._run_until_done(group))

    def close(self) -> None:
        self._closed.set()

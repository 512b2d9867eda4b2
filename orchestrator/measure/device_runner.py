"""Runs one group of cells after another on one device, and stores what they measured."""

import math
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Protocol

from ..model.device import Device
from ..model.errors import MatrixError
from ..runtimes.worker import Unguarded, Worker, waiting_notice
from ..worker.protocol import Conditions
from .jobs import blank_process, filled, in_running_order
from .launching import Launcher
from .needs import TaskNeeds
from .schedule import Group, Schedule
from .turns import Interleaver, Member, Rules
from .worker_pool import Share, WorkerPool


def _member(share: Share, started: Future[Worker]) -> Member:
    try:
        return Member(*share, started.result())
    except Unguarded:
        raise
    except MatrixError as error:
        return Member(*share, None, lost=str(error))


class DeviceRunner:
    def __init__(self, device: Device, schedule: Schedule, launcher: Launcher) -> None:
        self._device, self.schedule, self._placement = device, schedule, launcher.placement
        self._pool = WorkerPool(device, launcher, waiting_notice(schedule.progress))
        known = schedule.measurement.needs if schedule.measurement else {}
        is_alone = schedule.recorder.run.header.options.spread == 1
        self._needs = known[schedule.host] if is_alone and schedule.host in known else TaskNeeds()

    def _record(
        self, group: Group, member: Member, started: Future[Worker], seen: Conditions
    ) -> None:
        recorder = self.schedule.recorder
        blank = replace(
            blank_process(member.cell, group.round.id, self._device), group=group.number
        )
        try:
            if member.lost:
                raise MatrixError(member.lost)
            outcome = started.result().outcome()
        except MatrixError as error:
            if not self._pool.is_closed:
                recorder.record(replace(blank, status="failed", reason=str(error)), None, "")
            return
        if member.has_run:
            recorder.tell_of_writes(outcome.discarded, outcome.denied)
            process = filled(
                blank, member.cell, member.tasks, outcome, seen, member.typical, member.failures
            )
            recorder.record(
                replace(process, seconds=member.seconds), outcome.fingerprint, outcome.log
            )

    def _run_together(self, group: Group, shares: Sequence[Share], later: Sequence[Share]) -> bool:
        """Returns whether it got to the end."""
        schedule, answers = self.schedule, [True]

        def may_go_on() -> bool:
            answers.append(schedule.may_go_on())
            return answers[-1]

        schedule.show(group, shares[0][0], "starting")
        started = self._pool.start(
            shares, () if self._needs.alone or group.round.undisturbed else later
        )
        members = list(map(_member, shares, started))
        rules = Rules(
            threshold=schedule.recorder.run.header.options.threshold,
            together=max(self._placement.together, self._placement.waiting),
            may_go_on=may_go_on,
            show=lambda cell, doing: schedule.show(group, cell, doing),
            say=schedule.progress.say,
            dismiss_spares=self._pool.dismiss_spares,
            sought=schedule.measurement.sought if schedule.measurement else None,
            on_gpu=bool(self._device.gpus),
            undisturbed=group.round.undisturbed,
        )
        tasks = in_running_order(schedule.recorder.run.header.tasks)
        shuffler = random.Random(f"{group.seed}/{shares[0][0].id}")
        seen = Interleaver(members, self._needs, rules, shuffler).run(tasks)
        if self._pool.is_closed:  # we killed them, so they have no failure of their own
            return False
        for member, each in zip(members, started, strict=True):
            self._record(group, member, each, seen)
        self._pool.dismiss(started, lingering=True)
        return all(answers)

    def _run_group(self, group: Group, following: Group | None) -> bool:
        shares, done = group.shares, 0
        # Where nothing takes turns, each result is stored as soon as there is one.
        takes_turns = any(task.takes_turns for _, tasks in shares for task in tasks)
        parts = math.ceil(len(shares) / (self._placement.in_turns if takes_turns else 1))
        for left in range(parts, 0, -1):
            if not self.schedule.may_go_on():
                return False
            first, done = done, done + math.ceil((len(shares) - done) / left)
            later = [*shares[done:], *(following.shares if following else self.schedule.expected())]
            if not self._run_together(group, shares[first:done], later):
                return False
        return True

    def run(self) -> None:
        schedule, following = self.schedule, None
        alarm = threading.Timer(schedule.recorder.run.header.options.budget or 0, self._cut_short)
        if schedule.measurement and alarm.interval:  # a bench keeps what has begun
            alarm.start()
        try:
            while group := following or schedule.next_group():
                following, began = schedule.queued_group(), time.monotonic()
                is_whole = self._run_group(group, following)
                schedule.end_group(group, time.monotonic() - began if is_whole else None)
                if not is_whole:
                    break
        finally:
            alarm.cancel()
            self._pool.shut_down()

    def _cut_short(self) -> None:
        self.schedule.stop("budget")
        self.close()

    def close(self) -> None:
        self._pool.close()


class Runner(Protocol):
    schedule: Schedule

    def run(self) -> None: ...

    def close(self) -> None: ...


def run_side_by_side(runners: Sequence[Runner]) -> None:
    with ThreadPoolExecutor(max(len(runners), 1)) as pool:
        try:
            for future in as_completed([pool.submit(runner.run) for runner in runners]):
                future.result()
        except BaseException:
            for runner in runners:
                runner.schedule.stop("interrupted")
            for runner in runners:
                runner.close()
            raise

"""The supervisor's side of a cell's `bench_*` functions, which share one process."""

from __future__ import annotations

import hashlib
import select
import socket
import sys
import time
from pathlib import Path
from typing import Any, Mapping, Sequence

from .children import Child, describe_exit
from .failures import with_guard_advice
from .guard.choosing import Guard
from .notes import Notes
from .protocol import Ask, Ended, Failure, How, Job, Order, Reply, TaskSpec, Waiting, decode, encode
from .results import Profile
from .variables import with_caches_in, with_gpus

_START_SECONDS = 600  # for an import from a cold network disk


class _TimedProcess:
    """It runs timed.py, and may hang or die at any request."""

    def __init__(
        self, job: Job, variables: Mapping[str, str], guard: Guard, cpus: Sequence[int]
    ) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            self.child = Child(
                [sys.executable, str(Path(__file__).parent), "timed", f"{job.root}/job.json"],
                {**variables, "MATRIX_CHANNEL": str(theirs.fileno()), "PYTHONFAULTHANDLER": "1"},
                guard,
                cpus,
                pass_fds=[theirs.fileno()],
            )
        self.is_alive = True

    def ask(self, request: object, seconds: float, timeout: float | None = None) -> Any:
        """`seconds` is what is left of the `timeout`."""
        deadline, received = time.monotonic() + seconds, b""
        try:
            self._channel.sendall(encode(request).encode() + b"\n")
            while not received.endswith(b"\n"):
                # A forked copy can hold the channel open, so silence doesn't prove life.
                if select.select([self._channel], [], [], 0.25)[0]:
                    if not (chunk := self._channel.recv(1 << 16)):
                        raise ConnectionError
                    received += chunk
                elif self.child.process.poll() is not None:
                    raise ConnectionError
                elif time.monotonic() > deadline:
                    self.is_alive = False
                    return Failure("timeout", f"timed out after {timeout or seconds:g} s")
        except ConnectionError:
            self.child.wait(5)
            self.is_alive = False
            return Failure("crash", f"its process {describe_exit(self.child.process.returncode)}")
        return decode(received)

    def finish(self) -> str:
        """Killed, not asked: Python's own shutdown would hold the device for a second."""
        self._channel.close()
        return self.child.finish(has_ended_well=self.is_alive)


class FunctionRunner:
    def __init__(
        self,
        job: Job,
        variables: Mapping[str, str],
        guard: Guard,
        notes: Notes,
        opening_cpus: Sequence[int],
    ) -> None:
        self._job, self._guard, self._notes, self._opening_cpus = job, guard, notes, opening_cpus
        # A benchmark's first call is timed cold. Nobody asks how long a replay took to compile.
        may_be_warm = job.compiled_code and all(task.file == "replay.py" for task in job.tasks)
        caches = Path(str(job.compiled_code)) if may_be_warm else guard.policy.shared / "caches"
        self._variables = with_caches_in(variables, job, caches)
        self._process: _TimedProcess | None = None
        self._import_failure: Failure | None = None
        self._ran: list[str] = []
        self._gpus = 1
        self._owes_a_fingerprint = False
        self.has_begun = False  # and so holds more than an import takes

    def _make_visible(self, gpus: int) -> None:
        """A process keeps those that it started with."""
        if gpus != self._gpus:
            self.close()
        self._gpus = gpus

    def load(self, task: TaskSpec | None, cpus: Sequence[int]) -> None:
        """Start a process and import torch, which doesn't touch the device."""
        self._make_visible(task.gpus if task else self._gpus)
        if not self._process:
            variables = with_gpus(self._variables, self._gpus)
            self._process = _TimedProcess(self._job, variables, self._guard, cpus)
            self._import_failure = self._process.ask(["load"], _START_SECONDS)
            self._notes.startup["import_torch"] = time.perf_counter() - self._process.child.started
            self._ran = []

    def set_up(self, _: object) -> None:
        """A function's set-up is short, and its first call follows at once."""

    def _open(self, cpus: Sequence[int]) -> Failure | None:
        """Fails where the environment itself is at fault, and not a benchmark."""
        if self.has_begun:
            return None
        self.load(None, cpus)
        assert self._process
        self.has_begun, opening = True, ["open_device", self._opening_cpus]
        opened = self._import_failure or self._process.ask(opening, _START_SECONDS)
        self._notes.failure = self._notes.clean(opened) if isinstance(opened, Failure) else None
        if self._notes.failure:
            self.close()
        elif not isinstance(opened, Failure):
            self._notes.startup["open_device"], self._owes_a_fingerprint = opened, True
        return self._notes.failure

    def answer(self, asked: Ask, cpus: Sequence[int]) -> object:
        if failure := self._open(cpus):
            return failure
        assert self._process
        answer = self._process.ask(["answer", asked, cpus], _START_SECONDS)
        return self._notes.clean(answer) if isinstance(answer, Failure) else answer

    def begin(self, task: TaskSpec, cpus: Sequence[int], how: How) -> Reply:
        self._make_visible(task.gpus)
        if failure := self._open(cpus):
            return Ended(failure, is_the_cells=True)
        self._task, self._seconds_left = task, task.timeout
        return self._ask(["begin", task, how])

    def resume(self, order: Order) -> Reply:
        return self._ask(order)

    def _ask(self, request: object) -> Reply:
        assert self._process
        began, name = time.monotonic(), self._task.name
        answer = self._process.ask(request, self._seconds_left, self._task.timeout)
        self._seconds_left -= time.monotonic() - began  # a wait for other cells doesn't count
        if isinstance(answer, Waiting):
            return answer
        # Cold metrics compare only between processes that had done the same before.
        after = hashlib.sha256("\n".join(self._ran).encode()).hexdigest()[:8]
        if isinstance(answer, Failure) and answer.kind == "skip":
            return self._notes.add({name: answer})
        self._ran.append(name)
        # A CUDA error or a profiler outlives the benchmark.
        if isinstance(answer, (Failure, Profile)) or answer.get("profiled"):
            self.close()
        if isinstance(answer, Profile):
            self._notes.profiles[name] = answer
            return Ended()
        if isinstance(answer, Failure):
            return self._notes.add({name: with_guard_advice(answer, "", self._notes.denied)})
        if profile := answer.pop("profile", None):
            self._notes.profiles[name] = profile
        answer["after"] = after
        return self._notes.add({name: answer})

    def close(self) -> None:
        if not self._process:
            return
        process, self._process, facts = self._process, None, self._notes.facts
        if self.has_begun and process.is_alive and not self._import_failure:
            answer = process.ask(["fingerprint"], 60)
            if not isinstance(answer, Failure):
                loaded, import_seconds = answer
                # An earlier process of this cell may have loaded libraries that this one didn't.
                loaded["libraries"] = sorted({*facts.get("libraries", ()), *loaded["libraries"]})
                facts.update(loaded)
                self._notes.startup.setdefault("import_files", import_seconds)
        self.has_begun = False
        self._notes.log(", ".join(self._ran) or "start-up", process.finish(), process.child.writes)

    def finish(self, cpus: Sequence[int]) -> None:
        self.close()
        if self._owes_a_fingerprint and "import_files" not in self._notes.startup:
            self._open(cpus)  # every process died before it could say what it had loaded
            self.close()

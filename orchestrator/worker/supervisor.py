"""Runs one cell's share of a round, so that a benchmark's failure costs only that benchmark.

It never imports torch. It answers requests, one JSON line each on stdin, and between two of them
all of its processes are stopped. At the end of input it kills them and exits.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import threading
from pathlib import Path
from typing import Any, Mapping, Protocol, Sequence

from . import children, cores, fingerprint, headroom, locks, machine, stalls, variables
from .family import Freezer
from .function_runner import FunctionRunner
from .guard.choosing import Guard, NoGuard
from .guard.paths import remove_tree
from .inspecting.opened import OpenedFiles
from .inspecting.packages import survey
from .job import open_job
from .nvml import Gpu
from .outcome import Outcome
from .protocol import Begin, GoOn, Span
from .script.running import ScriptRunner
from .signals import announce
from .watch import Watch

# Every kind of benchmark is in one of these. Functions share one process that has imported torch.
FUNCTION_KINDS = ("builtin", "file", "pytest")
OWN_PROCESS_KINDS = {"command": ScriptRunner}

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


class Runner(Protocol):
    """A reply's status is "waiting" between turns, and then the one that the task ended with."""

    has_begun: bool

    def load(self, task: Mapping[str, Any], cpus: Sequence[int]) -> None: ...

    def set_up(self, task: Mapping[str, Any]) -> None: ...

    def begin(self, task: Mapping[str, Any], cpus: Sequence[int], how: Begin) -> dict[str, Any]: ...

    def go_on(self, go_on: GoOn) -> dict[str, Any]: ...

    def close(self) -> None: ...


class Supervisor:
    """A request names one of its public methods."""

    def __init__(self, job_path: Path, job: dict[str, Any], guard: Guard) -> None:
        self._root, self._job = job_path.parent, job
        job_path.write_text(json.dumps(job))  # for the timed process
        self._tasks = {task["name"]: task for task in job["tasks"]}
        self._variables = variables.for_benchmarks(job)
        facts = machine.facts(job["compiled"])
        facts["variables"] = fingerprint.speed_variables(variables.of_cell(job))
        self._order = cores.timing_order(os.sched_getaffinity(0))
        self._spare = cores.spare(self._order, job["slots"], job["width"])
        cores.pin(self._spare)
        self._home = self._cpus(1)[0]  # where every cell starts its turns
        self._gpus = []
        for uuid in job["gpus"]:
            with contextlib.suppress(OSError):
                self._gpus.append(Gpu(uuid))
                facts.update(self._gpus[0].identity())
        self._outcome = Outcome(facts, job["secrets"])
        self._outcome.hide({n: v for n, v in os.environ.items() if n not in job["axes"]["env"]})
        self._outcome.hide(variables.in_dotenv_files(guard.policy.given / job["folder"]))
        shared = job, self._variables, guard, self._outcome
        self._functions = FunctionRunner(*shared, self._cpus(job["width"]))
        self._runners: dict[str, Runner] = dict.fromkeys(FUNCTION_KINDS, self._functions)
        self._runners.update(
            {k: make(*shared, self._gpus) for k, make in OWN_PROCESS_KINDS.items()}
        )
        self._runner: Runner = self._functions
        self._held = contextlib.ExitStack()
        self._stalls = stalls.StallWatch()
        self._opened = OpenedFiles(guard.policy.given) if job["profile"] else None
        if self._opened:
            guard.on_enclosing = self._opened.watch

    def _cpus(self, count: int | None) -> list[int]:
        if not count:
            return self._order
        width = max(count, self._job["width"])
        return cores.for_slot(self._order, self._job["slot"], width)[:count]

    def _turn_to(self, name: str) -> dict[str, Any]:
        """Returns the task, with the cores that it gets."""
        task = self._tasks[name]
        if self._runner is not self._runners[task["kind"]]:
            self._runner.close()
            self._runner = self._runners[task["kind"]]
        cpus = self._cpus(task["cores"])
        chosen = any(name in self._variables for name in _THREAD_VARIABLES)
        threads = len(cpus) if task["cores"] and not chosen else None
        return {**task, "cpus": cpus, "threads": threads, "home": self._home}

    def _start_early(self) -> None:
        if not self._job["first"]:
            return
        with contextlib.ExitStack() as held:
            if self._job["starts_on_all_cores"]:  # another command may be timing
                held.enter_context(locks.building_turn(Path(self._job["locks"])))
            self.load(self._job["first"])

    def _free_memory(self) -> dict[str, int]:
        return headroom.free_memory(self._gpus, len(self._job["gpus"]))

    def hold(self) -> None:
        """Take the device for all the workers that will take turns on it."""
        devices = self._job["gpus"] or ["cpu"]
        self._held.enter_context(locks.timing_turn(Path(self._job["locks"]), devices))
        self._watch = Watch(self._gpus, self._order)

    def release(self) -> dict[str, Any]:
        with self._held:
            return self._watch.stop()

    def load(self, name: str) -> None:
        """Do what comes before the task and needs no device: its imports."""
        task = self._turn_to(name)
        self._runner.load(task, self._order if self._job["starts_on_all_cores"] else self._spare)

    def set_up(self, name: str) -> None:
        """Go on to where the task's first step would begin, beside others that do the same."""
        self._runner.set_up(self._turn_to(name))

    def _unless_stalled(self, reply: dict[str, Any]) -> dict[str, Any]:
        is_stalled = self._stalls.has_struck and reply["status"] == "failed"
        return {**reply, "reason": stalls.REASON} if is_stalled else reply

    def begin(self, name: str, how: Sequence[Any], patience: float | None = None) -> dict[str, Any]:
        """Run the task up to its first turn, or to its end if it takes none.

        With `patience`, it fails once it has been idle for so many seconds.
        """
        task, before = self._turn_to(name), self._free_memory()
        with self._stalls.patient_for(patience):
            reply = self._unless_stalled(self._runner.begin(task, self._order, Begin.read(how)))
        if reply["status"] == "waiting":
            reply.update(headroom.since(before, self._free_memory()))
        return reply

    def go_on(
        self, more: bool, span: Sequence[int] | None = None, patience: float | None = None
    ) -> dict[str, Any]:
        """Take a turn, or else end the task."""
        with self._stalls.patient_for(patience):
            reply = self._unless_stalled(
                self._runner.go_on(GoOn(more, Span(*span) if span else None))
            )
        return reply if more else {**reply, "free": self._free_memory()}

    def vacate(self, wholly: bool) -> dict[str, Any]:
        """Give back the device's memory. `wholly` gives up what was only imported, too."""
        if wholly or self._runner.has_begun:
            self._runner.close()
        return {"free": self._free_memory()}

    def inspect(self) -> None:
        """Only see that torch loads, and take its fingerprint."""
        self._functions.open(self._order)

    def finish(self) -> None:
        self._runner.close()
        self._functions.finish(self._order)
        seen: dict[str, object] = {"opened": self._opened.result()} if self._opened else {}
        seen.update({"installed": survey()} if self._job["survey"] else {})
        self._outcome.write(self._root / "out", **seen)

    def serve(self, requests: queue.Queue[bytes]) -> None:
        self._start_early()
        freezer, request, reply = Freezer(), "", None
        while True:
            freezer.freeze(may_have_grown=request != "go_on")
            is_in_turns = bool(reply and reply.get("status") == "waiting")
            os.sched_setaffinity(0, [self._home] if is_in_turns else self._spare)
            announce(f"reply {json.dumps(reply or {})}")
            if is_in_turns:
                cores.keep_awake(lambda: not requests.empty())
            request, *arguments = json.loads(requests.get())
            if request not in ("hold", "release"):
                freezer.thaw()
            reply = getattr(self, request)(*arguments)


def _follow_input(requests: queue.Queue[bytes], root: Path, guard: Guard) -> None:
    # Not sys.stdin: a daemon thread that holds its lock would abort Python's shutdown.
    with os.fdopen(os.dup(0), "rb") as stream:
        for line in stream:
            requests.put(line)
    children.end_all()
    guard.close()
    remove_tree(root)  # nobody is left to collect it
    os._exit(1)


def main(job_path: Path) -> None:
    children.adopt_orphans()
    try:
        job, guard = open_job(job_path)
    except NoGuard as error:
        announce(f"refusal {error}")
        return
    requests: queue.Queue[bytes] = queue.Queue()
    following = (requests, job_path.parent, guard)
    threading.Thread(target=_follow_input, args=following, daemon=True).start()
    Supervisor(job_path, job, guard).serve(requests)

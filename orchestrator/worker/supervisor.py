"""Runs one cell's share of a round, so that a benchmark's failure costs only that benchmark.

It never imports torch. It answers the requests of protocol.py, one line each on stdin, and between
two of them all of its processes are stopped. At the end of input it kills them and exits.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from pathlib import Path
from typing import Any, Callable, Protocol, Sequence

from . import children, cores, fingerprint, headroom, locks, machine, overrides, stalls, variables
from . import protocol as p
from .family import Freezer
from .function_runner import FunctionRunner
from .guard.choosing import Guard, NoGuard
from .guard.paths import remove_tree
from .inspecting.opened import OpenedFiles
from .inspecting.packages import installed_packages
from .notes import Notes
from .nvml import NvmlDevice
from .script.running import ScriptRunner
from .signals import announce
from .watch import Watch

# Every kind of benchmark is in one of these. Functions share one process that has imported torch.
FUNCTION_KINDS = ("builtin", "file", "pytest")
OWN_PROCESS_KINDS = ("command", "serve")

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


class TaskRunner(Protocol):
    has_begun: bool

    def load(self, task: p.TaskSpec, cpus: Sequence[int]) -> None: ...

    def set_up(self, task: p.TaskSpec) -> None: ...

    def begin(self, task: p.TaskSpec, cpus: Sequence[int], how: p.How) -> p.Reply: ...

    def resume(self, order: p.Order) -> p.Reply: ...

    def close(self) -> None: ...


class Supervisor:
    def __init__(self, job: p.Job, guard: Guard) -> None:
        self._job, self._tasks = job, {task.name: task for task in job.tasks}
        Path(job.root, "job.json").write_text(p.encode(job))  # for the timed process
        self._variables = variables.for_benchmarks(job)
        facts = machine.facts(job.compiled)
        facts["variables"] = fingerprint.speed_variables(variables.of_cell(job))
        self._order = cores.timing_order(os.sched_getaffinity(0))
        self._spare = cores.spare(self._order, job.slots, job.width)
        cores.pin(self._spare)
        self._home = self._cpus(1)[0]  # where every cell starts its turns
        self._gpus = []
        for uuid in job.gpus:
            with contextlib.suppress(OSError):
                self._gpus.append(NvmlDevice(uuid))
                facts.update(self._gpus[0].identity())
        self._notes = Notes(facts, job.secrets)
        self._notes.hide({n: v for n, v in os.environ.items() if n not in job.axes["env"]})
        self._notes.hide(variables.in_dotenv_files(guard.policy.given / job.folder))
        shared = job, self._variables, guard, self._notes
        self._functions = FunctionRunner(*shared, self._cpus(job.width))
        self._runners: dict[str, TaskRunner] = dict.fromkeys(FUNCTION_KINDS, self._functions)
        self._runners["command"] = ScriptRunner(*shared, self._gpus)
        if any(task.kind == "serve" for task in job.tasks):
            from .serving.running import ServerRunner

            self._runners["serve"] = ServerRunner(*shared, self._have_sent)
        self._runner: TaskRunner = self._functions
        self._held = contextlib.ExitStack()
        self._stalls = stalls.StallWatch()
        self._opened = OpenedFiles(guard.policy.given) if job.watches_reads else None
        if self._opened:
            guard.on_enclosing = self._opened.watch

    def _have_sent(self, asked: p.Send) -> p.Sent:
        announce(f"send {p.encode(asked)}")
        sent: p.Sent = p.decode(self._lines.get())
        return sent

    def _cpus(self, count: int | None) -> list[int]:
        if not count:
            return self._order
        return cores.for_slot(self._order, self._job.slot, max(count, self._job.width))[:count]

    def _turn_to(self, name: str) -> p.TaskSpec:
        """Returns the task, with the cores that it gets."""
        task = self._tasks[name]
        if self._runner is not self._runners[task.kind]:
            self._runner.close()
            self._runner = self._runners[task.kind]
        cpus = self._cpus(task.cores)
        chosen = any(name in self._variables for name in _THREAD_VARIABLES)
        threads = len(cpus) if task.cores and not chosen else None
        return task._replace(cpus=cpus, threads=threads, home=self._home)

    def _start_early(self) -> None:
        if not self._job.first:
            return
        with contextlib.ExitStack() as held:
            if self._job.starts_on_all_cores:  # another command may be timing
                held.enter_context(locks.building_turn(Path(self._job.locks)))
            self._load(p.Load(self._job.first))

    def _free_memory(self) -> dict[str, int]:
        return headroom.free_memory(self._gpus, len(self._job.gpus))

    def _hold(self, _: p.Hold) -> None:
        devices = self._job.gpus or ["cpu"]
        self._held.enter_context(locks.timing_turn(Path(self._job.locks), devices))
        self._watch = Watch(self._gpus, self._order)

    def _release(self, _: p.Release) -> p.Conditions:
        with self._held:
            return self._watch.stop()

    def _load(self, asked: p.Load) -> None:
        cpus = self._order if self._job.starts_on_all_cores else self._spare
        if asked.task is None:
            return self._functions.load(None, cpus)
        task = self._turn_to(asked.task)
        return self._runner.load(task, cpus)

    def _set_up(self, asked: p.SetUp) -> None:
        task = self._turn_to(asked.task)
        self._runner.set_up(task)

    def _unless_stalled(self, patience: float | None, run: Callable[[], p.Reply]) -> p.Reply:
        with self._stalls.patient_for(patience):
            reply = run()
        if isinstance(reply, p.Waiting):
            return reply
        failure = stalls.FAILURE if self._stalls.has_struck and reply.failure else reply.failure
        return reply._replace(failure=failure, free=self._free_memory())

    def _begin(self, asked: p.Begin) -> p.Reply:
        task, before = self._turn_to(asked.task), self._free_memory()
        reply = self._unless_stalled(
            asked.patience, lambda: self._runner.begin(task, self._order, asked.how)
        )
        if isinstance(reply, p.Ended):
            return reply
        free = self._free_memory()
        return reply._replace(free=free, taken=headroom.taken(before, free))

    def _resume(self, order: p.Order) -> p.Reply:
        patience = order.patience if isinstance(order, p.Turn) else None
        return self._unless_stalled(patience, lambda: self._runner.resume(order))

    def _vacate(self, asked: p.Vacate) -> dict[str, int]:
        if asked.wholly or self._runner.has_begun:
            self._runner.close()
        return self._free_memory()

    def _finish(self, _: p.Finish) -> None:
        self._runner.close()
        self._functions.finish(self._order)
        opened = self._opened.result() if self._opened else None
        self._notes.write(Path(self._job.root, "out"), opened)

    def serve(self, lines: queue.Queue[bytes]) -> None:
        handlers: dict[type, Callable[[Any], object]] = {
            p.Hold: self._hold,
            p.Release: self._release,
            p.Load: self._load,
            p.SetUp: self._set_up,
            p.Begin: self._begin,
            p.Turn: self._resume,
            p.End: self._resume,
            p.Vacate: self._vacate,
            p.Ask: lambda asked: self._functions.answer(asked, self._order),
            p.ListPackages: lambda _: installed_packages(),
            p.Finish: self._finish,
        }
        self._lines = lines
        self._start_early()
        freezer, request, reply = Freezer(), None, None
        while True:
            freezer.freeze(may_have_grown=not isinstance(request, p.Turn))
            is_in_turns = isinstance(reply, p.Waiting)
            os.sched_setaffinity(0, [self._home] if is_in_turns else self._spare)
            announce(f"reply {p.encode(reply)}")
            if is_in_turns:
                cores.keep_awake(lambda: not lines.empty())
            request = p.decode(lines.get())
            if not isinstance(request, (p.Hold, p.Release)):
                freezer.thaw()
            reply = handlers[type(request)](request)


def open_job(path: Path) -> tuple[p.Job, Guard]:
    """With what only this side can know."""
    job, root = p.decode(path.read_text()), path.parent.resolve()
    guard, modules = Guard(job, root, variables.of_cell(job)), overrides.expected_modules(job)
    files, shared = str(guard.files), str(guard.policy.shared)
    return job._replace(root=str(root), files=files, shared=shared, modules=modules), guard


def _follow_input(lines: queue.Queue[bytes], root: Path, guard: Guard) -> None:
    # Not sys.stdin: a daemon thread that holds its lock would abort Python's shutdown.
    with os.fdopen(os.dup(0), "rb") as stream:
        for line in stream:
            lines.put(line)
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
    lines: queue.Queue[bytes] = queue.Queue()
    following = (lines, job_path.parent, guard)
    threading.Thread(target=_follow_input, args=following, daemon=True).start()
    Supervisor(job, guard).serve(lines)

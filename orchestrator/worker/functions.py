"""Loads `bench_*` functions and measures them, inside the process that holds torch."""

from __future__ import annotations

import functools
import gc
import importlib
import importlib.util
import inspect
import os
import random
import re
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Mapping, Union
from unittest import SkipTest

from . import (
    cores,
    fingerprint,
    memory,
    outputs,
    overrides,
    profilers,
    pytest_tests,
    settings,
    timing,
    variables,
)
from .protocol import End, Failure, Figures, How, Job, Order, Profiled, TaskSpec, Waiting
from .results import Profile

Found = Union[Figures, Profile, Failure]

_SECONDS_A_PAGE_FAULT = 2e-6  # in a virtual machine, and far less on bare metal
_NEGLIGIBLE = 0.01  # of a step
_BEYOND_THIS_TORCH = re.compile(
    r"not implemented for|No available kernel|No viable backend|deterministic implementation"
)


def _import_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    name = path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    # Registered, so that DataLoader workers and dataclasses can find the file's classes.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _set_up(function: Any, offered: Mapping[str, Any]) -> timing.Step:
    accepted = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    step: timing.Step = function(**{k: v for k, v in offered.items() if takes_any or k in accepted})
    if not callable(step):
        raise TypeError(
            f"the benchmark returned {type(step).__name__}, not the step to time. "
            "End it with `return lambda: ...`"
        )
    return step


class Functions:
    """Runs benchmarks one after another, each from the cell's own settings."""

    def __init__(
        self,
        torch: Any,
        job: Job,
        given: Mapping[str, str],
        wait_for_an_order: Callable[[Waiting], Order],
    ) -> None:
        """`given` holds the variables that the process started with."""
        self._wait_for_an_order = wait_for_an_order
        self._torch, self._job, self._given = torch, job, given
        self._heap_is_fresh = True
        self._cuda = torch.cuda if torch and job.device == "cuda" else None
        self._defaults = self._read_settings()
        self._files: dict[str, tuple[object, dict[str, str]]] = {}
        self.import_seconds = 0.0

    def _read_settings(self) -> dict[str, str]:
        return settings.read(self._torch) if self._torch else {}

    def apply(self, *layers: Mapping[str, str]) -> None:
        """Reset to torch's defaults, then `layers`, then the cell's `set.*`."""
        wanted = dict(self._defaults)
        for layer in (*layers, self._job.axes["set"]):
            wanted.update(layer)
        if self._torch:
            settings.write(self._torch, wanted)

    def _load(self, task: TaskSpec) -> tuple[object, dict[str, str]]:
        """The task's module, and the settings that importing it changed."""
        file = " ".join([task.file, *task.args])
        if file not in self._files:
            before, start = self._read_settings(), time.perf_counter()
            if task.kind == "pytest":
                module: object = pytest_tests.collect(task)
            elif task.kind != "builtin":
                module = _import_file(Path(file).resolve())
            elif self._torch:
                module = importlib.import_module(f"{__package__}.suite.{Path(file).stem}")
            else:
                raise SkipTest("this environment has no torch")
            self.import_seconds += time.perf_counter() - start
            self._files[file] = module, dict(self._read_settings().items() - before.items())
        return self._files[file]

    def _seed(self) -> None:
        random.seed(0)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(0)
        if hasattr(self._torch, "manual_seed"):
            self._torch.manual_seed(0)

    def _prepare(self, task: TaskSpec) -> Any:
        cores.pin(task.cpus)
        # torch sized its thread pool for the cores that it was imported on.
        pinned = task.threads and "threads" in self._defaults
        threads = {"threads": str(task.threads)} if pinned else {}
        self.apply(threads)
        self._given_settings = self._read_settings()
        module, file_settings = self._load(task)
        self.apply(threads, file_settings)
        self._seed()
        gc.collect()
        if task.kind == "builtin":
            self._settle_allocator()
        memory.release_free_pages()
        return module if task.kind == "pytest" else getattr(module, task.function)

    def _settle_allocator(self) -> None:
        memory.settle_allocator()
        self._heap_is_fresh = False

    def _users_turns(
        self, step: timing.Step, synchronize: timing.Step, estimate: float
    ) -> tuple[timing.Turns, float | None]:
        """Also its time with the allocator as it comes, where settling that could matter."""

        def watch(estimate: float) -> timing.Watched:
            # A slow step's turns leave out no call, so they will show any cycle themselves.
            return (
                timing.once(step, synchronize)
                if is_slow
                else timing.watch(step, synchronize, estimate)
            )

        faults, began, fresh = memory.page_faults(), time.perf_counter(), None
        is_slow = estimate > timing.SLOW_STEP
        watched = watch(estimate)
        faulting = (memory.page_faults() - faults) * _SECONDS_A_PAGE_FAULT
        if self._heap_is_fresh and faulting > _NEGLIGIBLE * (time.perf_counter() - began):
            fresh = watched.mean
            self._settle_allocator()
            watched = watch(timing.warm_up(step, synchronize, estimate))
        usual = estimate if is_slow else watched.mean
        # It may use several streams, so its blocks are synchronized, and must outlast that cost.
        length = timing.BLOCK_SECONDS if self._cuda else timing.TURN_SECONDS
        turns = timing.Turns(step, synchronize, usual, watched.cycle, uneven=True, length=length)
        return turns, fresh

    def _checked(self, result: Figures) -> Figures | Failure:
        changed, job = variables.changed(os.environ, self._given), self._job
        files = overrides.files_of(job.modules)
        if problem := overrides.problem(job, files, result["settings"], changed):
            return Failure("refusal", problem)
        return {**result, "variables": fingerprint.telling_changes(changed, self._job)}

    def _synchronizer(self, task: TaskSpec) -> timing.Step:
        def synchronize() -> None:
            for index in range(task.gpus if self._cuda else 0):
                self._torch.cuda.synchronize(index)

        return synchronize

    def _places(self) -> Any:
        from .inspecting.stack import Places

        return Places(self._job.files, str(Path.cwd()))

    def _watched_whole(self, task: TaskSpec, how: Profiled) -> Profile:
        """From the import of its file. An exception is a part of what is seen."""
        from .inspecting import watchers
        from .inspecting.survey import raised

        def take(step: timing.Step) -> Found:
            for _ in range(how.steps or 1):
                step()
            self._synchronizer(task)()
            return {}

        watcher, error = (
            watchers.of_the_whole(self._places(), self._job.device, how, lambda: None),
            None,
        )
        if self._torch:
            watcher.meet(self._torch, self._read_settings())
        try:
            self._taken(task, self._prepare(task), take)
        except Exception as caught:
            error = caught
        profile: Profile = watcher.result()
        return profile._replace(raised=raised(error, self._places()))

    def _inspector(self, task: TaskSpec, how: Profiled) -> Callable[[timing.Step], Found]:
        from .inspecting import watchers  # no timed process should pay for it

        inspection = watchers.of_steps(self._places(), self._job.device, how)
        inspection.meet(self._torch, self._given_settings)

        def look_into(step: timing.Step) -> Profile:
            timing.warm_up(step, self._synchronizer(task))
            while inspection.goes_on():
                step()
            profile: Profile = inspection.result()
            return profile

        return look_into

    def _turns_for(
        self, task: TaskSpec, step: timing.Step, first_call: float
    ) -> tuple[timing.Turns, float | None]:
        synchronize = self._synchronizer(task)
        if isinstance(step, timing.SetUpEachCall):
            return timing.CallByCallTurns(step, synchronize), None
        if task.kind == "builtin":  # each of its calls does the same work
            estimate = timing.warm_up(step, synchronize, first_call, timing.TURN_SECONDS)
            if self._cuda:
                return timing.QueuedTurns(step, self._cuda, estimate), None
            return timing.Turns(step, synchronize, estimate), None
        return self._users_turns(step, synchronize, timing.warm_up(step, synchronize, first_call))

    def _time(self, task: TaskSpec, peak: Callable[[], int | None], step: timing.Step) -> Found:
        start = time.perf_counter()
        first_call, returned = timing.first_call(step, self._synchronizer(task))
        output = outputs.summarize(returned)
        del returned
        turns, fresh = self._turns_for(task, step, first_call)
        timed_seconds, seconds = time.perf_counter() - start, None
        while True:
            with cores.parked(task.home):
                if isinstance(self._wait_for_an_order(Waiting(turns.needs_more, seconds)), End):
                    break
            start = time.perf_counter()
            seconds = turns.take()
            timed_seconds += time.perf_counter() - start
        timed, mean = turns.timing, None if task.kind == "builtin" else turns.mean
        can_be_split = self._cuda and not isinstance(step, timing.SetUpEachCall)
        result: Figures = {
            "mean": mean,
            "fresh_heap": fresh or (mean if self._heap_is_fresh else None),
            "samples": timed.samples,
            "calls": timed.calls,
            "first_call": first_call,
            "timed_seconds": timed_seconds,
            "memory": peak(),
            "output": output,
            "settings": self._read_settings(),
            "profiled": profilers.has_run(),
        }
        if can_be_split and (split := timing.host_and_device(step, self._cuda, timed)):
            result["host"], result["device"] = split["host"], split["device"]
        if self._job.profiles_last:
            result["profile"] = self._inspector(task, Profiled())(step)
        elif self._job.surveys:
            from .inspecting.survey import survey

            result["profile"] = survey(self._places())
        return self._checked(result)

    def _taken(self, task: TaskSpec, function: Any, take: Callable[[timing.Step], Found]) -> Found:
        if task.kind == "pytest":
            return pytest_tests.measure(task, take)
        return take(_set_up(function, {"device": self._job.device, **task.params}))

    def _measure(self, task: TaskSpec, how: How) -> Found:
        if isinstance(how, Profiled) and not how.follows_steps:
            return self._watched_whole(task, how)
        function = self._prepare(task)
        if task.kind == "pytest" and not task.function:
            return {"tests": function}
        if isinstance(how, Profiled):
            return self._taken(task, function, self._inspector(task, how))
        timed = functools.partial(self._time, task, memory.start_peak(self._cuda))
        return self._taken(task, function, timed)

    def run(self, task: TaskSpec, how: How) -> Found:
        try:
            answer = self._measure(task, how)
        except SkipTest as skip:
            answer = Failure("skip", str(skip))
        except RuntimeError as error:
            if task.kind != "builtin" or not _BEYOND_THIS_TORCH.search(str(error)):
                raise
            answer = Failure("skip", str(error).splitlines()[0])
        gc.collect()  # other cells need the memory before we run again
        if self._cuda:
            self._cuda.empty_cache()
        memory.release_free_pages()
        return answer

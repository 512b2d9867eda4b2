"""Runs inside each Python process of a script: applies `set.*`, and reports what was loaded.

It imports little until torch is there, and counts its own time, since some scripts are timed whole.
A process leaves PID.started in the folder of reports, and PID.json when it ends or has been timed.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any, Iterator

from .. import trackers
from ..protocol import Undisturbed
from .baton import how_to_run
from .imports import around_import
from .torch_state import is_data_loader_worker


def _move_to_the_cells_python(request: dict[str, Any]) -> None:
    """A launcher such as torchrun names its base interpreter, which can't see an overlay."""
    if sys.prefix != request["prefix"] and sys.prefix == request["base_prefix"]:
        arguments = Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]
        os.execv(request["python"], [request["python"], *arguments])


class _Observer:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request, self._folder = request, Path(request["reports"])
        self._parent = os.getppid()
        self._reporters = {os.getpid()}  # a forked copy has nothing new to say, as a rule
        self._found: dict[str, Any] = {}
        self._has_torch = False
        self._steps: Any = None
        self._clocks: Any = None
        self._inspection: Any = None
        self._gate: Any = None
        self.own_seconds = 0.0

    def install(self) -> None:
        (self._folder / f"{os.getpid()}.started").touch()
        around_import("torch", self._importing_torch)
        trackers.hold_off()
        if self._request["watch_clocks"]:
            from .clocks import Clocks

            self._clocks = Clocks()
        if "MATRIX_REWRITE" in os.environ:
            from ..rewrites import hold_a_variable

            hold_a_variable()
        if self._request["profile"]:
            from ..inspecting.inspection import Inspection

            files, folder, device = (self._request[key] for key in ("files", "folder", "device"))
            cycle = how_to_run(self._folder).sampled
            self._inspection = Inspection(files, folder, device, cycle)
            if not self._request["steps"]:
                self._inspection.watch_it_whole()
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "gate").unlink()  # which only the first process can do
            from .gate import Gate

            self._gate = Gate(self._folder, self._request["files"])
        atexit.register(self.report)
        leave = os._exit

        def report_and_leave(status: int) -> None:
            try:
                self.report()
            finally:
                leave(status)

        os._exit = report_and_leave  # type: ignore[assignment]

    @contextlib.contextmanager
    def _importing_torch(self, torch: Any) -> Iterator[None]:
        yield
        began = time.perf_counter()
        from .. import profilers, rewrites, settings

        self._has_torch = True
        self._reporters.add(os.getpid())
        profilers.watch(torch)
        rewrites.wrap_a_function(torch)
        settings.skip_cudnn_check_if_asked(torch)
        try:
            settings.write(torch, self._request["settings"])
        except (settings.Unsupported, RuntimeError) as error:
            status = "skipped" if isinstance(error, settings.Unsupported) else "failed"
            self._found["problem"] = {"status": status, "reason": str(error)}
            raise SystemExit(str(error)) from None
        if self._gate:
            self._gate.guard_the_gpu(torch)
        if self._clocks:
            self._clocks.watch(torch)
        if undisturbed := self._request["undisturbed"]:
            from .whole_run import WholeRun

            self._steps = WholeRun(torch, Undisturbed(*undisturbed), self._folder, self.report)
        elif self._request["steps"]:
            from .steps import StepTimer

            self._steps = StepTimer(torch, self._request, self.report, self._inspection)
        if self._inspection:
            self._inspection.meet(torch, settings.read(torch))
            atexit.register(self.report)  # before torch's own exit handlers take its state apart
        self.own_seconds += time.perf_counter() - began

    def _about_torch(self) -> dict[str, Any]:
        from .. import fingerprint, memory

        steps = self._steps and self._steps.result()
        found = {
            "whole_run" if self._request["undisturbed"] else "steps": steps,
            "gpu_memory": memory.gpu_peak(),
        }
        chose_its_gpu = os.environ.get("CUDA_VISIBLE_DEVICES") != self._request["visible_gpus"]
        if chose_its_gpu and found["gpu_memory"] is not None:
            found["gpus"] = fingerprint.visible_gpus()
        clocks = self._clocks and self._clocks.result()
        return {**found, "clocks": clocks, "facts": fingerprint.of_process()}

    def _about_the_process(self) -> dict[str, Any]:
        raised = getattr(sys, "last_value", None)  # set by an exception that nothing caught
        found = {
            "parent": self._parent,
            "cpu_seconds": time.process_time(),
            "python": sys.executable,
            "prefix": sys.prefix,
            "program": "".join(sys.argv[:1]),
            "raised": raised and f"{type(raised).__name__}: {raised}".partition("\n")[0],
            "variables": dict(os.environ),
            "modules": {},
        }
        if self._request["modules"]:
            from ..overrides import files_of

            found["modules"] = files_of(self._request["modules"])
        return found

    def report(self) -> None:
        file = self._folder / f"{os.getpid()}.json"
        is_ours = os.getpid() in self._reporters or (self._steps and self._steps.has_stepped)
        # The folder is gone where a process has outlived its benchmark.
        if not is_ours or is_data_loader_worker() or file.exists() or not self._folder.exists():
            return
        cuda = sys.modules.get("torch.cuda")
        with contextlib.suppress(RuntimeError):  # after a CUDA error
            # Work that is still queued is the script's own time. Another rank's may never end.
            if cuda and cuda.is_initialized() and not self._steps:
                cuda.synchronize()
        began = time.perf_counter()
        found = {**self._found, **self._about_the_process()}
        found.update({"profile": self._inspection.result()} if self._inspection else {})
        if self._request["survey"]:
            from ..inspecting.packages import packages

            found["profile"] = packages()
        found.update(self._about_torch() if self._has_torch else {})
        found["own_seconds_before"] = self.own_seconds
        found["own_seconds"] = self.own_seconds + time.perf_counter() - began
        file.with_suffix(".draft").write_text(json.dumps(found))
        file.with_suffix(".draft").rename(file)


def start(request_text: str, began: float) -> None:
    request = json.loads(request_text)
    _move_to_the_cells_python(request)
    if os.path.isdir(request["reports"]):
        observer = _Observer(request)
        observer.install()
        observer.own_seconds += time.perf_counter() - began

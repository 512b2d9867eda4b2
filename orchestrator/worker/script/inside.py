"""Runs inside each Python process of a script: applies `set.*`, and reports what was loaded.

It imports little until torch is there, and counts its own time, since some scripts are timed whole.
A process leaves PID.started in the folder of reports, and PID.json when it ends or has been timed.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any, Iterator

from .. import trackers
from ..protocol import Failure, Profiled, Undisturbed, decode, encode
from .imports import around_import
from .pipes import Hook, ProcessReport
from .torch_state import is_data_loader_worker


def _move_to_the_cells_python(hook: Hook) -> None:
    """A launcher such as torchrun names its base interpreter, which can't see an overlay."""
    if sys.prefix != hook.prefix and sys.prefix == hook.base_prefix:
        arguments = Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]
        os.execv(hook.python, [hook.python.encode(), *arguments])


class _Observer:
    def __init__(self, hook: Hook) -> None:
        self._hook, self._folder = hook, Path(hook.reports)
        self._parent = os.getppid()
        self._reporters = {os.getpid()}  # a forked copy has nothing new to say, as a rule
        self._problem: Failure | None = None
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
        if self._hook.watches_clocks:
            from .clocks import Clocks

            self._clocks = Clocks()
        if self._hook.rewrite:
            from ..rewrites import hold_a_variable

            hold_a_variable(self._hook.rewrite)
        if self._hook.surveys:
            from ..inspecting.packages import watch_the_variables

            watch_the_variables()
        if isinstance(self._hook.how, Profiled) or (self._hook.profiles_last and self._hook.steps):
            from ..inspecting.inspection import Inspection

            hook = self._hook
            self._inspection = Inspection(hook.files, hook.folder, hook.device)
            if not self._hook.steps:
                self._inspection.watch_it_whole()
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "gate").unlink()  # which only the first process can do
            from .gate import Gate

            self._gate = Gate(self._folder, self._hook.files)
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
        rewrites.wrap_a_function(torch, self._hook.rewrite)
        settings.skip_cudnn_check_if_asked(torch)
        try:
            settings.write(torch, self._hook.settings)
        except (settings.Unsupported, RuntimeError) as error:
            is_unsupported = isinstance(error, settings.Unsupported)
            self._problem = Failure("skip" if is_unsupported else "refusal", str(error))
            raise SystemExit(str(error)) from None
        if self._gate:
            self._gate.guard_the_gpu(torch)
        if self._clocks:
            self._clocks.watch(torch)
        if isinstance(how := self._hook.how, Undisturbed):
            from .whole_run import WholeRunWatch

            self._steps = WholeRunWatch(torch, how, self._folder, self.report)
        elif self._hook.steps:
            from .steps import StepTimer

            self._steps = StepTimer(torch, self._hook, self.report, self._inspection)
        if self._inspection:
            self._inspection.meet(torch, settings.read(torch))
            atexit.register(self.report)  # before torch's own exit handlers take its state apart
        self.own_seconds += time.perf_counter() - began

    def _with_torch(self, report: ProcessReport) -> ProcessReport:
        from .. import fingerprint, memory

        steps, gpu_memory = self._steps and self._steps.result(), memory.gpu_peak()
        is_undisturbed = isinstance(self._hook.how, Undisturbed)
        chose_its_gpu = os.environ.get("CUDA_VISIBLE_DEVICES") != self._hook.visible_gpus
        return report._replace(
            steps=None if is_undisturbed else steps,
            moments=steps if is_undisturbed else None,
            gpu_memory=gpu_memory,
            gpus=fingerprint.visible_gpus() if chose_its_gpu and gpu_memory is not None else (),
            clocks=self._clocks.result() if self._clocks else (),
            facts=fingerprint.of_process(),
        )

    def _about_the_process(self) -> ProcessReport:
        raised = getattr(sys, "last_value", None)  # set by an exception that nothing caught
        profile = self._inspection and self._inspection.result()
        if self._hook.surveys and not profile:
            from ..inspecting.packages import survey

            profile = survey()
        report = ProcessReport(
            parent=self._parent,
            cpu_seconds=time.process_time(),
            python=sys.executable,
            prefix=sys.prefix,
            program="".join(sys.argv[:1]),
            raised=raised and f"{type(raised).__name__}: {raised}".partition("\n")[0],
            variables=dict(os.environ),
            modules={},
            problem=self._problem,
            profile=profile,
        )
        if self._hook.modules:
            from ..overrides import files_of

            report = report._replace(modules=files_of(self._hook.modules))
        return self._with_torch(report) if self._has_torch else report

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
        report = self._about_the_process()._replace(own_seconds_before=self.own_seconds)
        report = report._replace(own_seconds=self.own_seconds + time.perf_counter() - began)
        file.with_suffix(".draft").write_text(encode(report))
        file.with_suffix(".draft").rename(file)


def start(hook_text: str, began: float) -> None:
    hook = decode(hook_text)
    _move_to_the_cells_python(hook)
    if os.path.isdir(hook.reports):
        observer = _Observer(hook)
        observer.install()
        observer.own_seconds += time.perf_counter() - began

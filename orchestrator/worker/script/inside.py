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

from .. import origins, trackers
from ..protocol import Failure, Profiled, Undisturbed, decode, encode
from .imports import around_import
from .pipes import Hook, ProcessReport, hold_for_good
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
        self._given: dict[str, str] = {}  # the settings that torch starts with
        self._learning: Any = None
        self.own_seconds = 0.0

    def install(self) -> None:
        (self._folder / f"{os.getpid()}.started").touch()
        around_import("torch", self._importing_torch)
        trackers.hold_off()
        hook = self._hook
        origins.mark_generated_code(hook.files, hook.folder)
        if hook.rewrite:
            from ..rewrites import before_any_import

            before_any_import(hook.rewrite)
        if hook.surveys:
            from ..inspecting.packages import watch_the_variables

            watch_the_variables()
        self._start_looking()
        if hook.watches_clocks:
            from .clocks import Clocks

            self._clocks = Clocks(getattr(self._inspection, "read_the_clock", None))
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "gate").unlink()  # which only the first process can do
            from .gate import Gate

            self._gate = Gate(self._folder, self._hook.files)
        if hook.serves:
            from ..serving.watching import take_orders

            take_orders(self._folder, self._obey)
        atexit.register(self.report)
        leave = os._exit

        def report_and_leave(status: int) -> None:
            try:
                self.report()
            finally:
                leave(status)

        os._exit = report_and_leave  # type: ignore[assignment]

    def _obey(self, order: str, weight: float) -> None:
        """In a server, whose forked children may be the ones that work."""
        if order == "report":
            self._reporters.add(os.getpid())
            self.report()
        else:
            from ..serving.watching import ModelWatch

            torch = sys.modules["torch"] if self._has_torch else None
            if not self._inspection:
                self._inspection = ModelWatch(torch, self._places(), self._hook.device, self._given)
            self._inspection.begin(order, weight)

    def _places(self) -> Any:
        from ..inspecting.stack import Places

        return Places(self._hook.files, self._hook.folder)

    def _start_looking(self) -> None:
        hook = self._hook
        if not (isinstance(hook.how, Profiled) or (hook.profiles_last and hook.steps)):
            return
        from ..inspecting import watchers

        how = hook.how if isinstance(hook.how, Profiled) else Profiled()
        if hook.steps and how.follows_steps:
            self._inspection = watchers.of_steps(self._places(), hook.device, how)
        else:
            self._inspection = watchers.of_the_whole(self._places(), hook.device, how, self._stop)

    def _stop(self) -> None:
        """Once a watch of the whole program has seen enough."""
        self.report()
        hold_for_good(self._folder)

    def _follow_the_steps(self, torch: Any) -> None:
        hook, how = self._hook, self._hook.how
        if isinstance(how, Undisturbed):
            from .whole_run import WholeRunWatch

            self._steps = WholeRunWatch(torch, how, self._folder, self.report)
        elif isinstance(how, Profiled) and not how.follows_steps:
            if how.steps and hasattr(torch, "optim"):
                from .counting import StepCounter

                end = getattr(self._inspection, "end", self._stop)
                StepCounter(torch, how.steps, bool(hook.steps) or how.subject == "start", end)
        elif hook.steps:
            from .steps import StepTimer

            self._steps = StepTimer(torch, hook, self.report, self._inspection)
        if hook.watches_numbers and not self._inspection and hasattr(torch, "optim"):
            from ..inspecting.call_log import seed
            from .learning import Learning

            seed(torch)
            self._learning = Learning(torch)

    @contextlib.contextmanager
    def _importing_torch(self, torch: Any) -> Iterator[None]:
        yield
        began = time.perf_counter()
        from .. import profilers, rewrites, settings

        self._has_torch = True
        self._reporters.add(os.getpid())
        profilers.watch(torch)
        rewrites.once_torch_is_there(torch, self._hook.rewrite)
        settings.skip_cudnn_check_if_asked(torch)
        try:
            settings.write(torch, self._hook.settings)
        except (settings.Unsupported, RuntimeError) as error:
            is_unsupported = isinstance(error, settings.Unsupported)
            self._problem = Failure("skip" if is_unsupported else "refusal", str(error))
            raise SystemExit(str(error)) from None
        if self._gate:
            self._gate.guard_the_gpu(torch)
        if self._clocks and self._hook.device == "cuda":
            self._clocks.watch(torch)
        self._follow_the_steps(torch)
        self._given = settings.read(torch)
        if self._inspection:
            self._inspection.meet(torch, self._given)
            atexit.register(self.report)  # before torch's own exit handlers take its state apart
        self.own_seconds += time.perf_counter() - began

    def _with_torch(self, report: ProcessReport) -> ProcessReport:
        from .. import fingerprint, memory

        steps, gpu_memory = self._steps and self._steps.result(), memory.gpu_peak()
        is_undisturbed = isinstance(self._hook.how, Undisturbed)
        chose_its_gpu = os.environ.get("CUDA_VISIBLE_DEVICES") != self._hook.visible_gpus
        chose_its_gpu |= os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID") != "PCI_BUS_ID"
        return report._replace(
            steps=None if is_undisturbed else steps,
            moments=steps if is_undisturbed else None,
            gpu_memory=gpu_memory,
            gpus=fingerprint.visible_gpus() if chose_its_gpu and gpu_memory is not None else (),
            learned=self._learning and self._learning.result(),
            facts=fingerprint.of_process(),
        )

    def _about_the_process(self) -> ProcessReport:
        raised = getattr(sys, "last_value", None)  # set by an exception that nothing caught
        profile = self._inspection and self._inspection.result()
        if self._hook.surveys and not profile:
            from ..inspecting.survey import survey

            profile = survey(self._places())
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
            clocks=self._clocks.result() if self._clocks else (),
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

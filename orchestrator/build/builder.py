"""Builds requests side by side, goes on past failures, and checks each against its label."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from concurrent.futures import TimeoutError as OutOfTime
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

from filelock import BaseFileLock, FileLock

from ..model.cell import Environment, Request
from ..model.device import Device
from ..model.errors import MatrixError
from ..model.faults import retry_passing_faults
from ..model.fingerprint import Fingerprint
from ..model.network import Network
from ..model.progress import Progress
from ..model.project import Project
from ..model.recipe import Recipe
from ..model.runtimes import uses_images
from ..model.text import digest, duration, redact
from ..resolve.git import Repositories
from ..runtimes import commands, host
from ..runtimes.pool import Runtimes
from ..runtimes.protocol import BuildJob, Mounts
from ..runtimes.worker import Worker
from ..spec import labels
from ..spec.cost import compile_jobs, compile_seconds
from ..spec.dependencies import file_and_extras
from ..spec.values import process_axes
from ..store.cache import Built, Cache
from ..worker.headroom import memory_of_the_host, usable_cores
from ..worker.protocol import Ask, Job
from .compile_progress import CompileProgress
from .conflicts import check_for_conflicts
from .context import scripts_digest, tell_the_compile, write_context
from .lending import Lender
from .pinning import Pinned, Pinner
from .recipes import recipe_for, yielding_lines
from .wheels import Wheels, capacity_of, place_of, work_folder


@dataclass(frozen=True)
class BuildTarget:
    request: Request
    title: str
    axes: Mapping[str, str] = field(default_factory=dict)  # for the image's labels
    variables: Mapping[str, str | None] = field(default_factory=dict)  # that all its cells set


@dataclass(frozen=True)
class BuildOptions:
    jobs: int = 2
    pull: bool = False
    clean: bool = False  # accept no torch that was compiled in another commit's tree
    seconds: float | None = None  # after which it raises TimeoutError


class _ImportFails(MatrixError):
    def __init__(self, raised: str) -> None:
        super().__init__(f"torch doesn't import: {raised}")
        self.raised = raised


class Builder:
    def __init__(
        self,
        project: Project,
        runtimes: Runtimes,
        cache: Cache,
        network: Network,
        options: BuildOptions,
        progress: Progress,
    ) -> None:
        self._project, self._runtimes, self._cache = project, runtimes, cache
        self._network, self._options, self._progress = network, options, progress
        self._repositories = Repositories(cache.path / "git")
        self._pinner = Pinner(
            project,
            lambda runtime, name: runtimes[runtime].base(name, options.pull),
            self._repositories,
            network,
            Lender(runtimes, cache),
        )
        self._wheels = Wheels(project, cache)
        self._compiling_at_once = 1
        self._turn = contextlib.ExitStack()
        self._turn_lock, self._has_turn = threading.Lock(), False

    def _pin_key(self, request: Request) -> str:
        project = self._project
        shared = [
            project.requirements,
            [w.name for w in project.wheels],
            project.sources,
            astuple(project.mirrors),
            project.python,
            repr(project.conda),
        ]
        if (file := project.path(file_and_extras(request.requirements)[0])).is_file():
            shared.append(file.read_text(errors="replace"))
        return digest([str(project.folder), shared, astuple(request)], 24)

    def was_built(self, target: BuildTarget) -> bool:
        pin = self._cache.pinned(self._pin_key(target.request))
        return bool(pin and pin.environment)

    def _take_turn(self) -> None:
        """Only when there is work, so that a build with nothing to do waits for nobody."""
        with self._turn_lock:
            if not self._has_turn:
                self._turn.enter_context(host.building_turn(self._progress))
                self._has_turn = True

    def _alone(self, recipe: Recipe) -> BaseFileLock:
        return FileLock(self._cache.folder("locks") / place_of(recipe))

    def _listener(self, recipe: Recipe, target: BuildTarget, log: Path) -> Callable[[str], None]:
        if not recipe.source:
            return lambda _: None
        capacity = capacity_of(self._project, self._cache)
        expected = compile_seconds(target.request, capacity) if recipe.compiles_torch else None
        step = recipe.steps["compile"].inputs
        name = f"{step['name']} {recipe.source.sha[:10]}"
        why = " for a clean build, to confirm it" if step.get("clean") else ""
        self._progress.say(f"    {name}: checking out{why}. The log is {log}")
        return CompileProgress(name, expected, self._progress).hear

    @retry_passing_faults
    def _make(
        self, recipe: Recipe, target: BuildTarget, log: Path, wheels: Mapping[str, Path]
    ) -> None:
        self._take_turn()
        with work_folder(recipe, self._cache) as context:
            write_context(recipe, context, lambda wheel: wheels[wheel.key])
            hear = self._listener(recipe, target, log)
            if recipe.source:
                tell_the_compile(
                    context, self._project.secrets, self._wheels.known_commands(recipe)
                )
                self._repositories.check_out(recipe.source, context / "source")
            at_once = 1 if recipe.compiles_torch else self._compiling_at_once
            jobs = compile_jobs(usable_cores(), memory_of_the_host(), at_once)
            marks = {f"axis.{axis}": redact(value) for axis, value in target.axes.items()}
            marks.update(recipe=recipe.key, base=recipe.base.reference)
            marks["base-id"] = recipe.base.id
            started = time.monotonic()
            self._runtimes[recipe.runtime].build(
                BuildJob(recipe, context, marks, self._network, log, jobs, hear)
            )
            if recipe.target == "wheel":
                if same := self._wheels.take_a_twin(recipe, context / "wheel"):
                    self._progress.say(
                        f"    {target.title}: it has the same {same} as a build with other "
                        "variables, so that wheel is used. What differs between them is inert."
                    )
                self._wheels.keep(recipe, context / "wheel", target.request, started)

    def _wheels_for(self, recipe: Recipe, target: BuildTarget, log: Path) -> dict[str, Path]:
        """Compile whichever of them hasn't been kept from before."""
        found = {}
        for wheel in (wheel for step in recipe.steps.values() for wheel in step.wheels):
            with contextlib.nullcontext() if self._wheels.find(wheel) else self._alone(wheel):
                if not self._wheels.find(wheel):
                    self._make(wheel, target, log, self._wheels_for(wheel, target, log))
            file = self._wheels.find(wheel)
            assert file
            found[wheel.key] = file
        return found

    def _recipe(self, pinned: Pinned) -> Recipe:
        recipe = recipe_for(pinned, self._project, scripts_digest())
        compiled = recipe.steps["torch"].wheels if recipe.steps else ()
        if self._options.clean and not all(map(self._wheels.is_clean, compiled)):
            return recipe_for(replace(pinned, clean=True), self._project, scripts_digest())
        return recipe

    def _fingerprint(self, environment: Environment, target: BuildTarget, log: Path) -> Fingerprint:
        worker = Worker(self._runtimes[environment.runtime].open(environment, Device(), Mounts()))
        with contextlib.closing(worker):
            axes = {**process_axes({}), "env": target.variables}
            job = Job(axes=axes, writable=["/"])  # it runs no benchmark
            if not uses_images(environment.runtime):  # the first benchmark then imports quickly
                job = job._replace(byte_code=str(self._cache.folder("byte-code")))
            worker.start(job)
            worker.ask(Ask("nothing"))
            outcome = worker.finish()
        with log.open("a", encoding="utf-8") as file:
            file.write(outcome.log)
        if outcome.failure:
            raise _ImportFails(outcome.failure.text)
        return outcome.fingerprint

    def _provide(self, target: BuildTarget, log: Path, may_build: bool) -> Built:
        pinned = self._pinner.pin(target.request)
        recipe = self._recipe(pinned)
        runtime = self._runtimes[recipe.runtime]
        environment, checked = runtime.environment(recipe), digest([recipe.key, target.variables])
        with self._alone(recipe):
            missing = not runtime.has(environment)
            if missing and not may_build and recipe.target != "as-is":
                raise MatrixError("not built yet; run `matrix build`")
            seen = None if missing else self._cache.recall("checked", checked)
            if seen is None:
                self._take_turn()
                log.write_text(f"{target.title}\n", encoding="utf-8")
            if missing:
                self._progress.say(f"building {target.title}")
                if recipe.steps:
                    check_for_conflicts(recipe, pinned.base.python, self._network)
                self._make(recipe, target, log, self._wheels_for(recipe, target, log))
            self._cache.note_use(environment.name)
            seen = seen or self._fingerprint(environment, target, log)
            if problem := labels.mismatch(target.request, pinned.resolved, seen):
                raise MatrixError(problem)
            self._cache.remember("checked", checked, seen)
        resolved = {**pinned.resolved, **labels.pinned_by_observation(target.request, seen)}
        notes = (*pinned.notes, *labels.caveats(target.request, seen))
        notes += tuple(labels.moved_pins(yielding_lines(pinned), seen))
        environment = replace(environment, resolved=resolved, notes=notes)
        return Built(environment, log=str(log), made=missing)

    def _build(self, target: BuildTarget) -> Built:
        key, started = self._pin_key(target.request), time.monotonic()
        log = self._cache.folder("logs") / f"{key}.log"
        log.touch()
        try:
            built = self._provide(target, log, may_build=True)
        except MatrixError as error:
            if commands.are_stopping():  # so that it is no fault of the build's
                raise
            with log.open("a", encoding="utf-8") as file:
                file.write(f"\nfailed: {error}\n")
            raised = error.raised if isinstance(error, _ImportFails) else None
            built = Built(reason=redact(str(error)), log=str(log), raised=raised)
            indented = str(built.reason).replace("\n", "\n    ")
            self._progress.say(f"FAILED   {target.title}\n    {indented}\n    log: {log}")
        else:
            state = "built " if built.made else "cached"
            took = f" ({duration(time.monotonic() - started)})" if built.made else ""
            self._progress.say(f"{state}   {target.title}{took}")
        self._cache.pin(key, built)
        return built

    def build(self, targets: Sequence[BuildTarget]) -> dict[Request, Built]:
        jobs = self._options.jobs
        self._compiling_at_once = max(1, min(jobs, sum(o.request.compiles for o in targets)))
        built: dict[Request, Built] = {}
        started = time.monotonic()
        self._progress.show("building", 0, len(targets))
        with self._turn, ThreadPoolExecutor(jobs) as pool:
            futures = {pool.submit(self._build, target): target for target in targets}
            try:
                for done, future in enumerate(as_completed(futures, self._options.seconds), 1):
                    built[futures[future].request] = future.result()
                    left = (time.monotonic() - started) / done * (len(targets) - done)
                    self._progress.show("building", done, len(targets), left)
            except OutOfTime:
                commands.stop_all()
                pool.shutdown(cancel_futures=True)
                commands.allow_more()
                raise TimeoutError from None
            except BaseException:
                commands.stop_all()
                pool.shutdown(wait=False, cancel_futures=True)
                raise
        self._has_turn = False
        return built

    def _find(self, target: BuildTarget) -> Built:
        key = self._pin_key(target.request)
        pin = self._cache.pinned(key)
        try:
            if (
                pin
                and pin.environment
                and self._runtimes[target.request.runtime].has(pin.environment)
            ):
                return pin
            # The user's own interpreter may have been mended since its check failed.
            if pin and pin.reason and target.request.start == "fresh":
                return pin
            log = self._cache.folder("logs") / f"{key}.log"
            return self._provide(target, log, may_build=False)
        except MatrixError as error:
            return pin if pin and pin.reason else Built(reason=redact(str(error)))

    def find(self, targets: Sequence[BuildTarget]) -> dict[Request, Built]:
        """What `build` pinned. What it never saw is looked up, but not built."""
        with self._turn:
            found = {target.request: self._find(target) for target in targets}
        self._has_turn = False
        return found

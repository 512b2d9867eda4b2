"""Runs a test of pytest-benchmark under the cell's own pytest, and hands its step to our timing.

The plugin stays loaded, so its fixture, options and hooks are there, but it times nothing.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from typing import Any, Callable, Iterator, TypeVar
from unittest import SkipTest

from .failures import Explained
from .protocol import TaskSpec
from .timing import SetUpEachCall, Step

# A project's `addopts` may turn on coverage or xdist, or skip its benchmarks.
_OPTIONS = ("-o", "addopts=", "-p", "no:cacheprovider", "--benchmark-disable", "-q", "-s")
Found = TypeVar("Found")
_NO_TESTS = 5  # pytest's exit code


def _id_of(item: Any) -> list[str]:
    return [os.path.relpath(str(item.fspath)), item.nodeid.partition("::")[2]]


class _Plugin:
    def __init__(self, test: str) -> None:
        self._test = test
        self.found: list[list[str]] = []
        self.problem: Exception | None = None

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        timed = (item for item in items if "benchmark" in getattr(item, "fixturenames", ()))
        items[:] = [item for item in timed if self._test in ("", _id_of(item)[1])]

    def pytest_collection_finish(self, session: Any) -> None:
        self.found = list(map(_id_of, session.items))

    def pytest_exception_interact(self, call: Any) -> None:
        error = call.excinfo.value
        while type(error).__name__ == "CollectError" and error.__cause__:
            error = error.__cause__
        summary = (str(error).strip().splitlines() or [""])[0][:300]
        self.problem = self.problem or Explained(f"{type(error).__name__}: {summary}".rstrip(": "))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is marked xfail"
            self.problem = SkipTest(why.replace("Skipped: ", "", 1))


def _run(task: TaskSpec, *options: str) -> _Plugin:
    try:
        pytest, _ = map(importlib.import_module, ("pytest", "pytest_benchmark"))
    except ImportError as error:
        fix = "install it there, or add `pip.pytest-benchmark: latest` to the axes"
        raise Explained(f"this environment has no {error.name}; {fix}") from None
    os.environ["PYTEST_TIMEOUT"] = "0"  # it would count the other cells' turns
    plugin = _Plugin(task.function)
    code = pytest.main([task.file, *_OPTIONS, *task.args, *options], plugins=[plugin])
    if plugin.problem:
        raise plugin.problem
    if code not in (0, _NO_TESTS):
        fix = f"`pytest {task.file} -o addopts=` shows why"
        raise Explained(f"pytest could not start, and exited with code {int(code)}; {fix}")
    return plugin


def collect(task: TaskSpec) -> list[list[str]]:
    """The file and the id of each test that takes the `benchmark` fixture."""
    if found := _run(task, "--collect-only").found:
        return found
    what = f"the test {task.function}" if task.function else "a test that takes `benchmark`"
    raise Explained(f"pytest did not find {what} in {task.file}")


@contextlib.contextmanager
def _intercepted(take: Callable[[Step], None]) -> Iterator[None]:
    """The plugin then calls the function once more, for the value that the test goes on with."""
    fixture = importlib.import_module("pytest_benchmark.fixture").BenchmarkFixture
    plain, pedantic = fixture.__call__, fixture.pedantic

    def call(self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        take(lambda: function(*args, **kwargs))
        return plain(self, function, *args, **kwargs)

    def call_pedantically(
        self: Any,
        target: Any,
        args: Any = (),
        kwargs: Any = None,
        setup: Any = None,
        *more: Any,
        **named: Any,
    ) -> Any:
        if setup or named.get("teardown"):
            take(SetUpEachCall(target, args, kwargs or {}, setup, named.get("teardown")))
        else:
            take(lambda: target(*args, **(kwargs or {})))
        return pedantic(self, target, args, kwargs, setup, *more, **named)

    fixture.__call__, fixture.pedantic = call, call_pedantically
    try:
        yield
    finally:
        fixture.__call__, fixture.pedantic = plain, pedantic


def measure(task: TaskSpec, timed: Callable[[Step], Found]) -> Found:
    """`timed` runs within the test, so its fixtures and its `with` blocks are in force."""
    results: list[Found] = []

    def take(step: Step) -> None:
        if not results:  # the plugin refuses a second use
            results.append(timed(step))

    with _intercepted(take):
        found = _run(task).found
    if not found:
        raise Explained(f"pytest did not find the test {task.function} in {task.file}")
    if not results:
        raise SkipTest("the test never called `benchmark`")
    return results[0]

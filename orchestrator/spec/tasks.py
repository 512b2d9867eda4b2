"""`benchmarks` entries -> tasks. Files are parsed, never imported: their torch isn't here."""

import ast
import fnmatch
import itertools
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from ..model.benchmark import (
    BuiltinEntry,
    BuiltinTask,
    Entry,
    FileEntry,
    FunctionTask,
    PytestEntry,
    PytestTask,
    Task,
)
from ..model.errors import UsageError, suggest
from ..model.matrix import Origin, Place
from ..model.text import digest
from .units import parse_duration

_PREFIX = "bench_"
_BUILTIN_CORES = {"threads": 4, "dataloader": 4}


@dataclass(frozen=True)
class _Function:
    name: str
    accepts: frozenset[str] | None = None  # None: anything, or unknown until it is imported
    requires: frozenset[str] = frozenset()


def _defined(node: ast.FunctionDef) -> _Function:
    arguments = node.args
    if node.decorator_list:
        return _Function(node.name)
    positional = [argument.arg for argument in arguments.args]
    keywords = dict(zip((a.arg for a in arguments.kwonlyargs), arguments.kw_defaults, strict=True))
    required = positional[: len(positional) - len(arguments.defaults)]
    required += [name for name, default in keywords.items() if default is None]
    accepts = None if arguments.kwarg else frozenset([*positional, *keywords])
    return _Function(node.name, accepts, frozenset(required))


def _module_level(node: ast.AST) -> Iterator[_Function]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield _defined(child)
        elif isinstance(child, ast.Assign) and isinstance(
            child.value, ast.Call | ast.Lambda | ast.Name
        ):
            yield from (_Function(t.id) for t in child.targets if isinstance(t, ast.Name))
        elif isinstance(child, ast.ImportFrom):
            yield from (_Function(alias.asname or alias.name) for alias in child.names)
        elif isinstance(child, ast.If) and "__main__" in ast.unparse(child.test):
            continue
        elif isinstance(child, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _module_level(child)


def _functions(source: bytes, file: str) -> list[_Function]:
    try:
        tree = ast.parse(source, file)
    except (SyntaxError, ValueError) as error:
        line, problem = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise UsageError(f"{file}:{line}: not valid Python: {problem}; correct it") from None
    return list({f.name: f for f in _module_level(tree) if f.name.startswith(_PREFIX)}.values())


def shared_fields(entry: Entry, name: str) -> dict[str, Any]:
    """The fields that every kind of task has."""
    limits = {"cores": entry.cores, "gpus": entry.gpus, "timeout": parse_duration(entry.timeout)}
    return {"name": name, "reports": {name: None}, **limits}


def name_with(name: str, params: Mapping[str, object]) -> str:
    suffix = ",".join(f"{param}={value}" for param, value in params.items())
    return f"{name}[{suffix}]" if suffix else name


def builtin_tasks(
    entry: BuiltinEntry, suite: Sequence[Mapping[str, bytes]], place: Place, origin: Origin
) -> Sequence[Task]:
    """`suite` has groups of files: the contents of each, by its name."""
    every = []
    for group, file, source in ((own, *item) for own in suite for item in own.items()):
        suite_digest = digest({name: text.hex() for name, text in group.items()})
        for function in _functions(source, file):
            name = function.name.removeprefix(_PREFIX)
            task = BuiltinTask(**shared_fields(entry, name), file=file, function=function.name)
            cores = entry.cores or _BUILTIN_CORES.get(name)
            every.append(replace(task, cores=cores, digest=digest([suite_digest, name, cores])))
    pattern = "*" if entry.builtin == "full" else entry.builtin
    if pattern == "quick":
        return [task for task in every if task.file == "quick.py"]
    if chosen := [task for task in every if fnmatch.fnmatchcase(task.name, pattern)]:
        return chosen
    known = ["quick", "full", *(task.name for task in every)]
    raise origin.error(
        place, f'no built-in benchmark matches "{pattern}"; {suggest(pattern, known)}'
    )


def file_tasks(entry: FileEntry, source: bytes, place: Place, origin: Origin) -> list[Task]:
    functions = _functions(source, entry.file)
    if not functions:
        raise origin.error(
            place,
            f"{entry.file} defines no bench_* function; add one, "
            f"or run it as a script with {{command: python {entry.file}}}",
        )
    for param in entry.params:
        if all(f.accepts is not None and param not in f.accepts for f in functions):
            known = sorted({name for f in functions for name in f.accepts or ()} - {"device"})
            message = f'no function in {entry.file} takes "{param}"; {suggest(param, known)}'
            raise origin.error((*place, "params", param), message)
    tasks: list[Task] = []
    for function in functions:
        for missing in sorted(function.requires - {"device", *entry.params}):
            message = f'{function.name} needs "{missing}"; add params: {{{missing}: [...]}}'
            raise origin.error(place, message)
        taken = [p for p in entry.params if function.accepts is None or p in function.accepts]
        for combination in itertools.product(*(entry.params[param] for param in taken)):
            params = dict(zip(taken, combination, strict=True))
            name = name_with(function.name.removeprefix(_PREFIX), params)
            own = digest([source.hex(), function.name, params, entry.cores, entry.gpus])
            task = FunctionTask(
                **shared_fields(entry, name), file=entry.file, function=function.name
            )
            tasks.append(replace(task, params=params, digest=own))
    return tasks


def pytest_task(entry: PytestEntry, place: Place, origin: Origin) -> PytestTask:
    """It stands for the tests until an environment has collected them."""
    try:
        args = tuple(shlex.split(entry.args))
    except ValueError as error:
        raise origin.error((*place, "args"), f"these are not valid: {error}") from None
    own = digest([entry.pytest, args, entry.cores, entry.gpus])
    fields = shared_fields(entry, shlex.join(["pytest", entry.pytest, *args]))
    return PytestTask(**fields, file=entry.pytest, function="", args=args, digest=own)


def is_uncollected(task: Task) -> bool:
    return isinstance(task, PytestTask) and not task.function


def with_tests(tasks: Sequence[Task], found: Mapping[str, Sequence[Sequence[str]]]) -> list[Task]:
    """`found` has the file and the id of each test, by the name of the task that stood for it."""
    every: list[Task] = []
    for task in tasks:
        if isinstance(task, PytestTask):
            every += [replace(task, file=file, function=test) for file, test in found[task.name]]
        else:
            every.append(task)

    def names(task: Task) -> list[str]:
        """The shortest first."""
        if not isinstance(task, PytestTask):
            return [task.name] * 3
        path, bracket, parameters = task.function.partition("[")
        short = path.rpartition("::")[2].removeprefix("test_") + bracket + parameters
        return [short, task.function, f"{task.file}::{task.function}"]

    choices = {names(task)[-1]: task for task in every}.values()  # two entries may overlap
    counts = [Counter(own) for own in zip(*map(names, choices), strict=True)]
    unique = (
        next(name for name, count in zip(names(task), counts, strict=True) if count[name] == 1)
        for task in choices
    )
    return [
        replace(task, name=name, reports={name: None}) if isinstance(task, PytestTask) else task
        for task, name in zip(choices, unique, strict=True)
    ]


def merge(by_entry: Sequence[Sequence[Task]], origin: Origin) -> list[Task]:
    """One list with unique names. Where names clash, a file's functions take its stem."""
    placed: dict[tuple[str, str], tuple[int, Task]] = {}
    for i, tasks in enumerate(by_entry):
        for task in tasks:
            placed.setdefault((task.name, task.digest), (i, task))
    names = [name for name, _ in placed]
    merged: dict[str, Task] = {}
    for i, task in placed.values():
        if names.count(task.name) > 1 and type(task) is FunctionTask:
            name = f"{PurePosixPath(task.file).stem}.{task.name}"
            task = replace(task, name=name, reports={name: None})
        if merged.setdefault(task.name, task) is not task:
            message = f'two benchmarks are named "{task.name}"; rename one, or remove it'
            raise origin.error(("benchmarks", i), message)
    return list(merged.values())


def select(tasks: Sequence[Task], patterns: Sequence[str]) -> tuple[Task, ...]:
    """Apply `--benchmark GLOB`. A function's name selects all of its parameters."""

    def matches(pattern: str, task: Task, name: str) -> bool:
        forms = (name, task.name, task.name.partition("[")[0])
        return any(pattern == form or fnmatch.fnmatchcase(form, pattern) for form in forms)

    for pattern in patterns:
        if not any(matches(pattern, task, name) for task in tasks for name in task.reports):
            known = [name for task in tasks for name in task.reports]
            raise UsageError(f'--benchmark "{pattern}" matches nothing; {suggest(pattern, known)}')
    narrowed = (
        replace(
            task,
            reports={
                name: group
                for name, group in task.reports.items()
                if not patterns or any(matches(pattern, task, name) for pattern in patterns)
            },
        )
        for task in tasks
    )
    return tuple(task for task in narrowed if task.reports)

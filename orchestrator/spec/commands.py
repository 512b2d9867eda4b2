"""A `command` entry -> its checks, and a task for each set of its parameters."""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from ..model.benchmark import CommandEntry, CommandTask
from ..model.errors import suggest
from ..model.matrix import Origin, Place
from ..model.text import digest
from ..worker.script.units import declared_unit
from .tasks import name_with, shared_fields
from .units import parse_duration

_PLACEHOLDER = r"(?<!\$)\{([\w.-]+)\}"  # ${NAME} is the shell's
_SHELL_TOKEN = re.compile(rf"{_PLACEHOLDER}|\\.|['\"]", re.DOTALL)


def command_words(command: str) -> list[str]:
    """The words of a shell command that may be paths. Raises ValueError on an open quote."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return [word.rpartition("=")[2] for word in lexer]


def _quoted(value: str, within: str) -> str:
    if within == "'":
        return value.replace("'", "'\\''")
    return re.sub(r'([$`"\\])', r"\\\1", value) if within else shlex.quote(value)


def _shell_line(command: str | list[str], values: Mapping[str, str]) -> str:
    """Each value stays one piece of text, inside the user's quotes or outside them."""
    if isinstance(command, list):
        return shlex.join(
            re.sub(_PLACEHOLDER, lambda m: values.get(m[1], m[0]), w) for w in command
        )
    within = ""

    def filled(token: re.Match[str]) -> str:
        nonlocal within
        # In single quotes a backslash is plain, so the quote after it ends them.
        mark = token[0][-1] if within == "'" else token[0]
        if mark in ("'", '"') and within in ("", mark):
            within = "" if within else mark
        return _quoted(values[token[1]], within) if token[1] in values else token[0]

    return _SHELL_TOKEN.sub(filled, command)


def _regex_problem(key: str, regex: str) -> str | None:
    try:
        pattern = re.compile(regex)
    except re.error as error:
        return f"the {key} is not a valid regular expression: {error}; correct it"
    if pattern.groups > 1 and not pattern.groupindex:
        return f"the {key} has several groups; name each (?P<name>...), or use (?:...)"
    return None


def _problems(entry: CommandEntry) -> Iterator[tuple[Place, str]]:
    if entry.steps is not None and not re.fullmatch(r"auto|[1-9][0-9]*", entry.steps):
        yield ("steps",), f'steps can\'t be "{entry.steps}"; write auto, or a number of steps'
    if entry.steps and entry.metric is not None:
        yield ("steps",), '"steps" and "metric" are two ways to time a script; keep one of them'
    if entry.watch and not entry.steps:
        yield ("watch",), '"watch" is for a script with "steps"; add those, or remove it'
    if entry.metric is None:
        for key in sorted({"unit", "better", "skip"} & entry.model_fields_set):
            yield (key,), f'"{key}" describes a metric; add one, or remove it'
    for key, regex in (("metric", entry.metric), ("output", entry.output)):
        if regex is not None and (problem := _regex_problem(key, regex)):
            yield (key,), problem
    named = re.findall(_PLACEHOLDER, _shell_line(entry.command, {}))
    for name, values in entry.params.items():
        if name not in named:
            near = suggest(name, named) if named else ""
            fix = near if near.startswith("did") else "put it where the value belongs"
            yield ("params", name), f"the command has no {{{name}}}; {fix}"
        if any(isinstance(value, list | dict | None) for value in values):
            yield ("params", name), f'"{name}" takes plain values, like [1, 64]'


def check_command(entry: CommandEntry, place: Place, origin: Origin) -> None:
    for within, message in _problems(entry):
        raise origin.error((*place, *within), message)


def _task(entry: CommandEntry, values: Mapping[str, str]) -> CommandTask:
    command = _shell_line(entry.command, values)
    unit = entry.unit or ("/s" if entry.better == "higher" else "s")
    is_a_rate = "better" not in entry.model_fields_set and declared_unit(unit).is_rate
    script = next((w for w in command_words(command) if w.endswith((".py", ".sh"))), "script")
    name = name_with(entry.name or PurePosixPath(script).stem, values)
    groups = re.compile(entry.metric).groupindex if entry.metric else {}
    options = [
        [key, value] for key in ("steps", "skip") if (value := getattr(entry, key)) is not None
    ]
    fields = shared_fields(entry, name)
    if groups:
        fields["reports"] = {f"{name}.{group}": group for group in groups}
    return CommandTask(
        **fields,
        command=command,
        metric=entry.metric,
        steps="auto" if entry.steps == "auto" else int(entry.steps or 0) or None,
        skip=entry.skip,
        output=entry.output,
        unit=unit,
        watch=parse_duration(entry.watch) if entry.watch else CommandTask.watch,
        higher=entry.better == "higher" or is_a_rate,
        digest=digest([command, entry.metric, unit, entry.better, entry.cores, *options]),
    )


def _parameter_sets(entry: CommandEntry) -> list[dict[str, str]]:
    combinations = itertools.product(*entry.params.values())
    return [dict(zip(entry.params, map(str, each), strict=True)) for each in combinations]


def shell_lines(entry: CommandEntry) -> list[str]:
    """One for each set of its parameters."""
    return [_shell_line(entry.command, values) for values in _parameter_sets(entry)]


def command_tasks(entry: CommandEntry) -> list[CommandTask]:
    """Raises ValueError on an open quote."""
    return [_task(entry, values) for values in _parameter_sets(entry)]

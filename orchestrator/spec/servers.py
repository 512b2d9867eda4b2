"""A `serve` entry -> its task."""

from collections.abc import Iterator
from dataclasses import replace

from ..model.benchmark import CommandEntry, ServeEntry, ServeTask
from ..model.matrix import Origin, Place
from ..model.text import digest
from .commands import check_command, command_tasks, shell_lines
from .tasks import shared_fields

_OF_A_METRIC = {"metric", "unit", "better", "skip"}


def line_of(command: str | list[str]) -> str:
    return shell_lines(CommandEntry(command=command))[0]


def _its_load(entry: ServeEntry) -> CommandEntry:
    given = entry.model_dump(include=_OF_A_METRIC & entry.model_fields_set)
    return CommandEntry(command=entry.load or "", name=entry.name or "server", **given)


def _problems(entry: ServeEntry) -> Iterator[tuple[Place, str]]:
    if "{port}" not in line_of(entry.serve):
        yield ("serve",), "the command has no {port}; put it where the server takes its port"
    if bool(entry.requests) == bool(entry.load):
        yield (), 'a server needs one of "requests", a file of them, and "load", a command'
    if entry.concurrency and entry.rate:
        yield ("rate",), '"concurrency" and "rate" are two ways to send requests; keep one of them'
    if entry.ready is not None and not entry.ready.startswith("/"):
        yield ("ready",), "ready is a path on the server; write it like /health"
    if entry.load and not entry.metric:
        yield ("load",), 'add a "metric" that reads the figure which it prints'
    if entry.load and not any(mark in line_of(entry.load) for mark in ("{url}", "{port}")):
        yield ("load",), "the command has no {url}; put it where it takes the server's address"
    others = {"concurrency", "rate"} if entry.load else _OF_A_METRIC
    for key in sorted(others & entry.model_fields_set):
        yield (key,), f'"{key}" goes with "{"requests" if entry.load else "load"}"; remove it'


def check_server(entry: ServeEntry, place: Place, origin: Origin) -> None:
    for within, message in _problems(entry):
        raise origin.error((*place, *within), message)
    check_command(_its_load(entry), place, origin)


def server_task(entry: ServeEntry) -> ServeTask:
    """Raises ValueError on an open quote."""
    task = ServeTask(
        **shared_fields(entry, entry.name or "server"),
        command=line_of(entry.serve),
        ready=entry.ready,
        requests=entry.requests,
        concurrency=entry.concurrency or 1,
        rate=entry.rate,
    )
    own = [task.command, task.requests, task.concurrency, task.rate, task.cores]
    if entry.load:
        (load,) = command_tasks(_its_load(entry))
        read = {key: getattr(load, key) for key in ("reports", "metric", "skip", "unit", "higher")}
        task, own = replace(task, load=load.command, **read), [*own, load.digest]
    return replace(task, digest=digest(own))

"""A run's header to and from the plain data of run.json, where a kind picks a record's class."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from ..model.benchmark import BENCHMARK_KINDS, Task
from ..model.question import QUESTIONS
from ..model.run import Header

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_TASKS = {each.task.kind: each.task for each in BENCHMARK_KINDS.values()} | {Task.kind: Task}


def header_record(header: Header) -> dict[str, Any]:
    tasks = [
        {"kind": t.kind, **_adapter(type(t)).dump_python(t, mode="json")} for t in header.tasks
    ]
    return {
        **_adapter(Header).dump_python(replace(header, tasks=(), question=None), mode="json"),
        "tasks": tasks,
        "question": asdict(header.question) if header.question else {},
    }


def header_from(record: dict[str, Any]) -> Header:
    header: Header = _adapter(Header).validate_python({**record, "tasks": (), "question": None})
    tasks = tuple(_adapter(_TASKS[task["kind"]]).validate_python(task) for task in record["tasks"])
    kind = QUESTIONS.get(header.kind)
    question = _adapter(kind).validate_python(record["question"]) if kind else None
    return replace(header, tasks=tasks, question=question)

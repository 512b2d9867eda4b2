"""The records of format 1, as those of format 2. Events and fingerprints are the same in both."""

import json
from typing import Any

from ..model.metrics import FAILURE, OUTPUT


def header(record: dict[str, Any]) -> dict[str, Any]:
    """Its first tasks had no kind, and all the values of its question were text."""

    def kind_of(task: dict[str, Any]) -> str:
        keys_set = (key for key in ("builtin", "command", "file") if task.get(key))
        return str(task.get("kind") or next(keys_set, "imported"))

    lists = {"at", "writable", *(["good", "bad"] if record["kind"] == "isolate" else [])}
    asked = record.get("question", {}).items()
    return {
        **record,
        "tasks": [{**task, "kind": kind_of(task)} for task in record["tasks"]],
        "question": {name: json.loads(text) if name in lists else text for name, text in asked},
    }


def answer(part: Any) -> Any:
    """It gave a failure or a changed output a ratio of 4. That of format 2 stays as it is."""
    if isinstance(part, list):
        return list(map(answer, part))
    if not isinstance(part, dict):
        return part
    figures = (
        ("ratio", "interval", "ratios", "costs") if part.get("metric") in (FAILURE, OUTPUT) else ()
    )
    return {key: None if key in figures else answer(value) for key, value in part.items()}

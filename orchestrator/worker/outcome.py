"""What one cell's share of a round has found so far. It ends as out/result.json and out/log."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Iterable, Mapping

from .guard.enclosure import Writes
from .secrets import hidden_values, scrubbed

_LOGGED_CHARACTERS = 200_000  # at each end of a process's output


class Outcome:
    def __init__(self, facts: dict[str, Any], secrets: Iterable[str]) -> None:
        """`secrets` are kept out of all that leaves."""
        self.facts, self.secrets = facts, set(secrets)
        self.denied: list[str] = []  # paths that a process was not allowed to change
        self._discarded: list[str] = []
        self.startup: dict[str, float] = {}
        self._whole: dict[str, Any] = {"status": "ok"}
        self.results: dict[str, dict[str, Any]] = {}
        self.undisturbed: dict[str, dict[str, Any]] = {}
        self._log: list[str] = []

    def hide(self, variables: Mapping[str, str]) -> None:
        self.secrets.update(hidden_values(variables).values())

    def _clean(self, answer: dict[str, Any]) -> None:
        if answer.get("reason"):
            answer["reason"] = scrubbed(answer["reason"], self.secrets)

    def set_status(self, answer: dict[str, Any]) -> None:
        self._clean(answer)
        self._whole = {"status": answer["status"], "reason": answer.get("reason")}

    def add(self, results: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
        """Returns how the task that they belong to has ended."""
        for result in results.values():
            self._clean(result)
        self.results.update(results)
        worst = min(results.values(), key=lambda result: result["status"] == "ok")
        return {"status": worst["status"], "reason": worst.get("reason")}

    def log(self, title: str, printed: str, writes: Writes) -> None:
        self.denied += writes.denied
        self._discarded += writes.discarded
        printed = scrubbed(printed, self.secrets)  # before the cut, which could split one
        if len(printed) > 2 * _LOGGED_CHARACTERS:
            printed = f"{printed[:_LOGGED_CHARACTERS]}\n[...]\n{printed[-_LOGGED_CHARACTERS:]}"
        if printed.strip():
            self._log.append(f"--- {title}\n{printed}\n")

    @property
    def printed(self) -> str:
        return scrubbed("".join(self._log), self.secrets)

    def write(self, folder: Path, **more: object) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "log").write_text(self.printed, encoding="utf-8")
        found = {"results": self.results, "startup": self.startup, "fingerprint": self.facts}
        more = {
            "undisturbed": self.undisturbed,
            "discarded": self._discarded,
            "denied": self.denied,
            **more,
        }
        (folder / "result.json").write_text(json.dumps({**self._whole, **found, **more}))

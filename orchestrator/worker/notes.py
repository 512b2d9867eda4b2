"""What one cell's share of a round has found. It ends as out/result.json and out/log."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, Mapping

from .guard.enclosure import Writes
from .protocol import Ended, Failure, Figures, Fingerprint, WholeRunFigures, encode
from .results import Outcome, Profile
from .secrets import hidden_values, scrubbed

_LOGGED_CHARACTERS = 200_000  # at each end of a process's output


class Notes:
    """An outcome as it grows."""

    def __init__(self, facts: Fingerprint, secrets: Iterable[str]) -> None:
        """`secrets` are kept out of all that leaves."""
        self.facts, self.secrets = facts, set(secrets)
        self.denied: list[str] = []
        self._discarded: list[str] = []
        self.startup: dict[str, float] = {}
        self.failure: Failure | None = None
        self._results: dict[str, Figures | Failure] = {}
        self.undisturbed: dict[str, WholeRunFigures] = {}
        self.profiles: dict[str, Profile] = {}
        self._log: list[str] = []

    def hide(self, variables: Mapping[str, str]) -> None:
        self.secrets.update(hidden_values(variables).values())

    def clean(self, failure: Failure) -> Failure:
        return failure._replace(text=scrubbed(failure.text, self.secrets))

    def add(self, results: Mapping[str, Figures | Failure]) -> Ended:
        """Returns how the task that they belong to has ended."""
        failures = {n: self.clean(each) for n, each in results.items() if isinstance(each, Failure)}
        self._results.update({**results, **failures})
        return Ended(next(iter(failures.values()), None))

    def log(self, title: str, printed: str, writes: Writes) -> None:
        self.denied += writes.denied
        self._discarded += writes.discarded
        printed = scrubbed(printed, self.secrets)  # before the cut, which could split one
        if len(printed) > 2 * _LOGGED_CHARACTERS:
            printed = f"{printed[:_LOGGED_CHARACTERS]}\n[...]\n{printed[-_LOGGED_CHARACTERS:]}"
        if printed.strip():
            self._log.append(f"--- {title}\n{printed}\n")

    def write(self, folder: Path, opened: Iterable[str] | None) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "log").write_text(scrubbed("".join(self._log), self.secrets), encoding="utf-8")
        outcome = Outcome(
            self.facts,
            self._results,
            self.failure,
            self.undisturbed,
            self.profiles,
            self.startup,
            tuple(self._discarded),
            tuple(self.denied),
            None if opened is None else tuple(opened),
        )
        (folder / "result.json").write_text(encode(outcome))

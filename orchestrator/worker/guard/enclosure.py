"""What one guarded process, with all that it starts, runs inside."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterable, NamedTuple, Sequence

from .paths import is_within
from .policy import Policy

_MOST_NAMED = 100


class Writes(NamedTuple):
    discarded: Sequence[str] = ()
    denied: Sequence[str] = ()


class Enclosure:
    """This one guards nothing."""

    def __init__(self, policy: Policy, files: Path) -> None:
        self.policy, self.files = policy, files  # where the process finds the user's
        self.folder = files / policy.folder
        self.view = Path("/")  # where we find what the process sees as the root
        self.variables: dict[str, str] = {}

    def enter(self) -> None:
        """In the new process, just before its program starts."""

    def started(self) -> None:
        """In the supervisor, just after."""

    def close(self, has_ended_well: bool) -> Writes:
        """Once all of its processes have gone."""
        return Writes()

    def in_the_project(self, path: str) -> str:
        """The place that one in our copy stands for."""
        return f"{self.policy.project}/{os.path.relpath(path, self.files)}"

    def worth_naming(self, paths: Iterable[str]) -> list[str]:
        """Those that a user might look for afterwards: no cache, and no temporary file."""
        policy = self.policy
        temporary = [policy.variables.get("TMPDIR") or "/tmp", "/dev/shm"]
        caches = [str(policy.root), *(cache.path for cache in policy.caches)]

        def is_wanted(path: str) -> bool:
            is_the_projects = is_within(path, filter(None, [policy.project]))
            if is_within(path, caches) or "/__pycache__/" in path or "/." in path:
                return False
            return is_the_projects or not is_within(path, temporary)

        return sorted(set(filter(is_wanted, paths)))[:_MOST_NAMED]

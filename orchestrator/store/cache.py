"""The cache folder: environments, mirrors, wheels, and what `build` pinned for `bench`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from pydantic import TypeAdapter

from ..model.cell import Environment
from ..model.text import digest
from .files import write_whole


@dataclass(frozen=True)
class Built:
    """How building one request ended."""

    environment: Environment | None = None
    reason: str | None = None
    log: str | None = None
    made: bool = False  # just now, and not found in the cache
    raised: str | None = None  # by importing torch, where that is the reason


_BUILT = TypeAdapter(Built)


class Cache:
    def __init__(self) -> None:
        chosen = os.environ.get("MATRIX_CACHE_DIR")
        self.path = (
            Path(chosen).expanduser().absolute() if chosen else user_cache_path("torch-matrix")
        )

    def folder(self, *parts: str) -> Path:
        folder = self.path.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def recall(self, kind: str, key: str) -> Any:
        """None where there is nothing, or nothing readable: all of it can be made again."""
        try:
            return json.loads((self.path / kind / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def remember(self, kind: str, key: str, value: Any) -> None:
        if self.recall(kind, key) != value:
            write_whole(self.path / kind / f"{key}.json", json.dumps(value).encode())

    def pinned(self, key: str) -> Built | None:
        record = self.recall("pins", key)
        return _BUILT.validate_python(record) if record else None

    def pin(self, key: str, built: Built) -> None:
        self.remember("pins", key, _BUILT.dump_python(built, mode="json", exclude={"made"}))

    def note_use(self, name: str) -> None:
        """Of an environment, or of something else that an engine holds for us."""
        (self.folder("used") / digest(name)).touch()

    def last_used(self, name: str) -> float | None:
        path = self.path / "used" / digest(name)
        return path.stat().st_mtime if path.exists() else None

"""A command's question, kept from its first moment until its run is on disk.

Without it, `--resume` after an early stop would take an older run for the one that was meant.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

from ..model.errors import UsageError
from ..model.text import digest
from .files import write_whole
from .runs import Results, without_credentials


class Pending:
    def __init__(self, results: Path, kind: str, matrix: Path) -> None:
        self._results = Results(results)
        self._path = results / f".{kind}-{digest(str(matrix.resolve()))}.json"
        self._kind, self._matrix = kind, matrix
        self._made_the_folder = False

    def _latest_run(self) -> str | None:
        runs = self._results.of_matrix(self._matrix, self._kind)
        with contextlib.suppress(UsageError):
            return next((folder.path.name for folder in runs), None)
        return None

    def question(self) -> Any:
        """That of a command which never got as far as a run. None if there was no such one."""
        with contextlib.suppress(OSError, ValueError):
            record = json.loads(self._path.read_bytes())
            return record["question"] if record["after"] == self._latest_run() else None
        return None

    def keep(self, question: Any) -> None:
        self._made_the_folder = not self._path.parent.exists()
        record = {"question": without_credentials(question), "after": self._latest_run()}
        with contextlib.suppress(OSError):  # storing the run itself will tell of that
            write_whole(self._path, json.dumps(record).encode())

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
            if self._made_the_folder:
                self._path.parent.rmdir()

"""results/nightly/: each matrix's accepted cells, open alerts and undelivered messages."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from ..model.errors import MatrixError, UsageError
from ..model.nightly import Standing
from .files import write_whole
from .runs import FORMAT, check_format, without_credentials

_STANDING = TypeAdapter(Standing)


class StandingFile:
    def __init__(self, results: Path, matrix: Path) -> None:
        self.path = results / "nightly" / f"{matrix.name}.json"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path.with_suffix(".lock")).acquire(timeout=0)
        except Timeout:
            raise MatrixError("a nightly of this matrix is still running; let it end") from None
        with lock:
            yield

    def read(self) -> Standing:
        if not self.path.exists():
            return Standing()
        try:
            record = json.loads(self.path.read_bytes())
            check_format(record, self.path)
            return _STANDING.validate_python(record)
        except (ValueError, KeyError, TypeError):
            raise UsageError(
                f"{self.path} is damaged; restore it, or delete it to start from tonight"
            ) from None

    def write(self, standing: Standing) -> None:
        record = without_credentials(_STANDING.dump_python(standing, mode="json"))
        write_whole(self.path, json.dumps({"format": FORMAT, **record}, indent=1).encode())

"""One worker as a process of this machine, in a private folder."""

import contextlib
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..model.errors import MatrixError
from ..worker.guard.paths import remove_tree
from . import host
from .protocol import WORKER_PACKAGE
from .worker import unpack


def link_data(data: Mapping[str, Path], root: Path) -> None:
    (root / "data").mkdir()
    for name, path in data.items():
        (root / "data" / name).symlink_to(path)


class LocalSandbox:
    def __init__(self, root: Path, python: Sequence[str], variables: Mapping[str, str]) -> None:
        """`python` is the command that starts the environment's interpreter."""
        self.locks = str(host.lock_folder())
        self.has_the_worker = (root / WORKER_PACKAGE).exists()
        self._root, self._python, self._variables = root, python, variables
        self._process: subprocess.Popen[bytes] | None = None

    def put(self, archive: bytes) -> None:
        unpack(archive, self._root)

    def start(self) -> None:
        root = self._root
        try:
            self._process = subprocess.Popen(
                [*self._python, str(root / WORKER_PACKAGE), "supervisor", str(root / "job.json")],
                cwd=root,
                env=self._variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is ours to handle
            )
        except OSError as error:
            raise MatrixError(f"can't start {self._python[0]}: {error.strerror}") from None

    def send(self, line: str) -> None:
        assert self._process and self._process.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):  # its output will say why it went
            self._process.stdin.write(f"{line}\n".encode())

    def output(self) -> Iterator[bytes]:
        assert self._process and self._process.stdout
        with self._process.stdout as stream:
            yield from iter(lambda: stream.read(1 << 16), b"")

    def get(self, name: str) -> bytes | None:
        return (self._root / name).read_bytes() if (self._root / name).exists() else None

    def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        remove_tree(self._root)

"""Build commands: logged without credentials, and stoppable from another thread."""

import contextlib
import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..model.errors import MatrixError
from ..model.faults import fault, telling_lines
from ..model.text import redact

# When our end of its input closes, even by kill -9, its whole group is ended.
_TIED_TO_US = 'exec 3<&0; { cat <&3; kill -KILL 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
_running: set[int] = set()
_stopping = threading.Event()


def run_logged(
    command: Sequence[str | Path],
    variables: Mapping[str, str],
    log: Path,
    hear: Callable[[str], None] = lambda _: None,
) -> None:
    """Raises with the lines that matter, as a PassingFault where a retry may help."""
    if _stopping.is_set():
        raise MatrixError("interrupted")
    tail: deque[str] = deque(maxlen=100_000)  # other jobs may print long after an error
    with (
        log.open("a", encoding="utf-8", buffering=1) as file,
        subprocess.Popen(
            ["sh", "-c", _TIED_TO_US, "sh", *command],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        _running.add(process.pid)
        for line in map(redact, process.stdout or ()):
            file.write(line)
            tail.append(line[:1000].rstrip())
            hear(line)
        process.wait()
        _running.discard(process.pid)
    if process.returncode:
        raise fault(
            telling_lines("\n".join(tail)) or f"{command[0]} exited with {process.returncode}"
        )


def run_on_terminal(command: Sequence[str], variables: Mapping[str, str]) -> int:
    with subprocess.Popen(command, env=variables) as process:
        # Ctrl-C belongs to the program in front.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return process.wait()
        finally:
            signal.signal(signal.SIGINT, handler)
            process.terminate()


def are_stopping() -> bool:
    return _stopping.is_set()


def allow_more() -> None:
    _stopping.clear()


def stop_all() -> None:
    _stopping.set()
    for group in list(_running):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGTERM)

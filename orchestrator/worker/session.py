"""The supervisor's handle on a timed process, which may hang or die at any request."""

from __future__ import annotations

import json
import select
import socket
import sys
import time
from pathlib import Path
from typing import Any, Mapping, Sequence

from .children import Child, describe_exit
from .guard.choosing import Guard
from .guard.enclosure import Writes


class Session:
    def __init__(
        self, job_path: Path, variables: Mapping[str, str], guard: Guard, cpus: Sequence[int]
    ) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._child = Child(
                [sys.executable, str(Path(__file__).parent), "timed", str(job_path)],
                {**variables, "MATRIX_CHANNEL": str(theirs.fileno()), "PYTHONFAULTHANDLER": "1"},
                guard,
                cpus,
                pass_fds=[theirs.fileno()],
            )
        self.started = self._child.started
        self.alive = True
        self.spent = 0.0  # in requests. A wait for other cells is no part of a timeout

    def _lost(self, reason: str) -> dict[str, Any]:
        self.alive = False
        return {"status": "failed", "reason": reason}

    def ask(
        self, request: str, argument: Any, timeout: float, since_begin: bool = False
    ) -> dict[str, Any]:
        """With `since_begin`, what was `spent` counts against the timeout."""
        began, received = time.monotonic(), b""
        deadline = began + timeout - (self.spent if since_begin else 0)
        try:
            self._channel.sendall(json.dumps([request, argument]).encode() + b"\n")
            while not received.endswith(b"\n"):
                # A forked copy can hold the channel open, so silence doesn't prove life.
                if select.select([self._channel], [], [], 0.25)[0]:
                    if not (chunk := self._channel.recv(1 << 16)):
                        raise ConnectionError
                    received += chunk
                elif self._child.process.poll() is not None:
                    raise ConnectionError
                elif time.monotonic() > deadline:
                    return self._lost(f"timed out after {timeout:g} s")
        except ConnectionError:
            self._child.wait(5)
            return self._lost(f"its process {describe_exit(self._child.process.returncode)}")
        self.spent += time.monotonic() - began
        answer: dict[str, Any] = json.loads(received)
        return answer

    def finish(self) -> tuple[str, Writes]:
        """Killed, not asked: Python's own shutdown would hold the device for a second."""
        self._channel.close()
        return self._child.finish(has_ended_well=self.alive), self._child.writes

"""Notices a benchmark that does nothing, as one does that waits for a paused cell's lock."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections import deque
from typing import Iterator

from .family import descendants
from .protocol import Failure

FAILURE = Failure("stall", "it sat idle while another cell was paused, as if that one held a lock")

_IDLE_TICKS = 0.02 * os.sysconf("SC_CLK_TCK")  # in a second. Polling a lock takes less


class StallWatch:
    def __init__(self) -> None:
        self._request: tuple[float, float] | None = None  # when it came, and our patience
        self.has_struck = False
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        ticks: deque[int] = deque()
        watched = None
        while True:
            time.sleep(1)
            request = self._request
            if request is not watched:
                ticks.clear()
            watched = request
            if not request or time.monotonic() - request[0] < 0.5:
                continue
            family = descendants()
            ticks.append(sum(each.ticks for each in family))
            if len(ticks) > request[1] and abs(ticks[-1] - ticks.popleft()) < _IDLE_TICKS * len(
                ticks
            ):
                self.has_struck = True
                for each in family:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(each.pid, signal.SIGKILL)

    @contextlib.contextmanager
    def patient_for(self, seconds: float | None) -> Iterator[None]:
        """Kills all processes once they have been idle for so long."""
        self._request, self.has_struck = (time.monotonic(), seconds) if seconds else None, False
        try:
            yield
        finally:
            self._request = None

"""How a script's process and its supervisor hand each other the turn, through two named pipes."""

from __future__ import annotations

import contextlib
import json
import os
import select
import sys
import threading
from pathlib import Path
from typing import Any

from ..protocol import Begin, GoOn, Span

_FROM_SCRIPT, _TO_SCRIPT, _HOW = "from-script", "to-script", "how"


def wait_for_a_turn(folder: Path, **report: Any) -> GoOn:
    """In the script."""
    (folder / _FROM_SCRIPT).write_text(json.dumps(report))
    with (folder / _TO_SCRIPT).open("rb", buffering=0) as answer:
        more, span = json.loads(answer.read(select.PIPE_BUF))
    return GoOn(more, span and Span(*span))


def how_to_run(folder: Path) -> Begin:
    """In the script. It may be told long after its start, so this is read when it is needed."""
    return Begin.read(json.loads((folder / _HOW).read_bytes()))


class Baton:
    """In the supervisor. It holds both ends of each pipe, so that opening one never blocks."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for name in (_FROM_SCRIPT, _TO_SCRIPT):
            os.mkfifo(folder / name)
        self._in, self._out = (os.open(folder / n, os.O_RDWR) for n in (_FROM_SCRIPT, _TO_SCRIPT))

    def tell(self, how: Begin) -> None:
        (self._folder / _HOW).write_text(json.dumps(how))

    def hand_over(self, go_on: GoOn) -> None:
        os.write(self._out, json.dumps(go_on).encode())

    def handed_back(self, seconds: float) -> dict[str, Any] | None:
        if not select.select([self._in], [], [], seconds)[0]:
            return None
        report: dict[str, Any] = json.loads(os.read(self._in, select.PIPE_BUF))
        return report

    def close(self) -> None:
        os.close(self._in)
        os.close(self._out)


def flush_the_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def hold_for_good(folder: Path) -> None:
    """In the script, which is then killed between two steps, and not as it writes a checkpoint."""
    flush_the_output()
    (folder / "enough").touch()
    threading.Event().wait()

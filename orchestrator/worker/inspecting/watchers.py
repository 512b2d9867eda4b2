"""What looks into a program, for each thing that can be asked of it."""

from __future__ import annotations

from typing import Any, Callable

from ..protocol import Profiled
from .stack import Places


def of_steps(places: Places, device: str, how: Profiled) -> Any:
    """It has `meet`, `goes_on` and `result`."""
    from .inspection import Inspection
    from .switches import SwitchTrials

    return SwitchTrials(how.switches) if how.subject == "switches" else Inspection(places, device)


def of_the_whole(places: Places, device: str, how: Profiled, stop: Callable[[], None]) -> Any:
    """It starts when made, has `meet` and `result`, and calls `stop` once it has seen enough."""
    from .allocations import AllocationWatch
    from .call_log import CallLogger
    from .whole import WholeInspection

    kinds = {"time": WholeInspection, "start": WholeInspection, "memory": AllocationWatch}
    return kinds.get(how.subject, CallLogger)(places, device, how, stop)

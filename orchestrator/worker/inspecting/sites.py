"""The time of each torch function in the program itself, with its own shapes and values."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter, defaultdict
from typing import Any, Iterator

from ..results import Site
from .arguments import public_name
from .kernels import ONLY_WAITS, Recording
from .recorder import LEFT_OUT
from .stack import USER, Places

_RANGE = "matrix site "
_BACKWARD = "autograd::engine::evaluate_function"


def _within(event: Any) -> Iterator[Any]:
    yield event
    for child in event.cpu_children:
        yield from _within(child)


class SiteTimer:
    """Puts a profiler's range round each call. Starts when made."""

    def __init__(self, torch: Any, places: Places) -> None:
        self._sites: dict[tuple[str, str | None], int] = {}
        self._names: dict[Any, str | None] = {}
        self._torch, self._places, self._is_running = torch, places, True

        class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(
                _, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                with self._range_for(function):
                    return function(*args, **(kwargs or {}))

        self._recording, self._mode = Recording(torch), Mode()
        self._mode.__enter__()

    def _range_for(self, function: Any) -> Any:
        if function not in self._names:
            is_left_out = LEFT_OUT.fullmatch(getattr(function, "__name__", ""))
            self._names[function] = None if is_left_out else public_name(self._torch, function)
        if not (self._is_running and (name := self._names[function])):
            return contextlib.nullcontext()
        site = name, self._places.line_in(sys._getframe(), USER)
        number = self._sites.setdefault(site, len(self._sites))
        return self._torch.autograd.profiler.record_function(f"{_RANGE}{number}")

    def close(self) -> None:
        if self._is_running:
            self._is_running = False
            with contextlib.suppress(RuntimeError):  # it was started in another thread
                self._mode.__exit__(None, None, None)
            self._recording.close()

    def stop(self, steps: int) -> tuple[Site, ...]:
        self.close()
        events = self._recording.host_events()
        calls = [(int(e.name[len(_RANGE) :]), e) for e in events if e.name.startswith(_RANGE)]
        # An operator has the number of the next node of the graph, so the last one made it.
        made_by = {inner.sequence_nr: site for site, call in calls for inner in _within(call)}
        passes = (e for e in events if e.name.startswith(_BACKWARD) and e.sequence_nr >= 0)
        backward = [(made_by[e.sequence_nr], e) for e in passes if e.sequence_nr in made_by]
        host: dict[int, float] = defaultdict(float)
        device: dict[int, float] = defaultdict(float)
        for site, event in (*calls, *backward):
            for inner in _within(event):
                host[site] += 0 if inner.name in ONLY_WAITS else inner.self_cpu_time_total
                device[site] += sum(k.duration for k in inner.kernels if _RANGE not in k.name)
        times, per = Counter(site for site, _ in calls), 1e6 * steps
        return tuple(
            Site(name, where, times[site] / steps, host[site] / per, device[site] / per)
            for (name, where), site in self._sites.items()
        )

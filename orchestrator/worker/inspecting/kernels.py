"""Which kernels and operators some steps run, by torch's profiler.

All is read from the profiler's trace, which is many times quicker to get than its Python events.
"""

from __future__ import annotations

import base64
import gzip
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterator

from .. import profilers

ONLY_WAITS = (
    *("cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize", "cudaMemcpyAsync"),
    *("Activity Buffer Request", "Command Buffer Full"),
)
# The categories of events. Those in capitals are torch 1's.
_RANGES = ("user_annotation",)
_OPERATORS = ("cpu_op", "Operator")
_CUDA_CALLS = ("cuda_runtime", "cuda_driver", "Runtime")
_KERNELS = ("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")
_MOST_KEPT_EVENTS = 50_000

Event = Any


class Span:
    """An operator, a range or a call to CUDA. Its times are in microseconds."""

    def __init__(self, event: Event) -> None:
        self.name, self.is_a_range = event["name"], event["cat"] in _RANGES
        self.end, self.own, self.device = event["ts"] + event["dur"], event["dur"], 0.0
        self.node = event.get("args", {}).get("Sequence number", -1)  # of autograd's graph
        self.children: list[Span] = []

    def adopt(self, child: Span) -> None:
        self.children.append(child)
        self.own = max(self.own - child.own, 0)

    def within(self) -> Iterator[Span]:
        yield self
        for child in self.children:
            yield from child.within()


def _link(event: Event) -> object:
    """What an operator shares with the kernels that it launches."""
    args = event.get("args", {})
    return args.get("External id", args.get("external id"))


def spans_in(events: list[Event]) -> list[Span]:
    """In the order in which they began."""
    spans, by_link = [], {}
    stacks: dict[object, list[Span]] = defaultdict(list)
    on_the_host = (event for event in events if event.get("cat") in (*_OPERATORS, *_RANGES))
    for event in sorted(on_the_host, key=lambda event: (event["ts"], -event["dur"])):
        stack, span = stacks[event["tid"]], Span(event)
        while stack and stack[-1].end <= event["ts"]:
            stack.pop()
        if stack:
            stack[-1].adopt(span)
        stack.append(span)
        spans.append(span)
        by_link[_link(event)] = span
    by_link.pop(None, None)
    for event in events:
        owner = by_link.get(_link(event))
        if event.get("cat") in _CUDA_CALLS:
            spans.append(Span(event))
            if owner:
                owner.adopt(spans[-1])
        elif event.get("cat") in _KERNELS and owner:
            owner.device += event["dur"]
    return spans


def totals(events: list[Event], steps: int) -> dict[str, Any]:
    """Seconds and calls for each step, by name."""
    timed = {
        "kernels": [(e["name"], e["dur"]) for e in events if e.get("cat") in _KERNELS],
        "operators": [(s.name, s.own) for s in spans_in(events) if not s.is_a_range],
    }
    found: dict[str, Any] = {"kernels": {}, "operators": {}}
    for kind, own in timed.items():
        for name, microseconds in own:
            if name not in ONLY_WAITS:
                # Inductor names a graph by its hash, which would tell any two cells apart.
                name = "compiled graph" if name.startswith("## Call Compiled") else name
                total = found[kind].setdefault(name, [0.0, 0.0])
                total[0] += microseconds / 1e6 / steps
                total[1] += 1 / steps
    return found


def packed(events: list[Event]) -> str:
    """The start of the trace, without its header, which names the machine."""
    first = sorted(events, key=lambda event: (event.get("ph") != "M", event.get("ts", 0)))
    text = json.dumps({"traceEvents": first[:_MOST_KEPT_EVENTS]})
    return base64.b64encode(gzip.compress(text.encode(), 1)).decode()


class Recording:
    """Starts when made."""

    def __init__(self, torch: Any) -> None:
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if torch.cuda.is_available() else [kinds.CPU]
        with profilers.unnoticed():
            self._profiler = torch.profiler.profile(activities=activities)
            self._profiler.__enter__()
        self._is_running = True

    def close(self) -> None:
        if self._is_running:
            self._is_running = False
            self._profiler.__exit__(None, None, None)

    def events(self) -> list[Event]:
        self.close()
        with tempfile.TemporaryDirectory() as folder:
            self._profiler.export_chrome_trace(str(file := Path(folder, "trace.json")))
            try:
                return list(json.loads(file.read_bytes(), strict=False)["traceEvents"])
            except (OSError, ValueError):  # torch doesn't escape all names
                return []

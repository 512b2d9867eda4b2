"""summary.json: a run's medians, so that history need not read a year of samples."""

import contextlib
import json
from collections import defaultdict
from statistics import median
from typing import Any, TypedDict

from ..model.benchmark import SECONDS_IN
from ..model.nightly import as_typed, is_reference
from ..model.run import Result, Run
from .files import write_whole
from .runs import FORMAT, RunFolder

_LAYOUT = 4  # raise it with any new key, and old summaries are made again


class CellMedians(TypedDict):
    axes: dict[str, str | None]
    resolved: dict[str, str]
    device: str | None
    driver: str | None
    fingerprint: str | None
    seconds: dict[str, float]
    ways: dict[str, str]  # in which each benchmark was measured
    rounding: dict[str, float]  # of printed figures, as a fraction
    accepted: dict[str, float]  # of the environment that a nightly measured beside it


class Summary(TypedDict):
    id: str
    kind: str
    created: str
    source: str | None
    series: dict[str, str]
    digests: dict[str, str]
    units: dict[str, tuple[str, bool]]  # of what is no plain time, and whether more is better
    cells: list[CellMedians]


def _summarize(run: Run) -> Summary:
    header, fingerprints = run.header, {}
    costs: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for process in run.counted_processes():
        fingerprints[process.cell] = process.fingerprint
        for name, result in process.results.items():
            if result.status == "ok" and not (result.profiled or result.doubt):
                own = costs[process.cell][name]
                # A run that a later version resumed holds figures of two ways.
                if own and own[-1].way != result.way:
                    own.clear()
                own.append(result)
    pinned = {n for t in header.tasks for n in t.reports if t.asks_for_pinning}
    unpinned = set() if header.options.pin else pinned
    cells = []
    accepted: dict[str, dict[str, float]] = {}
    for cell in (cell for cell in header.cells if cell.id in costs):
        results = costs[cell.id].items()
        seconds = {name: median(result.seconds for result in own) for name, own in results}
        axes = as_typed(cell) if header.kind == "nightly" else cell.axes
        if header.kind == "nightly" and is_reference(cell):
            accepted.setdefault(repr(axes), seconds)
            continue
        seen = run.fingerprints.get(fingerprints[cell.id] or "", {})
        cells.append(
            CellMedians(
                axes=axes,
                resolved=cell.environment.resolved if cell.environment else {},
                device=seen.get("gpu") or seen.get("cpu"),
                driver=seen.get("driver"),
                fingerprint=fingerprints[cell.id],
                seconds=seconds,
                ways={n: own[0].way + (" unpinned" if n in unpinned else "") for n, own in results},
                rounding={n: r for n, own in results if (r := min(each.rounding for each in own))},
                accepted=accepted.get(repr(axes), {}),
            )
        )
    digests = {name: task.digest for task in header.tasks for name in task.reports}
    series = {name: task.series for task in header.tasks for name in task.reports if task.series}
    return Summary(
        id=header.id,
        kind=header.kind,
        created=header.created,
        source=header.source,
        digests=digests,
        series=series,
        units={
            name: (task.unit, task.higher)
            for task in header.tasks
            for name in task.reports
            if task.higher or task.unit not in SECONDS_IN
        },
        cells=cells,
    )


def summary_of(folder: RunFolder) -> Summary:
    """Made again whenever the run has grown, so it is never the only copy of anything."""
    path, events = folder.path / "summary.json", folder.path / "events.jsonl"
    stamp = [FORMAT, _LAYOUT, events.stat().st_size if events.exists() else 0]
    with contextlib.suppress(OSError, ValueError, KeyError):
        stored: Any = json.loads(path.read_bytes())
        if stored["stamp"] == stamp:
            return stored  # type: ignore[no-any-return]
    summary = _summarize(folder.read())
    with contextlib.suppress(OSError):  # the store may be read-only
        write_whole(path, json.dumps({"stamp": stamp, **summary}).encode())
    return summary

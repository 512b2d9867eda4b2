"""JSON, for scripts. Keys may be added, but never renamed or removed: see docs/results.md."""

import json
import math
from dataclasses import asdict
from typing import Any

from ..model.findings import CONFIDENCE, Analysis, Comparison, Finding
from ..model.text import redact
from .cells import CellSummary, Measured
from .explanation import paste_line
from .model import Report
from .statements import cleared_axes, inert_changes

FORMAT = 1
_OBSERVED = (
    "torch",
    "cuda",
    "cudnn",
    "commit",
    "cublas",
    "nccl",
    "python",
    "gpu",
    "driver",
    "settings",
)


def document(content: dict[str, Any]) -> str:
    # Indenting is several times slower.
    small = len(content.get("cells", ())) <= 100 and "series" not in content
    text = json.dumps({"format": FORMAT, **content}, indent=1 if small else None, allow_nan=False)
    return text + "\n"


def _values(axes: dict[str, Any]) -> dict[str, Any]:
    return {
        axis: redact(value) if value and "://" in value else value for axis, value in axes.items()
    }


def _measured(m: Measured) -> dict[str, Any]:
    figures = {"seconds": m.seconds, "rounds": m.rounds, "spread": m.spread, **m.others}
    return {"status": m.status, **figures, "reason": m.reason, "log": m.log, "profiled": m.profiled}


def cell_record(summary: CellSummary) -> dict[str, Any]:
    cell, environment = summary.cell, summary.cell.environment
    seen = summary.fingerprint
    return {
        "id": cell.id,
        "axes": _values(cell.axes),
        "setup": cell.setup,
        "resolved": _values(environment.resolved) if environment else {},
        "status": summary.status,
        "reason": summary.reason,
        "nearest": cell.nearest or None,
        "notes": list(dict.fromkeys([*cell.notes, *(environment.notes if environment else ())])),
        "log": summary.log,
        "runtime": cell.request and cell.request.runtime,
        "environment": environment and environment.name,
        "observed": {fact: seen.get(fact) for fact in _OBSERVED} if seen else {},
        "startup": summary.startup,
        "benchmarks": {name: _measured(measured) for name, measured in summary.benchmarks.items()},
    }


def _finding(finding: Finding, analysis: Analysis) -> dict[str, Any]:
    own = [
        c
        for c in analysis.comparisons
        if c.benchmark == finding.benchmark and c.metric == finding.metric
    ]
    return {
        "benchmark": finding.benchmark,
        "metric": finding.metric,
        "kind": finding.kind,
        "ratio": finding.ratio,
        "interval": finding.interval,
        "cause": finding.cause,
        "from": finding.old,
        "confounded": finding.confounded,
        "moved_with": finding.moved_with,
        "pairs": len(finding.pairs),
        "pairs_agreeing": finding.pairs_agreeing,
        "range": finding.ratios,
        "share": finding.share,
        "cleared": cleared_axes(own),
        "separating_cells": finding.separating,
    }


def _comparison(c: Comparison) -> dict[str, Any]:
    names: dict[str, Any] = {
        "benchmark": c.benchmark,
        "metric": c.metric,
        "from": c.old,
        "to": c.new,
    }
    names |= {"interval": c.interval}
    figures = {"ratio": c.ratio, "pairs": c.pairs, "rounds": c.rounds, "ruled_out": c.ruled_out}
    return {**names, "state": c.state, **figures, "why": c.why, "rounds_needed": c.rounds_needed}


def _of_search(report: Report) -> dict[str, Any]:
    answer = report.run.answer
    if answer and answer.bisection:
        return {**asdict(answer.bisection), "probes": len(report.cells)}
    if answer and answer.isolation:
        return asdict(answer.isolation)
    if answer and answer.explanation:
        found = answer.explanation
        cures = [{**asdict(cure), "line": paste_line(cure, report.cells)} for cure in found.cures]
        return {**asdict(found), "cures": cures}
    return {}


def render(report: Report, width: int | None = None) -> str:
    run, analysis = report.run, report.analysis
    timed = sum(result.timed_seconds for p in run.processes for result in p.results.values())
    return document(
        {
            "run": run.header.id,
            "verdict": analysis.verdict,
            "summary": "\n".join([*report.verdict, *report.aside]),
            "findings": [_finding(finding, analysis) for finding in analysis.findings],
            **_of_search(report),
            "command": run.header.kind,
            "confidence": CONFIDENCE,
            "threshold": run.header.options.threshold,
            "inert": [{"from": c.old, "to": c.new} for c in inert_changes(analysis.comparisons)],
            "notes": report.notes,
            "output_changes": [
                {
                    "benchmark": c.benchmark,
                    "from": c.old,
                    "to": c.new,
                    "error": c.error if math.isfinite(c.error) else None,
                }
                for c in analysis.output_changes
            ],
            "created": run.header.created,
            "rounds": run.finished_rounds,
            "stopped": run.stops[-1].why if run.stops else None,
            "wall_seconds": sum(stop.seconds for stop in run.stops),
            "timed_seconds": timed,
            "cells": list(map(cell_record, report.cells)),
            "comparisons": list(map(_comparison, analysis.comparisons)),
        }
    )

"""JSON, for scripts. Keys may be added, but never renamed or removed: see docs/results.md."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ..analysis.cells import CellSummary, Measured
from ..model.answer import Answer, Cure, Explanation
from ..model.findings import Analysis, Comparison, Finding
from ..model.text import redact
from ..stats.rates import CONFIDENCE
from .explanation import paste_line
from .model import Report
from .verdict import cleared_axes, inert_changes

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
# Stored for `repro` and the sentences. Once printed, a key could never be changed.
_INTERNAL = {"conditions", "imported", "is_held", "is_whole", "opened", "shown", "unpublished"}


def document(content: dict[str, Any]) -> str:
    # Indenting is several times slower.
    small = len(content.get("cells", ())) <= 100 and "series" not in content
    text = json.dumps({"format": FORMAT, **content}, indent=1 if small else None, allow_nan=False)
    return text + "\n"


def _values(axes: dict[str, Any]) -> dict[str, Any]:
    return {
        axis: redact(value) if value and "://" in value else value for axis, value in axes.items()
    }


def _measured(m: Measured, fitted: float | None) -> dict[str, Any]:
    return {
        "status": m.status,
        "seconds": m.seconds,
        "fitted_seconds": fitted,
        "rounds": m.rounds,
        "spread": m.spread,
        **m.others,
        "reason": m.reason,
        "log": m.log,
        "profiled": m.profiled,
    }


def cell_record(summary: CellSummary, analysis: Analysis | None = None) -> dict[str, Any]:
    fitted = analysis.fitted_seconds if analysis else {}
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
        "benchmarks": {
            name: _measured(measured, fitted.get((cell.id, name)))
            for name, measured in summary.benchmarks.items()
        },
    }


def _finding(finding: Finding, analysis: Analysis) -> dict[str, Any]:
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
        "cleared": cleared_axes(analysis, finding.benchmark, finding.metric),
        "separating_cells": finding.separating,
        "detail": finding.detail,
    }


def _comparison(c: Comparison) -> dict[str, Any]:
    return {
        "benchmark": c.benchmark,
        "metric": c.metric,
        "from": c.old,
        "to": c.new,
        "interval": c.interval,
        "state": c.state,
        "ratio": c.ratio,
        "pairs": len(c.pairs),
        "rounds": c.rounds,
        "ruled_out": None if c.state == "changed" else c.ruled_out,
        "why": c.why,
        "rounds_needed": c.rounds_needed,
    }


def _public(record: Explanation | Cure) -> dict[str, Any]:
    return {key: value for key, value in asdict(record).items() if key not in _INTERNAL}


def _explanation(found: Explanation, report: Report) -> dict[str, Any]:
    cures = [{**_public(cure), "line": paste_line(cure, report.cells)} for cure in found.cures]
    diverges = asdict(found.diverges) if found.diverges else None
    if diverges:
        diverges["pass"] = diverges.pop("direction")
    return {**_public(found), "cures": cures, "diverges": diverges}


def _of_why(answer: Answer, report: Report) -> dict[str, Any]:
    why, found = answer.why, answer.explanation
    assert why
    nothing: dict[str, Any] = {"calls": [], "cures": [], "behaviour": [], "diverges": None}
    explained = _explanation(found, report) if found else nothing
    repro = why.repro and str((report.folder / why.repro).resolve())
    return {**explained, **asdict(why), "repro": repro}


def _of_bisect(answer: Answer, report: Report) -> dict[str, Any]:
    return {**asdict(answer.bisection), "probes": len(report.cells)} if answer.bisection else {}


_OF_A_SEARCH: dict[str, Callable[[Answer, Report], dict[str, Any]]] = {
    "why": _of_why,
    "bisect": _of_bisect,
    "isolate": lambda a, _: asdict(a.isolation) if a.isolation else {},
    "explain": lambda a, report: _explanation(a.explanation, report) if a.explanation else {},
}


def _of_search(report: Report) -> dict[str, Any]:
    if (answer := report.run.answer) is None:
        return {}
    own = _OF_A_SEARCH[report.run.header.kind](answer, report)
    return {**own, "gaps": list(map(asdict, answer.gaps))}


def render(report: Report, width: int | None = None) -> str:
    run, analysis = report.run, report.analysis
    timed = sum(result.timed_seconds for p in run.processes for result in p.results.values())
    return document(
        {
            "run": run.header.id,
            "verdict": analysis.verdict,
            "summary": "\n".join([*report.verdict, *report.other_findings]),
            "findings": [_finding(f, analysis) for f in analysis.findings],
            "not_compared": [
                {"benchmark": each.benchmark, "metric": each.metric, "reason": redact(each.reason)}
                for each in analysis.not_compared
            ],
            "rebounds": [_finding(finding, analysis) for finding in analysis.rebounds],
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
                    "values": c.values,
                }
                for c in analysis.output_changes
            ],
            "ranking": [
                {
                    "axes": _values(each.summary.cell.axes),
                    "ratio": each.ratio,
                    "memory": each.memory,
                    "same_output": each.same_output,
                }
                for each in report.ranking.cells
            ],
            "created": run.header.created,
            "rounds": run.finished_rounds,
            "stopped": run.stops[-1].why if run.stops else None,
            "wall_seconds": sum(stop.seconds for stop in run.stops),
            "timed_seconds": timed,
            "cells": [cell_record(summary, analysis) for summary in report.cells],
            "comparisons": list(map(_comparison, analysis.comparisons)),
        }
    )

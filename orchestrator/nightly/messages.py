"""What is wrong tonight, as alerts, and the message that tells of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ..analysis.cells import CellSummary
from ..analysis.nightly import typed_cell
from ..model.benchmark import benchmark_names
from ..model.findings import Analysis, Finding
from ..model.metrics import counts
from ..model.nightly import NIGHT, Alert, NightlyState, is_reference
from ..model.run import Run
from ..model.text import listed
from ..report.model import Report
from ..report.nightly import cell_name, what_moved
from ..report.statements import effect
from .alerts import Review

_MOST_LINES = 15


def _failures(summary: CellSummary) -> Iterator[tuple[str | None, str]]:
    if summary.status == "failed":
        yield None, f"Failed: {summary.reason}"
    for name, measured in summary.benchmarks.items():
        if measured.status == "failed":
            yield name, f"{name} failed: {measured.reason}"


def _regression_alert(finding: Finding, run: Run) -> Alert:
    cells = {cell.id: cell for cell in run.header.cells}
    old, new = (cells[end] for end in finding.ends)
    return Alert(
        "regression",
        f"{what_moved(finding)} {effect(finding)}",
        typed_cell(new).id,
        cell_name(new, run),
        finding.benchmark,
        finding.metric,
        finding.ratio,
        finding.interval,
        {
            axis: (was, finding.cause.get(axis))
            for axis, was in finding.old.items()
            if axis != NIGHT
        },
        str(old.axes[NIGHT]),
    )


def alerts_of(
    run: Run, analysis: Analysis, summaries: Sequence[CellSummary], state: NightlyState
) -> list[Alert]:
    """All that is wrong tonight."""
    checked = (f for f in analysis.findings if counts(f.metric, run.header.options.check))
    alerts = [_regression_alert(finding, run) for finding in checked if finding.kind == "slower"]
    for summary in sorted(summaries, key=lambda summary: is_reference(summary.cell)):
        cell, where = typed_cell(summary.cell).id, cell_name(summary.cell, run)
        for name, text in _failures(summary):
            if not is_reference(summary.cell):
                alerts.append(Alert("failure", text, cell, where, name))
            elif name is None or name in state.measured.get(cell, [name]):
                alerts.append(
                    Alert("failure", f"{text} (in the accepted build)", cell, where, name)
                )
    if not alerts and not any(m.rounds for s in summaries for m in s.benchmarks.values()):
        alerts.append(Alert("failure", "Nothing was measured: every cell or benchmark was skipped"))
    return alerts


def alert_lines(alerts: Sequence[Alert], lead: str) -> list[str]:
    """One for each thing that is wrong, however many cells it is wrong in."""
    groups: dict[str, list[Alert]] = defaultdict(list)
    for alert in alerts:
        same = (alert.benchmark, alert.metric, alert.moved) if alert.ratio else alert.text
        groups[repr(same)].append(alert)
    lines = [
        f"{lead}{group[0].text.splitlines()[0]}" + (f" [{places}]" if places else "")
        for group in groups.values()
        for places in [listed([alert.where for alert in group if alert.where], most=3)]
    ]
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"There are {more} more like these."] if more > 0 else lines


def message_text(review: Review, bisected: Sequence[str], matrix: str, run: str | None) -> str:
    lines = [*alert_lines(review.opened, ""), *bisected]
    for lead, alerts in review.closings().items():
        lines += alert_lines(alerts, lead)
    return "\n".join([*lines, f"({matrix}{f', run {run}' if run else ''})"])


def with_open_alerts(report: Report, alerts: Sequence[Alert], cells: Collection[str]) -> Report:
    """A regression stands until it is shown to be gone, unless the command left it out."""
    header = report.run.header
    open_alerts = [
        alert
        for alert in alerts
        if alert.kind == "regression"
        and (alert.cell in cells or not header.options.only)
        and (alert.benchmark in benchmark_names(header.tasks) or not header.options.benchmark)
    ]
    if not open_alerts:
        return report
    lines = alert_lines(open_alerts, "Still open from an earlier night: ")
    has_news = report.analysis.verdict == "regression" or any(
        g.failed for g in report.analysis.not_compared
    )
    return replace(
        report,
        analysis=replace(report.analysis, verdict="regression"),
        verdict=[*report.verdict, *lines] if has_news else [*lines, *report.verdict],
    )

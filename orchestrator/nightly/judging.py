"""A night's run and the state before it -> its alerts, and the state after it. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from ..analysis.cells import CellSummary
from ..model.findings import Analysis
from ..model.nightly import Alert, NightlyState
from ..model.run import Run
from . import references
from .alerts import Review, reviewed
from .evidence import evidence_by_cell
from .messages import alerts_of
from .occasional import occasional_alerts, with_tonights_counts


def judged(
    state: NightlyState, run: Run, analysis: Analysis, cells: Sequence[CellSummary]
) -> tuple[Review, list[Alert]]:
    """Also returns the open alerts that tonight's run alone doesn't show."""
    tonight, options = evidence_by_cell(run, analysis), run.header.options
    wrong = alerts_of(run, analysis, cells, state)
    shown, state = {alert.key for alert in wrong}, with_tonights_counts(state, tonight)
    wrong += [alert for alert in occasional_alerts(state, tonight) if alert.key not in shown]
    review = reviewed(state, tonight, wrong, options.threshold)
    state = references.after_the_night(review.state, tonight, options)
    return replace(review, state=state), [a for a in state.alerts if a.key not in shown]

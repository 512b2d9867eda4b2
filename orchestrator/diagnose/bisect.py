"""`bisect`: from an axis and two ends to a stored run with its steps."""

import math
from dataclasses import replace

from ..analysis.observed import Observed
from ..model.answer import Answer, Bisection, Probe
from ..model.axes import left_out_value
from ..model.errors import UsageError
from ..model.metrics import WITHOUT_A_SIZE
from ..model.progress import Progress
from ..model.question import BisectQuestion
from ..model.run import Run
from ..plan.planning import Plan
from ..report.wording import direction, value_text
from ..spec import points
from ..spec.expand import baseline_of
from .answers import answer_about_ends, finding_of
from .candidates import Candidates
from .search.bisect import bisect
from .search.experiment import Ends
from .session import SearchOptions, SearchSession, open_search


def _end(plan: Plan, axis: str, option: str, given: str | None) -> str:
    matrix, listed = plan.matrix, plan.axes.get(axis, ())
    if given in matrix.setups:
        return baseline_of(matrix, given).get(axis, left_out_value(axis))
    if given is not None:
        return points.checked_value(axis, given.removeprefix(f"{axis}="), f"--{option}", matrix)
    if not listed:
        raise UsageError(
            f"the matrix lists no values for {axis}; name the ends with --good and --bad"
        )
    return listed[0 if option == "good" else -1]


def _tell(probe: Probe, axis: str, session: SearchSession) -> None:
    has_a_size, progress = session.options.check[0] not in WITHOUT_A_SIZE, session.progress
    metric = session.options.check[0] if len(session.options.check) == 1 else "time"
    how = (
        f"{probe.side}, {direction(probe.ratio, metric)}"
        if probe.ratio and has_a_size
        else probe.side
    )
    steps = math.ceil(math.log2(probe.left))
    left = f"; {probe.left} candidates remain, about {steps} to try" if probe.left > 1 else ""
    progress.say(f"{axis}={value_text(probe.candidate)}: {probe.benchmark} is {how}{left}")


def _as_asked(session: SearchSession) -> Candidates:
    question, plan = session.run.header.question, session.cells.plan
    assert isinstance(question, BisectQuestion)
    axis, matrix = points.checked_axis(str(question.axis), "bisect"), plan.matrix
    good, bad = _end(plan, axis, "good", question.good), _end(plan, axis, "bad", question.bad)
    if good == bad:
        raise UsageError(f'both ends are "{good}"; name two with --good and --bad')
    setup = [name for name in matrix.setups if name == question.good]
    at = points.named_point([*setup, *question.at], "--at", matrix)
    return Candidates(session, question, axis, at, (good, bad))


def bisect_over(
    session: SearchSession, candidates: Candidates, known: Ends | None = None
) -> Answer:
    """`known` is how the ends differ, where another search has just measured that."""
    axis, (good, bad) = candidates.axis, candidates.ends
    held_still = ["cudnn"] if axis == "cuda" else []
    session.cells.set_ends([candidates.typed(good), candidates.typed(bad)], held_still)
    outcome = bisect(
        candidates.routes(),
        session.measurer(candidates.typed),
        session.quantities,
        session.options,
        candidates.finer,
        lambda probe: _tell(probe, axis, session),
        lambda candidate: session.cells.want_clean(candidates.typed(candidate)),
        known,
    )
    observed, steps, findings = Observed(session.run), [], []
    for step in outcome.steps:
        old, new = (
            session.cells.cell(candidates.typed(end)) for end in (step.last_good, step.first_bad)
        )
        commits = (
            observed.fingerprint(old.id).get("commit"),
            observed.fingerprint(new.id).get("commit"),
        )
        steps.append(candidates.described(step, commits))
        findings.append(finding_of(step, old, new, [axis], bool(step.untested), observed))
    ends = [session.cells.cell(candidates.typed(end)) for end in outcome.route_ends or (good, bad)]
    answer = replace(
        answer_about_ends(session.run, ends, outcome.ends.measured, not outcome.out_of_time),
        findings=tuple(findings),
        notes=tuple(candidates.notes),
        bisection=Bisection(
            axis,
            good,
            bad,
            outcome.changes,
            tuple(steps),
            tuple(outcome.path),
            tuple(outcome.unresolved),
            tuple(outcome.undone),
            tuple(outcome.opposite),
            tuple(outcome.order),
        ),
    )
    return session.with_details(answer)


def run_bisect(question: BisectQuestion, options: SearchOptions, progress: Progress) -> Run:
    if question.axis is None and not options.resume:
        raise UsageError("name the axis to bisect, as in `matrix bisect torch`")
    with open_search("bisect", question, options, progress) as session:
        return session.conclude(bisect_over(session, _as_asked(session)))

"""`bisect`: the values of one axis at which a symptom begins."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..analysis.observed import Observed
from ..model.answer import Bisection, Change, Probe
from ..model.axes import left_out_value
from ..model.errors import UsageError
from ..model.findings import Finding
from ..model.progress import Progress
from ..model.question import BisectQuestion
from ..model.run import Run
from ..model.text import duration
from ..plan.planning import Plan
from ..report.wording import direction, value_text
from ..spec import points
from ..spec.expand import AxisValues, baseline_of
from .cuda_libraries import libraries_at_fault
from .differences.ranges import Range, range_of
from .ends import compare, finding_of
from .search.bisect import Route, bisect
from .search.symptom import Ends, OutOfTime, Symptom
from .starting import SearchOptions, run_search
from .symptoms import symptom_of
from .testbed import Testbed


def bisect_over(
    testbed: Testbed,
    candidates: Range,
    route: Route,
    kinds: Sequence[Ends],
    cell_of: Callable[[str], AxisValues],
    steered: Callable[[Symptom[str]], Symptom[str]] = lambda symptom: symptom,
    hear: Callable[[Probe], None] = lambda _: None,
    least_share: float = 0.0,
) -> tuple[Bisection, list[Finding]]:
    """`kinds` says how the route's ends differ, for each kind of symptom."""
    axis, found, findings = candidates.axis, Bisection(candidates.axis, *candidates.ends), []
    heard = [time.monotonic()]

    def tell(probe: Probe) -> None:
        size = f", {direction(probe.ratio, metric)}" if probe.ratio else ""
        tries = math.ceil(math.log2(probe.left))
        heard.append(time.monotonic())
        each = (heard[-1] - heard[0]) / (len(heard) - 1)
        left = (
            f"; {probe.left} candidates remain, about {tries} to try in {duration(tries * each)}"
            if tries
            else ""
        )
        name = f"{axis}={value_text(probe.candidate)}"
        testbed.progress.say(f"{name}: {probe.benchmark} is {probe.side}{size}{left}")
        hear(probe)

    for ends in kinds:
        metric = ends.gaps[0].metric
        symptom = symptom_of(testbed, ends.gaps[0].quantity, cell_of, (route[0], route[-1]))
        outcome = bisect(
            route,
            steered(symptom),
            ends,
            candidates.finer,
            tell,
            lambda c: testbed.cells.want_clean(cell_of(c)),
            least_share,
        )
        observed, steps = Observed(testbed.run), []
        for step in outcome.steps:
            cells = [cell_of(end) for end in (step.last_good, step.first_bad)]
            commits = [observed.fingerprint(testbed.cell(c).id).get("commit") for c in cells]
            if axis == "cuda" and not step.untested:
                with contextlib.suppress(OutOfTime):  # the step itself is known
                    step = replace(step, libraries=libraries_at_fault(testbed, step, cells))
            steps.append(candidates.described(step, commits))
            findings.append(finding_of(testbed, step, cells, [axis], bool(step.untested)))
        order = {*found.order, *outcome.order}
        found = replace(
            found,
            ends=(*found.ends, *(Change(**gap.as_change()) for gap in ends.gaps)),
            steps=(*found.steps, *steps),
            path=(*found.path, *outcome.path),
            unresolved=(*found.unresolved, *outcome.unresolved),
            undone=(*found.undone, *outcome.undone),
            opposite=(*found.opposite, *outcome.opposite),
            order=tuple([c for c in route if c in order] if found.order else outcome.order),
        )
    return found, findings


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


def _as_asked(testbed: Testbed) -> Range:
    question, plan = testbed.run.header.question, testbed.cells.plan
    assert isinstance(question, BisectQuestion)
    axis, matrix = points.checked_axis(str(question.axis), "bisect"), plan.matrix
    good, bad = _end(plan, axis, "good", question.good), _end(plan, axis, "bad", question.bad)
    if good == bad:
        raise UsageError(f'both ends are "{good}"; name two with --good and --bad')
    setup = [name for name in matrix.setups if name == question.good]
    at = points.named_point([*setup, *question.at], "--at", matrix)
    return range_of(testbed, axis, (good, bad), at, question.compile)


def _bisect(testbed: Testbed) -> None:
    candidates = _as_asked(testbed)
    testbed.cells.set_ends(list(map(candidates.cell, candidates.ends)))
    for route in candidates.routes():
        ends = [candidates.cell(route[0]), candidates.cell(route[-1])]
        testbed.cells.set_ends(ends)
        testbed.conclude(bisection=Bisection(candidates.axis, *candidates.ends))
        if kinds := compare(testbed, ends):
            found, findings = bisect_over(testbed, candidates, route, kinds, candidates.cell)
            testbed.conclude(bisection=found, findings=tuple(findings))
            break
    testbed.note(*candidates.notes)


def run_bisect(question: BisectQuestion, options: SearchOptions, progress: Progress) -> Run:
    if question.axis is None and not options.resume:
        raise UsageError("name the axis to bisect, as in `matrix bisect torch`")
    return run_search("bisect", question, options, progress, _bisect)

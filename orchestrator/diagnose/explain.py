"""`explain`: the place of a change, and tested cures."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ..analysis.observed import Observed
from ..analysis.outputs import movement, steady_output
from ..measure.run_setup import latest_of
from ..model.answer import Cure, Explanation, Gap
from ..model.axes import family
from ..model.axis_kinds import INHERITED
from ..model.fingerprint import could_matter
from ..model.progress import Progress
from ..model.question import ExplainQuestion
from ..model.run import FIRST_LOOK, Run
from ..model.text import counted
from ..report.calls import call_lines
from .ends import finding_of, omissions_at
from .remedies import Clues, Remedy, remedies_for, switches_read_by
from .search.costs import Costs
from .search.cures import BAD, GOOD, Tried, try_cures
from .starting import SearchOptions, run_search
from .subject import Subject, find_finding
from .symptoms import symptom_of
from .testbed import Testbed
from .tracers import tracer_for
from .tracers.switches import cures_by_switching
from .tracers.tracer import Tracer

_CURES_COST = 3  # times the processes that the finding took, unless --max-rounds says otherwise
_GREW = 0.2  # of an operator's time
_MOST_OF_IT = 0.7  # that a cure recovers, so that no other guess is worth its rounds


def _clues(tracer: Tracer, found: Explanation, cleared: Collection[str]) -> Clues:
    subject, seen, on_gpu = tracer.subject, tracer.seen, tracer.testbed.on_gpu
    operators, observed, result = found.operators, Observed(subject.run), tracer.results[1]
    if not on_gpu:  # where an operator's own time is only that of launching its kernels
        operators = tuple(w for w in operators if w.seconds[1] > (1 + _GREW) * w.seconds[0])
    # A generated kernel is named after its operators, but runs none of their back ends.
    compiled = ["generated" if c.is_generated else c.name for c in found.calls if c.fused]
    names = [each.name for each in tracer.guilty] or compiled or [work.name for work in operators]
    return Clues(
        subject.gap.metric,
        on_gpu,
        subject.cells[0].axes,
        [observed.facts(cell.id, subject.benchmark) or {} for cell in subject.cells],
        found.differences,
        result.variables if result else {},
        tracer.guilty,
        " ".join([*names, *(["compile"] if seen and seen.slow.graphs else [])]),
        cleared,
        " ".join(seen.good.operators if seen else ()),
        " ".join(seen.slow.operators if seen else ()),
        " ".join(call.name for call in found.calls if call.status == "profiled" or call.fused),
        found.behaviour,
    )


def _cures(
    testbed: Testbed, subject: Subject, remedies: Sequence[Remedy], is_frugal: bool
) -> tuple[Gap | None, list[Cure]]:
    by_point = {(remedy.axis, remedy.value): remedy for remedy in remedies}
    cells = dict(zip((GOOD, BAD), subject.ends, strict=True))
    ends = {testbed.cell(values).id: end for end, values in cells.items()}
    for point, remedy in by_point.items():
        cells[point] = {a: v for a, v in remedy.applied(cells[BAD]).items() if v != INHERITED}
    points = {point: ends.get(testbed.cell(cells[point]).id, point) for point in by_point}
    tried = f", and {counted(len(remedies), 'possible cure')}" if remedies else ""
    testbed.progress.say(f"measuring both cells{tried}")
    symptom = symptom_of(testbed, subject.gap.quantity, cells.__getitem__, (GOOD, BAD))
    if is_frugal and isinstance(symptom, Costs):
        before = Observed(subject.run).processes(subject.cells[1].id)
        affordable = _CURES_COST * len(subject.run.processes) // len({GOOD, BAD, *points.values()})
        rounds = max(FIRST_LOOK, sum(subject.benchmark in p.results for p in before), affordable)
        options = replace(symptom.options, max_rounds=min(rounds, symptom.options.max_rounds))
        symptom = replace(symptom, options=options)
    gap, cures = try_cures(points, symptom, subject.gap)
    observed, name = Observed(testbed.run), subject.benchmark

    def completed(cure: Cure, point: Tried) -> Cure:
        remedy, cell, bad = by_point[point], testbed.cell(cells[point]), testbed.cell(cells[BAD])
        cure = replace(cure, why=remedy.why, source=remedy.source, is_held=remedy.is_held)
        if cure.status == "untested":
            own = [p for p in testbed.run.processes if p.cell == cell.id]
            reasons = (p.results[name].reason if name in p.results else p.reason for p in own)
            return replace(cure, reason=cell.reason or next(filter(None, reasons), None))
        error = movement(*(steady_output(observed.processes(c.id), name) for c in (bad, cell)))
        return replace(cure, output_error=min(error, 1.0) if error and subject.gap.ratio else None)

    return gap, [completed(cure, (cure.axis, cure.value)) for cure in cures]


@dataclass(frozen=True)
class Established:
    """By a search that came before."""

    cleared: Collection[str] = ()  # axes
    cures: Sequence[Cure] = ()
    remedies: Sequence[Remedy] = ()  # that it found reason to try


def locate(tracer: Tracer) -> Explanation:
    """Concludes the place: first as it was seen, and then as it was proved."""
    testbed, subject = tracer.testbed, tracer.subject
    blank = Explanation(subject.benchmark, subject.run.header.id)
    testbed.conclude(explanation=testbed.answer.explanation or blank)
    testbed.conclude(explanation=(found := tracer.look()))
    testbed.conclude(explanation=(found := tracer.prove(found)))
    return found


def find_cures(
    tracer: Tracer, found: Explanation, known: Established, is_frugal: bool = True
) -> Gap | None:
    """Concludes them. Returns the gap as their rounds showed it, if any ran."""
    testbed, gap, seen = tracer.testbed, tracer.gap, tracer.seen
    testbed.conclude(explanation=replace(found, cures=tuple(known.cures)))
    remedies = [
        *remedies_for(_clues(tracer, found, known.cleared)),
        *(switches_read_by(found.calls, seen.good, seen.slow) if seen else ()),
        *tracer.inductor_remedies(),
        *known.remedies,
    ]
    done = {cure.axis for cure in known.cures}
    remedies = [each for each in remedies if each.is_held or each.axis not in done]
    held = {each.axis for each in remedies if each.is_held}
    cures = [cure for cure in known.cures if cure.axis not in held]
    cures += (switched := cures_by_switching(tracer, remedies))
    testbed.conclude(explanation=replace(found, cures=tuple(cures)))
    remedies = [
        r for r in remedies if (r.axis, r.value) not in {(c.axis, c.value) for c in switched}
    ]
    if any(c.status == "cures" and (c.recovers or 0) > _MOST_OF_IT for c in switched):
        remedies = [r for r in remedies if r.axis in found.differences or family(r.axis) == "pip"]
    again = None
    if remedies or testbed.answer.verdict != "regression":
        again, measured = _cures(testbed, tracer.subject, remedies, is_frugal)
        cures += measured
    tested = {*known.cleared, *(c.axis for c in cures if c.status in ("cures", "no effect"))}
    suspects = (f for f in found.differences if f not in tested and could_matter(f, testbed.on_gpu))
    testbed.conclude(explanation=replace(found, cures=tuple(cures), suspects=tuple(suspects)))
    if again and again.state != "slower":
        is_gone = gap.ratio and again.interval and again.interval[1] < math.sqrt(gap.ratio)
        why = "The slowdown did not show again" if is_gone else "The timings were too noisy"
        testbed.note(f"{why}, so no cure was judged.")
    return again


def explain(testbed: Testbed, subject: Subject, is_frugal: bool = True) -> Gap | None:
    found = locate(tracer := tracer_for(testbed, subject))
    testbed.say(call_lines(found))  # the cures take a while
    return find_cures(tracer, found, Established(), is_frugal)


def run_explain(question: ExplainQuestion, search: SearchOptions, progress: Progress) -> Run:
    if search.resume:
        asked = latest_of(search.selection, "explain").header.question
        assert isinstance(asked, ExplainQuestion)
        question = asked
    stored = find_finding(search.selection, question.run, question.benchmark)

    def work(testbed: Testbed) -> None:
        if not stored.finding:
            blank = Explanation(stored.benchmark, stored.run.header.id, stored.is_profiled)
            return testbed.conclude(explanation=blank, complete=True)
        subject = stored.on(testbed)
        gap = explain(testbed, subject, is_frugal=search.overrides.max_rounds is None)
        testbed.conclude(not_compared=omissions_at(testbed, subject.ends), complete=bool(gap))
        if gap:
            testbed.conclude(gaps=(gap,))
        if gap and gap.state == "slower":
            axes = [axis for end in subject.ends for axis in end]
            finding = finding_of(testbed, gap, subject.ends, axes, subject.is_confounded)
            testbed.conclude(verdict="regression", findings=(finding,))
        return None

    question = replace(question, run=stored.run.header.id)
    return run_search("explain", question, stored.options(search), progress, work)

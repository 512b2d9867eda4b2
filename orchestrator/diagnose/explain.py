"""`explain`: the calls that lost the time, and tested cures."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ..analysis.observed import Observed
from ..analysis.outputs import movement, steady_output
from ..measure.run_setup import latest_of
from ..model.answer import Cure, Explanation, Gap, Work
from ..model.axes import family
from ..model.axis_kinds import INHERITED
from ..model.fingerprint import ChangedFacts, could_matter, ranked
from ..model.progress import Progress
from ..model.question import ExplainQuestion
from ..model.run import FIRST_LOOK, Run
from ..model.text import counted
from ..report.calls import call_lines
from ..report.wording import sentence
from .calls import shares, works
from .calls.shrinking import Shrinker
from .ends import finding_of, omissions_at
from .remedies import Clues, Remedy, remedies_for
from .search.costs import Costs
from .search.cures import BAD, GOOD, Tried, try_cures
from .subject import Inspected, Subject, find_finding
from .symptoms import symptom_of
from .testbed import SearchOptions, Testbed, run_search

_CURES_COST = 3  # times the processes that the finding took, unless --max-rounds says otherwise
_GREW = 0.2  # of an operator's time


def _works(seen: Inspected | None) -> tuple[list[Work], list[Work]]:
    """The kernels, and the operators."""
    if not seen:
        return [], []
    good, slow = seen.good, seen.slow
    return works.work_diff(good.kernels, slow.kernels), works.work_diff(
        good.operators, slow.operators
    )


def _changed_facts(subject: Subject, on_gpu: bool) -> ChangedFacts:
    good, bad = subject.cells
    moved = Observed(subject.run).moved_with((good.id, bad.id), {}, subject.benchmark)
    for axis, value in good.axes.items():
        if family(axis) == "env" and value != bad.axes[axis]:
            moved.setdefault(axis, (value, bad.axes[axis]))
    return ranked(moved, on_gpu)


def _clues(
    subject: Subject,
    on_gpu: bool,
    seen: Inspected | None,
    replays: Sequence[shares.Replay],
    found: Explanation,
    cleared: Collection[str],
) -> Clues:
    slower = [replay.suspect for replay in replays if replay.gap.state == "slower"]
    guilty = [each.calls[0] for each in sorted(slower, key=lambda each: -each.lost)]
    profiled = {call.name for call in found.calls if call.status == "profiled"}
    guilty += [call for call in (seen and seen.slow.torch_calls) or () if call.name in profiled]
    operators, observed = _works(seen)[1], Observed(subject.run)
    if not on_gpu:  # where an operator's own time is only that of launching its kernels
        shown = works.worth_showing(operators)
        operators = [w for w in shown if w.seconds[1] > (1 + _GREW) * w.seconds[0]]
    names = [each.name for each in guilty] or [work.name for work in operators]
    result = observed.result(subject.cells[1].id, subject.benchmark)
    return Clues(
        subject.gap.metric,
        on_gpu,
        subject.cells[0].axes,
        [observed.facts(cell.id, subject.benchmark) or {} for cell in subject.cells],
        _changed_facts(subject, on_gpu),
        result.variables if result else {},
        guilty,
        " ".join([*names, *(["compile"] if seen and seen.slow.graphs else [])]),
        cleared,
        " ".join(seen.good.operators if seen else ()),
        " ".join(seen.slow.operators if seen else ()),
        " ".join(profiled),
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


def locate(
    testbed: Testbed,
    subject: Subject,
    shrinker: Shrinker,
    seen: Inspected | None,
    replays: Sequence[shares.Replay] = (),
    bare_backward: Gap | None = None,
) -> Explanation:
    """Where the time went, by the profiles and any replays."""
    steps, on_gpu = seen if shrinker.is_about_time else None, testbed.on_gpu
    lost, (kernels, operators) = shrinker.lost(steps) if steps else 0.0, _works(steps)
    found = Explanation(
        subject.benchmark,
        subject.run.header.id,
        kind=works.kind_of_slowdown(subject.gap.metric, kernels if on_gpu else operators, lost),
        differences=dict(_changed_facts(subject, on_gpu)),
        kernels=works.worth_showing(kernels),
        operators=works.worth_showing(operators),
        leads=(sentence(shrinker.problem),) if shrinker.problem else (),
        conditions=shrinker.conditions,
    )
    if seen:
        imported = tuple(sorted({*seen.good.imported, *seen.slow.imported}))
        unpublished = seen.good.unpublished, seen.slow.unpublished
        found = replace(found, opened=seen.opened, imported=imported, unpublished=unpublished)
    if not (steps and lost > 0):
        return found
    calls, left = shares.share_out(steps.good, steps.slow, replays, bare_backward, lost)
    leads = tuple(shares.other_leads(steps.good, steps.slow))
    return replace(found, calls=calls, unexplained=left, leads=leads, is_whole=steps.slow.is_whole)


@dataclass(frozen=True)
class Established:
    """By a search that came before."""

    cleared: Collection[str] = ()  # axes
    cures: Sequence[Cure] = ()
    remedies: Sequence[Remedy] = ()  # that it found reason to try


def explain(
    testbed: Testbed,
    subject: Subject,
    on_located: Callable[[Explanation], None] | None = None,
    known: Established | None = None,
    is_frugal: bool = True,
) -> Gap | None:
    """Concludes the explanation. Returns the gap as the cures' rounds showed it, if any ran."""
    gap, on_gpu, shrinker = subject.gap, testbed.on_gpu, Shrinker(testbed, subject)
    blank, known = Explanation(subject.benchmark, subject.run.header.id), known or Established()
    testbed.conclude(explanation=testbed.answer.explanation or blank)
    seen = shrinker.inspect()
    steps = seen if shrinker.is_about_time else None
    lost = shrinker.lost(steps) if steps else 0.0
    replays, bare_backward = shrinker.replays(steps, lost) if steps and lost > 0 else ([], None)
    found = locate(testbed, subject, shrinker, seen, replays, bare_backward)
    testbed.conclude(explanation=replace(found, cures=tuple(known.cures)))
    if on_located:  # the cures take a while
        on_located(found)
    else:
        testbed.say(call_lines(found))
    cleared, done = known.cleared, {(cure.axis, cure.value) for cure in known.cures}
    remedies = [
        *remedies_for(_clues(subject, on_gpu, steps, replays, found, cleared)),
        *known.remedies,
    ]
    remedies = [each for each in remedies if each.is_held or (each.axis, each.value) not in done]
    is_confirmed = testbed.answer.verdict == "regression"
    again, cures = (
        _cures(testbed, subject, remedies, is_frugal)
        if remedies or not is_confirmed
        else (None, [])
    )
    cures = [
        *(c for c in known.cures if c.axis not in {r.axis for r in remedies if r.is_held}),
        *cures,
    ]
    tested = {*cleared, *(cure.axis for cure in cures if cure.status in ("cures", "no effect"))}
    suspects = (f for f in found.differences if f not in tested and could_matter(f, on_gpu))
    testbed.conclude(explanation=replace(found, cures=tuple(cures), suspects=tuple(suspects)))
    if again and again.state != "slower":
        is_gone = gap.ratio and again.interval and again.interval[1] < math.sqrt(gap.ratio)
        why = "The slowdown did not show again" if is_gone else "The timings were too noisy"
        testbed.note(f"{why}, so no cure was judged.")
    return again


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

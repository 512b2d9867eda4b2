"""`explain`: from a stored finding to the calls that lost the time, and to tested cures."""

import glob
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from ..analysis.observed import Observed
from ..analysis.outputs import movement, steady_output
from ..measure.starting import latest_of
from ..model.answer import Answer, Cure, Explanation, Gap, Quantity, Work
from ..model.axes import family
from ..model.axis_kinds import INHERITED
from ..model.fingerprint import could_matter, ranked
from ..model.progress import Progress
from ..model.question import ExplainQuestion
from ..model.run import FIRST_LOOK, Options, Run
from ..model.text import counted
from ..report.calls import call_lines
from ..report.wording import sentence
from .answers import answer_about_ends, finding_of
from .calls import shares
from .calls.shrinking import Inspected, Shrinker
from .remedies import Evidence, Remedy, remedies_for
from .search import explain
from .search.experiment import OutOfTime
from .search.explain import GOOD, SLOW, Point
from .session import SearchOptions, SearchSession, open_search
from .subject import Subject, find_subject

_CURES_COST = 3  # times the processes that the finding took, unless --max-rounds says otherwise
_GREW = 0.2  # of an operator's time


def _why_no_cure_was_judged(gap: Gap, size_before: float) -> str:
    if math.log(gap.interval[1]) < size_before / 2:
        return "The slowdown did not show again, so no cure was judged."
    return (
        "Unclear: these rounds are too few or too noisy to confirm the slowdown, so no cure was "
        "judged. Try again with more --rounds."
    )


def _works(seen: Inspected | None) -> tuple[list[Work], list[Work]]:
    """The kernels, and the operators."""
    if not seen:
        return [], []
    good, slow = seen.good, seen.slow
    return explain.work_diff(good.kernels, slow.kernels), explain.work_diff(
        good.operators, slow.operators
    )


class Explainer:
    def __init__(
        self,
        session: SearchSession,
        subject: Subject,
        is_frugal: bool = True,
        known: Gap | None = None,
        cleared: Collection[str] = (),
        early_lines: Callable[[Explanation], Iterable[str]] = call_lines,
    ) -> None:
        """A search that has just measured the gap gives it as `known`, with the axes it cleared."""
        self._known, self._cleared, self._early_lines = known, cleared, early_lines
        assert subject.finding
        self._session, self._subject, self._finding = session, subject, subject.finding
        self._cells, (self._good, self._slow) = session.cells, subject.cells
        self._on_gpu, self._is_frugal = session.options.device != "cpu", is_frugal
        self._points = dict(zip((GOOD, SLOW), session.take_ends(subject.cells), strict=True))
        self._before, ids = Observed(subject.run), (self._good.id, self._slow.id)
        self._facts = [self._before.facts(cell, subject.benchmark) or {} for cell in ids]
        moved = self._before.moved_with(ids, {}, subject.benchmark)
        for axis, value in self._good.axes.items():
            if family(axis) == "env" and value != self._slow.axes[axis]:
                moved.setdefault(axis, (value, self._slow.axes[axis]))
        self._differences = ranked(moved, self._on_gpu)
        self._shrinker = Shrinker(session, subject, list(self._points.values()))

    def _typed(self, point: Point) -> dict[str, str]:
        return {axis: value for axis, value in self._points[point].items() if value != INHERITED}

    def _remedies(self, seen: Inspected | None, replays: Sequence[shares.Replay]) -> list[Remedy]:
        slower = [replay.suspect for replay in replays if replay.gap.state == "slower"]
        guilty = [each.calls[0] for each in sorted(slower, key=lambda each: -each.lost)]
        operators = _works(seen)[1]
        # On a GPU an operator's own time is only that of launching its kernels.
        grown = [
            w for w in explain.worth_showing(operators) if w.seconds[1] > (1 + _GREW) * w.seconds[0]
        ]
        names = [each.name for each in guilty] or [
            w.name for w in (operators if self._on_gpu else grown)
        ]
        result = self._before.result(self._slow.id, self._subject.benchmark)
        return remedies_for(
            Evidence(
                self._finding.metric,
                self._on_gpu,
                self._good.axes,
                self._facts,
                self._differences,
                result.variables if result else {},
                guilty,
                " ".join([*names, *(["compile"] if seen and seen.slow.graphs else [])]),
                self._cleared,
            )
        )

    def _options_for(self, points: int) -> Options:
        options, run = self._session.options, self._subject.run
        if not self._is_frugal:
            return options
        name = self._subject.benchmark
        needed = sum(name in p.results for p in self._before.processes(self._slow.id))
        rounds = max(FIRST_LOOK, needed, _CURES_COST * len(run.processes) // points)
        return replace(options, max_rounds=min(rounds, options.max_rounds))

    def _try(self, remedies: Sequence[Remedy]) -> tuple[Gap | None, list[Cure]]:
        if self._known and not remedies:
            return self._known, []
        session, ends = self._session, dict(self._points)
        by_point = {(remedy.axis, remedy.value): remedy for remedy in remedies}
        self._points |= {point: {**ends[SLOW], **r.as_axis} for point, r in by_point.items()}
        session.cells.set_ends(list(ends.values()), [a for r in remedies for a in r.as_axis])
        known = {session.cells.cell(typed).id: end for end, typed in ends.items()}
        cells = {p: known.get(session.cells.cell(self._typed(p)).id, p) for p in by_point}
        tried = f", and {counted(len(remedies), 'possible cure')}" if remedies else ""
        session.progress.say(f"measuring both cells{tried}")
        gap, cures = explain.try_cures(
            cells,
            session.measurer(self._typed),
            Quantity(self._finding.benchmark, self._finding.metric),
            self._options_for(len({GOOD, SLOW, *cells.values()})),
            abs(math.log(self._finding.ratio)),
        )
        observed = Observed(session.run)
        return gap, [self._completed(c, by_point[c.axis, c.value], observed) for c in cures]

    def _completed(self, cure: Cure, remedy: Remedy, observed: Observed) -> Cure:
        cell, slow = (self._cells.cell(self._typed(r)) for r in ((cure.axis, cure.value), SLOW))
        name = self._subject.benchmark
        cure = replace(cure, why=remedy.why, source=remedy.source, is_held=remedy.is_held)
        if cure.status == "untested":
            own = [p for p in self._session.run.processes if p.cell == cell.id]
            reasons = (p.results[name].reason if name in p.results else p.reason for p in own)
            return replace(cure, reason=cell.reason or next(filter(None, reasons), None))
        error = movement(*(steady_output(observed.processes(c.id), name) for c in (slow, cell)))
        return replace(cure, output_error=error and min(error, 1.0))

    def _about_the_cells(
        self, blank: Explanation, seen: Inspected | None, cures: Sequence[Cure]
    ) -> Explanation:
        judged = (cure.axis for cure in cures if cure.status in ("cures", "no effect"))
        tested = {*judged, *self._cleared}
        kernels, operators = _works(seen if self._finding.metric == "time" else None)
        sides = (seen.good, seen.slow) if seen else ()
        return replace(
            blank,
            differences=self._differences,
            kernels=explain.worth_showing(kernels),
            operators=explain.worth_showing(operators),
            cures=tuple(cures),
            leads=() if seen or not self._shrinker.problem else (sentence(self._shrinker.problem),),
            suspects=tuple(
                fact
                for fact in self._differences
                if fact not in tested and could_matter(fact, self._on_gpu)
            ),
            opened=seen.opened if seen else None,
            imported=tuple(sorted({name for side in sides for name in side.imported})),
            unpublished=tuple(side.unpublished for side in sides) or blank.unpublished,
        )

    def _answer(self, blank: Explanation) -> Answer:
        session, shrinker, metric = self._session, self._shrinker, self._finding.metric
        size = abs(math.log(self._finding.ratio))
        seen = shrinker.inspect(math.exp(size) if metric == "time" else None)
        steps = seen if metric == "time" else None
        lost = shrinker.lost(steps, (self._known or self._subject).costs) if steps else 0.0
        replays, bare_backward = shrinker.replays(steps, lost) if steps and lost > 0 else ([], None)

        def with_calls(found: Explanation, lost: float) -> Explanation:
            if not steps or lost <= 0:
                return found
            calls, left = shares.share_out(steps.good, steps.slow, replays, bare_backward, lost)
            return replace(
                found,
                calls=calls,
                unexplained=left,
                leads=tuple(shares.other_leads(steps.good, steps.slow)),
                is_whole=steps.slow.is_whole,
                conditions=shrinker.conditions,
            )

        self._so_far = with_calls(blank, lost)
        for line in self._early_lines(self._so_far):  # the cures take minutes more
            session.progress.say(line)
        gap, cures = self._try(self._remedies(steps, replays))
        found = self._about_the_cells(blank, seen, cures)
        old, new = (session.cells.cell(self._points[end]) for end in (GOOD, SLOW))
        answer = answer_about_ends(session.run, [old, new], [gap] if gap else [], in_time=True)
        confirmed = gap if gap and gap.state == "slower" else None
        if steps and (shown := self._known or confirmed):  # shares are of the gap that is shown
            lost = shrinker.lost(steps, shown.costs)
            found = with_calls(found, lost)
        if confirmed is None:
            notes = [_why_no_cure_was_judged(gap, size)] if gap else []
            return replace(answer, verdict="unclear", notes=tuple(notes), explanation=found)
        # The profiler sees too few steps to meet a long one.
        works = [] if shrinker.cycle else _works(steps)[not self._on_gpu]
        kind = explain.kind_of_slowdown(metric, works, lost)
        axes = [axis for axis in old.axes if old.axes[axis] != new.axes[axis]]
        observed = Observed(session.run)
        finding = finding_of(confirmed, old, new, axes, self._finding.confounded, observed)
        return replace(answer, findings=(finding,), explanation=replace(found, kind=kind))

    def answer(self, blank: Explanation) -> Answer:
        self._so_far = blank
        try:
            return self._answer(blank)
        except OutOfTime:
            return Answer("unclear", False, explanation=self._so_far)


def options_about(subject: Subject, search: SearchOptions) -> SearchOptions:
    options = subject.run.header.options
    selection = replace(
        search.selection,
        benchmark=(glob.escape(subject.benchmark),),
        device=options.device,
        runtime=options.runtime,
        against=options.against,
    )
    return replace(search, selection=selection)


def explain_subject(
    subject: Subject, question: ExplainQuestion, search: SearchOptions, progress: Progress
) -> Run:
    asked = replace(question, run=subject.run.header.id)
    with open_search("explain", asked, options_about(subject, search), progress) as session:
        blank = Explanation(subject.benchmark, subject.run.header.id, subject.is_profiled)
        if subject.finding is None:
            return session.conclude(Answer("unclear", True, explanation=blank))
        is_frugal = search.overrides.max_rounds is None
        return session.conclude(Explainer(session, subject, is_frugal).answer(blank))


def run_explain(question: ExplainQuestion, search: SearchOptions, progress: Progress) -> Run:
    if search.resume:
        stored = latest_of(search.selection, "explain").header.question
        assert isinstance(stored, ExplainQuestion)
        question = stored
    subject = find_subject(search.selection, question.run, question.benchmark)
    return explain_subject(subject, question, search, progress)

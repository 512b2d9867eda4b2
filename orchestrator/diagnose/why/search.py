"""From the differences to their causes: isolate, bisect each, explain, and write the repro."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...analysis.observed import Observed
from ...model.answer import Account, Answer, BisectStep, Explanation, Gap, Why
from ...model.errors import MatrixError
from ...model.metrics import WITHOUT_A_SIZE
from ...model.question import ExplainQuestion, IsolateQuestion, WhyQuestion
from ...plan.planning import Selection
from ...report import why as wording
from ...report.wording import sentence
from ..answers import finding_of
from ..explain import Explainer
from ..isolate import Isolator, Route
from ..repro.folder import write_repro
from ..search.experiment import Ends, OutOfTime
from ..session import SearchSession
from ..subject import Subject
from .build_settings import account_by_settings
from .causes import with_build_settings, with_causes
from .differences import is_a_usual_suspect
from .first_bad import steps_of
from .records import Differences

REPRO = "repro"
Since = tuple[str, BisectStep] | None  # an axis, and its first bad value


def _route(found: Differences) -> Route:
    """The first cell to be tried has the usual suspects switched, or torch alone if it differs."""
    alone = frozenset(found.axes[:1]) & {"torch", "project"}
    first = alone or frozenset(filter(is_a_usual_suspect, found.axes)) - {found.rest}
    return Route(found.axes, found.typed, found.allows, lambda point: point == first)


class Search:
    def __init__(
        self,
        session: SearchSession,
        found: Differences,
        why: Why,
        selection: Selection,
        may_compile: bool,
    ) -> None:
        self._session, self._found, self._why = session, found, why
        self._selection, self._may_compile = selection, may_compile
        self._ends = found.ends  # from before any finer split
        self._notes: list[str] = []
        self._is_complete = True
        self._gap: Gap | None = None  # of what changed most
        self._explanation: Explanation | None = None

    def _say(self, lines: Iterator[str]) -> None:
        for line in lines:
            self._session.progress.say(line)

    def _only_slowdowns(self, ends: Ends) -> Ends:
        followed = {quantity: gap for quantity, gap in ends.followed.items() if gap.size > 0}
        if followed and self._why.symptom not in WITHOUT_A_SIZE:
            gap = self._gap = next(gap for gap in ends.measured if gap.quantity in followed)
            self._session.progress.say(wording.headline(self._session.run, self._why, gap))
        return replace(ends, followed=followed)

    def _isolate(self) -> tuple[Answer, Isolator]:
        """What the script doesn't import is split up only if it turns out to matter."""
        session, found = self._session, self._found
        answer = (isolator := Isolator(session, _route(found))).answer(self._only_slowdowns)
        assert answer.isolation
        is_in_the_rest = any(
            found.rest in own.blamed and not found.condas_builds(own)
            for own in answer.isolation.accounts[:1]
        )
        if not (found.unused and answer.complete and is_in_the_rest):
            return answer, isolator
        session.progress.say(
            "the cause is in nothing that it imports, so the other packages are next"
        )
        finer = found.split_further()
        aside = session.aside("other-packages", finer.ends, IsolateQuestion())
        for old, new in zip(found.ends, finer.ends, strict=True):
            aside.cells.adopt_for(new, session.cells.cell(old).environment)
        known = isolator.outcome.ends
        further = (second := Isolator(aside, _route(finer))).answer(lambda _: known)
        aside.conclude(further, is_last=False)
        self._is_complete &= further.complete
        if not (further.isolation and further.isolation.accounts and further.findings):
            return answer, isolator
        self._found = finer
        return replace(answer, isolation=further.isolation, findings=()), second

    def _look_into_the_build(self, account: Account) -> None:
        builds, is_torch = self._found.builds, "torch" in [c.axis for c in self._why.causes]
        if not (is_torch and builds and builds.settings):
            return
        if not self._may_compile:
            self._notes.append(
                "The build settings were not tested one by one. --compile does that, and compiles "
                "torch for each combination that it tries."
            )
            return
        try:
            by_settings = account_by_settings(self._session, self._found, account)
        except MatrixError as error:
            self._notes.append(sentence(f"No build setting was confirmed as the cause: {error}"))
            self._is_complete &= not self._session.is_out_of_time
            return
        self._why = with_build_settings(self._why, account, by_settings, builds)
        self._say(wording.cause_lines(self._why))

    def _bisect(self, account: Account, ends: Ends) -> Since:
        """Returns the largest cause's step."""
        causes, steps = [], list[Since]()
        for cause in self._why.causes:
            try:
                own = steps_of(
                    self._session, self._found, cause.axis, account, ends, self._may_compile
                )
            except MatrixError as error:
                own = []
                self._notes.append(f"No first bad value of {cause.axis} was found: {error}.")
                self._is_complete &= not self._session.is_out_of_time
            self._notes += [wording.another_step(cause.axis, step) for step in own[1:]]
            if step := next(iter(own), None):
                cause = replace(cause, last_good=step.last_good, first_bad=step.first_bad)
                cause = replace(cause, between=step.untested, subject=step.subject)
                self._say(wording.since_lines([cause]))
            causes.append(cause)
            steps.append((cause.axis, step) if step else None)
        self._why = replace(self._why, causes=tuple(causes))
        return steps[0] if steps else None

    def _explain(self, subject: Subject, cleared: Sequence[str]) -> Explanation | None:
        question = ExplainQuestion(subject.run.header.id, subject.benchmark)
        aside = self._session.aside("explain", [], question)
        explainer = Explainer(
            aside, subject, known=self._gap, cleared=cleared, early_lines=wording.where_lines
        )
        answer = explainer.answer(Explanation(subject.benchmark, subject.run.header.id))
        aside.conclude(answer, is_last=False)
        if answer.gaps and not answer.findings:
            self._notes.append(
                "The slowdown was unclear in the cures' rounds, so no cure was judged."
            )
        return answer.explanation

    def _write_repro(self, subject: Subject, since: Since) -> None:
        """That of an earlier try stays until the new one is whole."""
        folder: Path = self._selection.file.parent / REPRO
        asked = self._session.run.header.question
        assert isinstance(asked, WhyQuestion)
        shutil.rmtree(fresh := folder.with_suffix(".new"), ignore_errors=True)
        try:
            made = write_repro(
                subject,
                self._selection,
                fresh,
                self._session.progress,
                asked.with_my_files,
                self._explanation,
                since,
            )
        except MatrixError as error:
            self._notes.append(f"No repro was written: {error}.")
            return
        shutil.rmtree(folder, ignore_errors=True)
        fresh.rename(folder)
        self._why = replace(self._why, repro=REPRO)
        self._notes += made.warnings

    def _subject(self, account: Account, blamed: Sequence[str]) -> Subject:
        session = self._session
        good, bad = map(session.cells.cell, self._ends)
        axes = [axis for axis in blamed if good.axes.get(axis) != bad.axes.get(axis)]
        finding = finding_of(
            account, good, bad, axes or [str(self._found.rest)], not axes, Observed(session.run)
        )
        names = [name for task in session.run.header.tasks for name in task.reports]
        return Subject(
            session.run, account.benchmark if account.benchmark in names else names[0], finding
        )

    def _follow_up(self, answer: Answer, account: Account, ends: Ends) -> None:
        session = self._session
        self._keep(answer)
        if self._why.causes:
            self._say(wording.cause_lines(self._why))
        blamed = [cause.axis for cause in self._why.causes]
        self._look_into_the_build(account)
        since = self._bisect(account, ends)
        if account.metric in WITHOUT_A_SIZE:
            return
        self._keep(answer)
        subject = self._subject(account, blamed)
        if not session.is_out_of_time:
            with contextlib.suppress(OutOfTime):
                self._explanation = self._explain(subject, account.cleared)
        if not session.is_out_of_time:
            self._keep(answer)
            self._write_repro(subject, since)
        self._is_complete &= bool(self._why.repro) or not session.is_out_of_time

    def _keep(self, answer: Answer) -> None:
        """Each stage takes minutes, and a run that is stopped in one should keep those before."""
        resumed = self._session.run.answer
        if not (resumed and (resumed.complete or resumed.explanation)):
            self._session.conclude(replace(self._so_far(answer), complete=False), is_last=False)

    def _so_far(self, answer: Answer) -> Answer:
        # A share that is left for the rest is no finding against the axis that stands for it.
        unnamed = {self._found.rest} - {cause.axis for cause in self._why.causes}
        return replace(
            answer,
            complete=answer.complete and self._is_complete,
            findings=tuple(f for f in answer.findings if f.cause.keys() != unnamed),
            notes=(*answer.notes, *self._notes),
            explanation=self._explanation,
            why=self._why,
        )

    def answer(self) -> Answer:
        answer, isolator = self._isolate()
        assert answer.isolation
        if account := next(iter(answer.isolation.accounts), None):
            detail = next((f.detail for f in answer.findings if f.detail), None)
            self._why = replace(with_causes(self._why, account, self._found), detail=detail)
            self._follow_up(answer, account, isolator.outcome.ends)
        return self._so_far(answer)

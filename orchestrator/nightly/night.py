"""`nightly` and `accept`: tonight's cells beside the accepted ones, and a message for a change."""

import glob
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..analysis.cells import is_incomplete, summarize
from ..analysis.nightly import typed_cell
from ..build.builder import BuildOptions
from ..build.cells import announce, build_cells
from ..diagnose.bisect import run_bisect
from ..diagnose.starting import SearchOptions
from ..hosts.machine import Machine
from ..measure import rounds, run_setup
from ..model.axes import describe
from ..model.cell import Cell, Environment
from ..model.errors import MatrixError, UsageError
from ..model.nightly import ACCEPTED, ANCHOR, NIGHT, TONIGHT, Alert, Message, NightlyState
from ..model.progress import Progress
from ..model.question import BisectQuestion
from ..model.run import STARTUP, Options, Run
from ..model.text import digest
from ..plan.planning import Plan, Selection, make_plan
from ..plan.project_files import SNAPSHOT, can_be_had
from ..report.model import Report
from ..report.publishing import publish, report_on, write_beside
from ..spec.expand import cell_for, narrow
from ..spec.points import exact_values, is_same_build
from ..store.nightly_state import NightlyStateFile
from ..store.runs import Results
from . import references, webhook
from .alerts import Review, merged
from .judging import judged
from .messages import message_text, with_open_alerts
from .own_code import marks_of, with_tonights_code
from .pages import write_index


@dataclass(frozen=True)
class NightlyOptions:
    selection: Selection
    overrides: run_setup.Overrides
    building: BuildOptions
    resume: bool = False
    webhook: str | None = None
    bisect_seconds: float | None = None
    webhook_format: str | None = None


class NothingToResume(UsageError):
    """Which is no failure of the nightly's, and so opens no alert."""


def _save(state: NightlyState, file: NightlyStateFile, machine: Machine) -> None:
    file.write(state)
    path, names = str(file.path.resolve()), state.names_to_keep()
    machine.cache.remember("kept", digest(path), {"by": path, "environments": names})


class _Night:
    def __init__(self, asked: NightlyOptions, file: NightlyStateFile, progress: Progress) -> None:
        self._asked, self._file, self._progress = asked, file, progress
        self._machine, self._state = Machine(), file.read()
        self._results = Results(asked.selection.results_folder)

    def _at_hand(self, old: Cell, tonight: Environment, plan: Plan) -> Cell:
        """The reference with its environment, rebuilt if need be, or with why it has none."""
        assert old.environment
        lost, advice = (
            replace(old, environment=None),
            "run `matrix accept` to compare later nights with tonight",
        )
        code = old.environment.resolved.get("project", "")
        if not can_be_had(code, plan.benchmarks, self._machine.repositories()):
            reason = f"the accepted code, {code[:14]}, is gone; {advice}"
            return replace(lost, status="failed", reason=reason)
        was, now = ({**e.resolved, "project": ""} for e in (old.environment, tonight))
        if old.environment.name == tonight.name and was != now:
            reason = f"the accepted environment was changed in place; {advice}"
            return replace(lost, status="skipped", reason=reason)
        if self._machine.runtimes[old.environment.runtime].has(old.environment):
            return old
        exact = {a: v for a, v in exact_values(old).items() if a != "project" or a in old.axes}
        names = list(dict.fromkeys([*plan.axes, *old.axes]))
        alone = replace(plan, cells=[cell_for(exact, names, old.environment.runtime)])
        (again,) = build_cells(alone, self._machine, BuildOptions(), self._progress)
        # A wheel's path, or a folder, may hold another build by now.
        if again.environment and is_same_build(old.environment, again.environment, tonight):
            resolved = {**old.environment.resolved, **again.environment.resolved}
            return replace(again, environment=replace(again.environment, resolved=resolved))
        why = again.reason or "What it was built from has changed."
        return replace(
            lost, status="failed", reason=f"the accepted environment is gone; {advice}. {why}"
        )

    def _references(self, cell: Cell, plan: Plan) -> Iterator[tuple[str, Cell]]:
        """Those that aren't just the same as tonight's build."""
        for night, old in self._state.references(cell.id).items():
            new, was = cell.environment, old.environment
            if new and was and (new.name, new.resolved) != (was.name, was.resolved):
                yield night, self._at_hand(old, new, plan)

    def _new_run(self, plan: Plan, options: Options) -> Run:
        asked, cells = self._asked, []
        announce(plan, self._progress)
        built = build_cells(plan, self._machine, asked.building, self._progress)
        for cell in with_tonights_code(built, plan, self._machine):
            for night, build in (*self._references(cell, plan), (TONIGHT, cell)):
                cells.append(replace(build, axes={**cell.axes, NIGHT: night}))
        has_anchor = any(cell.axes[NIGHT] == ANCHOR for cell in cells)
        nights = (ACCEPTED, ANCHOR, TONIGHT) if has_anchor else (ACCEPTED, TONIGHT)
        plan = replace(plan, axes={**plan.axes, NIGHT: nights})
        return run_setup.new_run(plan, cells, options, asked.selection.file, "nightly")

    def _has_ended(self, run: Run) -> bool:
        """With nothing to mend, and no more rounds asked for. Its verdict is not tonight's."""
        before = self._results.folder(run.header.id)
        is_told = (before.path / "report.html").exists() and run.stops
        is_whole = is_told and run.stops[-1].why not in ("interrupted", "budget")
        is_same = run.header.options == before.read_header().options
        return bool(is_whole and is_same and not is_incomplete(summarize(run)))

    def _measure(self) -> Report:
        asked = self._asked
        start = run_setup.start(
            "nightly", asked.selection, asked.overrides, asked.resume, self._machine, self._progress
        )
        plan, selection = start.plan, start.selection
        whole = make_plan(replace(selection, only=()), self._machine) if selection.only else plan
        self._state = references.after_an_edit(self._state, whole.cells)
        if start.resumed and self._has_ended(start.resumed):
            raise NothingToResume(
                f"the latest nightly, {start.resumed.header.id}, ran to its end, so there is "
                "nothing to resume; leave out --resume"
            )
        run = start.resumed or self._new_run(plan, start.options)
        folder = self._results.folder(run.header.id)
        return report_on(rounds.measure(run, plan, folder, self._machine, self._progress), folder)

    def _bisected(self, opened: Sequence[Alert]) -> Iterator[str]:
        asked, by_move = self._asked, dict[tuple[str, str, str], list[Alert]]()
        for alert in opened:
            for axis, (was, now) in alert.moved.items():
                by_move.setdefault((axis, str(was), str(now)), []).append(alert)
        deadline = time.monotonic() + (asked.bisect_seconds or 0)
        for (axis, *_), alerts in by_move.items():
            if (left := deadline - time.monotonic()) <= 0:
                return
            cell, state = str(alerts[0].cell), self._state
            reference = state.references(cell).get(alerts[0].against, state.accepted[cell])
            good, bad = exact_values(reference), exact_values(state.latest[cell])
            names = {str(a.benchmark) for a in alerts if a.cell == cell and a.benchmark != STARTUP}
            selection = replace(asked.selection, only=(), benchmark=sorted(map(glob.escape, names)))
            if any(end.get(axis, "").startswith(SNAPSHOT) for end in (good, bad)):
                yield "The project's code was not bisected, since not all of it was committed."
                continue
            held = {a: v for a, v in good.items() if a != axis and not v.startswith(SNAPSHOT)}
            at = [f"{other}={value}" for other, value in held.items()]
            search = SearchOptions(selection, replace(asked.overrides, budget=left))
            try:
                question = BisectQuestion(axis, good.get(axis), bad.get(axis), tuple(at))
                run = run_bisect(question, search, self._progress)
            except MatrixError as error:
                yield f"{axis} was not bisected: {error}"
            else:
                first, *rest = publish(run, self._results.folder(run.header.id)).verdict
                yield from (f"Bisected: {first}", *rest)

    def _tell(self, review: Review, run: str | None) -> list[str]:
        """Stored before it is sent, so that neither a kill nor a dead webhook loses a message."""
        self._state, url, lines = review.state, self._asked.webhook, []
        outbox = list(review.state.outbox)
        if review.opened or review.closed:
            bisected = list(self._bisected(review.opened))
            text = message_text(review, bisected, self._asked.selection.file.name, run)
            if url:
                outbox.append(Message(run, text, tuple(review.opened), tuple(review.closed)))
            closings = review.closings().items()
            lines = [*bisected, *(lead + a.text for lead, alerts in closings for a in alerts)]
        _save(replace(self._state, outbox=tuple(outbox)), self._file, self._machine)
        for message in list(outbox) if url else ():
            try:
                webhook.deliver(str(url), message, self._asked.webhook_format)
            except MatrixError as error:
                self._progress.say(f"Warning: {error}; the next nightly sends the message again")
                if isinstance(error, webhook.Refused):  # it must not hold up the later ones
                    continue
                break
            outbox.remove(message)
            self._file.write(replace(self._state, outbox=tuple(outbox)))
        return lines

    def run(self) -> Report:
        try:
            report = self._measure()
        except NothingToResume:
            raise
        except (MatrixError, OSError) as error:
            failed = Alert("failure", f"The nightly did not run: {error}")
            self._tell(merged(self._state, [failed], [], 0), None)
            raise
        run, options = report.run, report.run.header.options
        review, unconfirmed = judged(self._state, run, report.analysis, report.cells)
        lines = self._tell(review, run.header.id)
        report = with_open_alerts(report, unconfirmed, {typed_cell(c).id for c in run.header.cells})
        if report.analysis.verdict == "regression":
            lines.append("If the slowdown is expected, run: matrix accept")
        report = replace(report, verdict=[*report.verdict, *lines])
        write_beside(report, self._results.folder(run.header.id))
        write_index(self._results, options.threshold)
        return report


def _state_file(selection: Selection) -> NightlyStateFile:
    return NightlyStateFile(selection.results_folder, selection.file, marks_of(selection.file))


def run_nightly(asked: NightlyOptions, progress: Progress) -> Report:
    if asked.webhook:
        webhook.check_url(asked.webhook)
    asked = replace(asked, selection=replace(asked.selection, follows_scripts=True))
    file = _state_file(asked.selection)
    with file.held():
        return _Night(asked, file, progress).run()


def accept(selection: Selection) -> list[str]:
    """Returns the cells whose accepted environment changed."""
    file = _state_file(selection)
    if not file.path.exists():
        raise UsageError(f"no nightly of {selection.file} has run; `matrix nightly` comes first")
    with file.held():
        state = file.read()
        latest = list(state.latest.values())
        # Cells of an earlier shape of the matrix have other axes.
        latest = [cell for cell in latest if cell.axes.keys() == latest[-1].axes.keys()]
        chosen = {cell.id: cell for cell in (narrow(latest, selection.only) if latest else ())}
        settled = chosen if selection.only else state.accepted
        alerts = [a for a in state.alerts if a.kind != "regression" or a.cell not in settled]
        accepted = references.accepting(replace(state, alerts=tuple(alerts)), chosen)
        _save(accepted, file, Machine())
    changed = (
        c for c in chosen.values() if any(old != c for old in state.references(c.id).values())
    )
    return [describe(exact_values(cell)) for cell in changed]

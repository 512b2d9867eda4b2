"""`nightly` and `accept`: tonight's cells beside the accepted ones, and a message for a change."""

import glob
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..analysis import nights
from ..build.builder import BuildOptions
from ..model.axes import describe
from ..model.cell import Cell
from ..model.errors import MatrixError, UsageError
from ..model.nightly import ACCEPTED, NIGHT, TONIGHT, Alert, Message, Standing
from ..model.progress import Progress
from ..model.run import STARTUP, Run
from ..model.text import digest
from ..report.model import Report
from ..report.nights import alerts_of, message_text
from ..spec.expand import cell_for, narrow
from ..spec.points import exact_values
from ..store.runs import Results
from ..store.standing import StandingFile
from . import measuring, rounds, webhook
from .bisecting import run_bisect
from .building import announce, build_cells
from .history import write_index
from .lab import Inquiry
from .planning import Machine, Plan, Selection, make_plan
from .publishing import publish


@dataclass(frozen=True)
class Orders:
    selection: Selection
    wishes: measuring.Wishes
    building: BuildOptions
    resume: bool = False
    webhook: str | None = None
    bisect_seconds: float | None = None


def _save(standing: Standing, file: StandingFile, machine: Machine) -> None:
    file.write(standing)
    names = [cell.environment.name for cell in standing.accepted.values() if cell.environment]
    path = str(file.path.resolve())
    machine.cache.remember("kept", digest(path), {"by": path, "environments": names})


class _Night:
    def __init__(self, orders: Orders, file: StandingFile, progress: Progress) -> None:
        self._orders, self._file, self._progress = orders, file, progress
        self._machine, self._standing = Machine(), file.read()
        self._results = Results(orders.selection.results_folder)

    def _reference(self, cell: Cell, plan: Plan) -> Cell | None:
        """The cell's accepted self, where that is not just the same."""
        old = self._standing.accepted.get(cell.id)
        if (
            not (old and old.environment and cell.environment)
            or old.environment == cell.environment
        ):
            return None
        if old.environment.name == cell.environment.name:  # an interpreter that changed in place
            return None
        if self._machine.runtimes[old.environment.runtime].has(old.environment):
            return old
        exact = cell_for(exact_values(old), list(cell.axes), plan.runtime)
        (again,) = build_cells(
            replace(plan, cells=[exact]), self._machine, BuildOptions(), self._progress
        )
        if again.environment:
            return replace(again, axes=cell.axes) if again.environment != cell.environment else None
        reason = f"the accepted environment is gone; `matrix accept` starts anew. {again.reason}"
        return replace(again, axes=cell.axes, status="failed", reason=reason)

    def _new_run(self, plan: Plan) -> Run:
        orders, cells = self._orders, []
        options = measuring.options_for(plan, orders.selection, orders.wishes)
        measuring.check_devices(plan, options, self._machine)
        announce(plan, self._progress)
        for cell in build_cells(plan, self._machine, orders.building, self._progress):
            for night, each in ((ACCEPTED, self._reference(cell, plan)), (TONIGHT, cell)):
                cells += [replace(each, axes={**cell.axes, NIGHT: night})] if each else []
        plan = replace(plan, axes={**plan.axes, NIGHT: (ACCEPTED, TONIGHT)})
        return measuring.new_run(plan, cells, options, orders.selection.file, "nightly")

    def _measure(self) -> Report:
        selection = self._orders.selection
        earlier = measuring.latest_of(selection, "nightly") if self._orders.resume else None
        selection = measuring.selection_of(earlier, selection) if earlier else selection
        plan = make_plan(selection, self._machine)
        if earlier:
            measuring.check_benchmarks_unchanged(earlier.header, plan)
        run = earlier or self._new_run(plan)
        folder = self._results.folder(run.header.id)
        return publish(rounds.measure(run, plan, folder, self._machine, self._progress), folder)

    def _bisected(self, opened: Sequence[Alert]) -> Iterator[str]:
        orders, by_move = self._orders, dict[tuple[str, str, str], list[Alert]]()
        for alert in opened:
            for axis, (was, now) in alert.moved.items():
                by_move.setdefault((axis, str(was), str(now)), []).append(alert)
        deadline = time.monotonic() + (orders.bisect_seconds or 0)
        for (axis, *_), alerts in by_move.items():
            if (left := deadline - time.monotonic()) <= 0:
                return
            cell, standing = str(alerts[0].cell), self._standing
            good, bad = (
                exact_values(cells[cell]) for cells in (standing.accepted, standing.latest)
            )
            names = {str(a.benchmark) for a in alerts if a.cell == cell and a.benchmark != STARTUP}
            selection = replace(
                orders.selection, only=(), benchmark=sorted(map(glob.escape, names))
            )
            at = [f"{other}={value}" for other, value in good.items() if other != axis]
            inquiry = Inquiry(selection, replace(orders.wishes, budget=left))
            try:
                run = run_bisect(
                    axis, (good.get(axis), bad.get(axis)), at, False, inquiry, self._progress
                )
            except MatrixError as error:
                yield f"{axis} was not bisected: {error}"
            else:
                first, *rest = publish(run, self._results.folder(run.header.id)).verdict
                yield from (f"Bisected: {first}", *rest)

    def _tell(self, review: nights.Review, run: str | None) -> list[str]:
        """Stored before it is sent, so that neither a kill nor a dead webhook loses a message."""
        self._standing, url, lines = review.standing, self._orders.webhook, []
        outbox = list(review.standing.outbox)
        if review.opened or review.closed:
            bisected = list(self._bisected(review.opened))
            text = message_text(review, bisected, self._orders.selection.file.name, run)
            outbox += [Message(run, text, tuple(review.opened), tuple(review.closed))] * bool(url)
            lines = [*bisected, *(f"Fixed: {alert.text}" for alert in review.closed)]
        _save(replace(self._standing, outbox=tuple(outbox)), self._file, self._machine)
        while url and outbox:
            try:
                webhook.deliver(url, outbox.pop(0))
            except MatrixError as error:
                self._progress.say(f"Warning: {error}; the next nightly sends the message again")
                break
            self._file.write(replace(self._standing, outbox=tuple(outbox)))
        return lines

    def run(self) -> Report:
        try:
            report = self._measure()
        except (MatrixError, OSError) as error:
            failed = Alert("failure", f"The nightly did not run: {error}")
            self._tell(nights.merged(self._standing, [failed], [], 0), None)
            raise
        wrong = alerts_of(report.run, report.analysis, report.cells)
        review = nights.review(self._standing, report.run, report.analysis, wrong)
        lines = self._tell(review, report.run.header.id)
        if report.analysis.verdict == "regression":
            lines.append("If this is the new normal: matrix accept")
        write_index(self._results, report.run.header.options.threshold)
        return replace(report, verdict=[*report.verdict, *lines])


def run_nightly(orders: Orders, progress: Progress) -> Report:
    if orders.webhook:
        webhook.check_url(orders.webhook)
    file = StandingFile(orders.selection.results_folder, orders.selection.file)
    with file.held():
        return _Night(orders, file, progress).run()


def accept(selection: Selection) -> list[str]:
    """Returns the cells whose accepted environment changed."""
    file = StandingFile(selection.results_folder, selection.file)
    if not file.path.exists():
        raise UsageError(f"no nightly of {selection.file} has run; `matrix nightly` comes first")
    with file.held():
        standing = file.read()
        latest = list(standing.latest.values())
        # Cells of an earlier shape of the matrix have other axes.
        latest = [cell for cell in latest if cell.axes.keys() == latest[-1].axes.keys()]
        chosen = {c.id: c for c in (narrow(latest, selection.only) if latest else ())}
        alerts = [a for a in standing.alerts if a.kind != "regression" or a.cell not in chosen]
        accepted = {**standing.accepted, **chosen}
        _save(replace(standing, accepted=accepted, alerts=tuple(alerts)), file, Machine())
    changed = (cell for cell in chosen.values() if standing.accepted.get(cell.id) != cell)
    return [describe(exact_values(cell)) for cell in changed]

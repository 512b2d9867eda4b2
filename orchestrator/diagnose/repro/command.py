"""`repro`: finds what is stored of a change, and writes its folder."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...model.answer import Explanation
from ...model.benchmark import PytestTask, Task
from ...model.errors import UsageError
from ...model.progress import Progress
from ...model.question import ExplainQuestion
from ...plan.planning import Selection
from ...store.runs import Results
from ..explain import explain
from ..starting import SearchOptions, run_search
from ..subject import Subject, find_finding
from ..testbed import Testbed
from .folder import Repro, Since, write_repro


def _stored_explanation(subject: Subject, selection: Selection) -> tuple[Explanation, Path] | None:
    """With the folder of its run."""
    results = Results(selection.results_folder)
    folders = results.of_matrix(selection.file, "explain")
    asked = (
        f for f in folders if getattr(f.read_header().question, "run", "") == subject.run.header.id
    )
    for run in (subject.run, *(folder.read() for folder in asked)):
        found = run.answer and run.answer.findings and run.answer.explanation
        if found and found.benchmark == subject.benchmark and found.opened is not None:
            return found, results.folder(run.header.id).path
    return None


def _stored_first_bad(subject: Subject, selection: Selection) -> Since:
    """From a bisect of the same benchmark over one of the axes that are blamed."""
    folders = Results(selection.results_folder).of_matrix(selection.file, "bisect")
    for run in (subject.run, *(folder.read() for folder in folders)):
        if not (found := run.answer and run.answer.bisection) or found.axis not in subject.blamed:
            continue
        ends = {cell.axes[found.axis] for cell in subject.cells}
        for step in sorted(found.steps, key=lambda step: -step.share):
            is_between_them = ends in ({found.good, found.bad}, {step.last_good, step.first_bad})
            if is_between_them and step.quantity == subject.gap.quantity:
                return found.axis, step
    return None


def _check_it_is_unchanged(subject: Subject, now: Sequence[Task]) -> None:
    then = next(task for task in subject.run.header.tasks if subject.benchmark in task.reports)
    if not any(
        t.digest == then.digest and (t.name == then.name or isinstance(t, PytestTask)) for t in now
    ):
        raise UsageError(
            f"{then.name} changed since run {subject.run.header.id}; run `matrix bench` again"
        )


def run_repro(
    asked: ExplainQuestion,
    selection: Selection,
    target: Path | None,
    with_my_files: bool,
    progress: Progress,
) -> Repro:
    """What it measures is not stored, so the latest run stays the latest."""
    stored, made = find_finding(selection, asked.run, asked.benchmark), list[Repro]()
    if stored.finding is None:
        raise UsageError(
            f"run {stored.run.header.id} has no such finding; `matrix report` lists them"
        )
    folder = target or Path("repro-" + re.sub(r"[^\w.-]+", "-", stored.benchmark).strip("-"))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} exists and was left as it is; name another folder with --output"
        )

    def work(testbed: Testbed) -> None:
        _check_it_is_unchanged(subject := stored.on(testbed), testbed.run.header.tasks)
        found, traced = _stored_explanation(subject, selection) or (None, testbed.folder.path)
        testbed.conclude(verdict="regression", explanation=found)
        if not found:
            explain(testbed, subject)
        since = _stored_first_bad(subject, selection)
        made.append(write_repro(testbed, subject, since, folder, with_my_files, traced))

    with tempfile.TemporaryDirectory() as scratch:
        search = stored.options(SearchOptions(selection, store=Path(scratch)))
        run_search("explain", asked, search, progress, work)
    return made[0]

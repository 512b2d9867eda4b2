"""Starts or resumes the run of a search, and gives the search its testbed."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ..hosts.machine import Machine
from ..measure import run_setup
from ..measure.rounds import with_left_jobs
from ..model.errors import MatrixError, UsageError
from ..model.progress import Progress
from ..model.question import Question
from ..model.run import Run
from ..plan.planning import Selection
from ..runtimes.host import seconds_since_the_start
from ..store.runs import Results
from .cells import DiskLimit, SearchCells
from .search.symptom import OutOfTime
from .testbed import Testbed


@dataclass(frozen=True)
class SearchOptions:
    """The options that all searches take."""

    selection: Selection
    overrides: run_setup.Overrides = field(default_factory=run_setup.Overrides)
    disk: float | None = None
    resume: bool = False
    store: Path | None = None  # for its run, where that is not to go among the results


def _check_same_question(asked: Question, stored: Question | None) -> None:
    for name, value in asdict(asked).items():
        if value and value != getattr(stored, name):
            raise UsageError(f"--resume keeps the search's own {name}; leave one of the two out")


def run_search(
    kind: str,
    question: Question,
    search: SearchOptions,
    progress: Progress,
    work: Callable[[Testbed], object],
) -> Run:
    """`work` fills the testbed's answer. A resumed search has its question in its run's header."""
    machine, selection = Machine(), search.selection
    start = run_setup.start(kind, selection, search.overrides, search.resume, machine, progress)
    if run := start.resumed:
        _check_same_question(question, run.header.question)
    else:
        run = run_setup.new_run(start.plan, [], start.options, selection.file, kind)
        run = replace(run, header=replace(run.header, question=question))
    folder = Results(search.store or selection.results_folder).folder(run.header.id)
    disk = DiskLimit(machine, run.header.id, search.disk, progress)
    cells = SearchCells(run, start.plan, machine, disk, progress)
    with folder.writing():
        testbed = Testbed(with_left_jobs(run, folder, progress), folder, cells, machine, progress)
        testbed.say(start.plan.choices)
        try:
            with contextlib.suppress(OutOfTime):
                work(testbed)
        except MatrixError:
            if not (start.resumed or testbed.run.processes):
                folder.discard()
            raise
        disk.keep_to_it()
        if testbed.answer.why:
            testbed.conclude_why(
                timeline={**testbed.why.timeline, "end": round(seconds_since_the_start(), 1)}
            )
        is_complete = testbed.answer.complete and not testbed.was_cut_short
        testbed.conclude(complete=is_complete, has_ended=True)
        return folder.read()

"""`why`: from two sides to the cause, its first bad value, the place, cures and a repro."""

from dataclasses import replace

from ...measure.run_setup import latest_of
from ...model.answer import Why
from ...model.errors import UsageError
from ...model.progress import Progress
from ...model.question import WhyQuestion
from ...model.run import Run
from ...report import why as wording
from ..differences.finding import differences_between
from ..ends import compare
from ..explain import explain
from ..repro.folder import write_repro_in_the_run
from ..subject import Subject
from ..testbed import SearchOptions, Testbed, run_search
from .causes import find_causes
from .draft import Draft
from .since import find_first_bad_values
from .survey import survey


def _why(testbed: Testbed, draft: Draft) -> None:
    question = draft.question
    testbed.conclude(why=Why(str(question.good), str(question.bad), testbed.options.check[0]))
    found = differences_between(*survey(testbed, draft), testbed.on_gpu)
    draft.export(testbed, found)
    testbed.conclude_why(symptom=testbed.options.check[0], compared=found.texts)
    if not found.by_axis:
        testbed.conclude_why(untested=found.untested)
        return testbed.conclude(verdict="unclear" if found.texts else "none", complete=True)
    testbed.cells.set_ends(found.sides, found.implied_in)
    kinds = compare(testbed, found.sides)
    if testbed.answer.verdict != "regression":
        return None
    gap = kinds[0].gaps[0]
    testbed.conclude_why(benchmark=gap.benchmark, detail=gap.detail)
    testbed.progress.say(wording.headline(testbed.run, testbed.why, gap))

    found, account = find_causes(testbed, found, kinds[0], question.compile)
    since = find_first_bad_values(testbed, found, account, kinds[0], question.compile)

    cells, ends = list(map(testbed.listed, found.sides)), list(map(dict, found.sides))
    benchmark = gap.benchmark if gap.benchmark in testbed.benchmarks else testbed.benchmarks[0]
    blamed = [cause.axis for cause in testbed.why.causes]
    subject = Subject(testbed.run, cells, ends, benchmark, gap, blamed)
    explain(testbed, subject, wording.where_lines, account.cleared)
    return write_repro_in_the_run(testbed, subject, since, question.with_my_files)


def _asked_again(asked: WhyQuestion, search: SearchOptions) -> WhyQuestion:
    stored = latest_of(search.selection, "why").header.question
    assert isinstance(stored, WhyQuestion)
    question = replace(stored, **{name: value for name, value in vars(asked).items() if value})
    if "***" in f"{question.good} {question.bad} {question.command}":
        raise UsageError("that run was given a secret, which was not stored; type it all again")
    return question


def run_why(question: WhyQuestion, search: SearchOptions, progress: Progress) -> Run:
    question = _asked_again(question, search) if search.resume else question
    if not (question.good and question.bad):
        raise UsageError("name two sides, as in `matrix why envs/old envs/new -- python train.py`")
    if not question.command and (question.metric or question.output or question.steps):
        raise UsageError("--metric, --output and --steps describe a command; put one after --")
    draft = Draft(question, search.selection)
    if search.resume:
        draft.time_as_in(latest_of(search.selection, "why"))
    overrides = replace(search.overrides, check=None if search.resume else (draft.symptom,))
    search = replace(search, selection=draft.selection(), overrides=overrides)
    return run_search("why", draft.question, search, progress, lambda bed: _why(bed, draft))

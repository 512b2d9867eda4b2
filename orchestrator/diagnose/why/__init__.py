"""`why`: from two sides to the cause, its first bad value, the place, cures and a repro."""

from dataclasses import replace

from ...analysis.cells import summarize
from ...measure.run_setup import latest_of
from ...model.answer import Explanation, Gap, Why
from ...model.errors import UsageError
from ...model.progress import Progress
from ...model.question import WhyQuestion
from ...model.run import Run
from ...report.why import cure_lines, where_lines
from ..differences.difference import Differences
from ..differences.finding import differences_between
from ..explain import find_cures, locate
from ..repro.folder import write_repro_in_the_run
from ..starting import SearchOptions, run_search
from ..subject import Subject
from ..testbed import Testbed
from ..tracers import tracer_for
from .causes import find_causes, slowdown_between
from .draft import Draft
from .first_answer import give_a_first_answer
from .first_look import FirstLook, first_look
from .since import find_first_bad_values
from .ways_back import check_the_pins, established


def subject_of(testbed: Testbed, found: Differences, look: FirstLook, gap: Gap) -> Subject:
    cells, ends = list(map(testbed.listed, found.sides)), list(map(dict, found.sides))
    benchmark = gap.benchmark if gap.benchmark in testbed.benchmarks else testbed.benchmarks[0]
    blamed = [cause.axis for cause in testbed.why.causes]
    seen = {name: own for name, own in vars(look).items() if name not in ("sides", "gap")}
    return Subject(testbed.run, cells, ends, benchmark, gap, blamed, **seen)


def _in_short(found: Explanation) -> object:
    return [(call.name, call.status) for call in found.calls], found.diverges


def _why(testbed: Testbed, draft: Draft) -> None:
    question = draft.question
    testbed.conclude(why=Why(str(question.good), str(question.bad), testbed.options.check[0]))
    look = first_look(testbed, draft)
    found = differences_between(look.sides[0], look.sides[1], testbed.on_gpu)
    draft.export(testbed, found)
    testbed.conclude_why(symptom=testbed.options.check[0], compared=found.texts)
    if not found.by_axis:
        testbed.conclude_why(untested=found.untested)
        return testbed.conclude(verdict="unclear" if found.texts else "none", complete=True)
    testbed.cells.set_ends(found.sides, found.implied_in)

    ends = None if look.gap else slowdown_between(testbed, found)
    if not (gap := ends.gaps[0] if ends else look.gap):
        return None
    likeliest = give_a_first_answer(testbed, found, look, subject_of(testbed, found, look, gap))
    if not (proved := find_causes(testbed, found, likeliest, gap, ends, question.compile)):
        return None

    check_the_pins(testbed, look.sides)
    subject = subject_of(testbed, found, look, proved.ends.gaps[0])
    seen, place = testbed.answer.explanation, locate(tracer := tracer_for(testbed, subject))
    if not seen or _in_short(seen) != _in_short(place):
        testbed.tell("where", where_lines(place))
    find_cures(tracer, place, established(testbed, proved))
    testbed.tell(
        None,
        cure_lines(
            replace(testbed.why, causes=()), testbed.answer.explanation, summarize(testbed.run)
        ),
    )
    since = find_first_bad_values(testbed, proved, tracer, question.compile)
    check_the_pins(testbed, look.sides)  # now for the last good release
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
    is_a_server = "{port}" in (question.command or "")
    if is_a_server != bool(question.requests) or (
        (question.ready or question.concurrency) and not is_a_server
    ):
        raise UsageError("a server needs both --requests FILE, and {port} in its command")
    if is_a_server and (question.metric or question.output or question.steps):
        raise UsageError(
            "a server is timed by its requests; leave out --metric, --output and --steps"
        )
    draft = Draft(question, search.selection)
    if search.resume:
        draft.time_as_in(latest_of(search.selection, "why"))
    overrides = replace(search.overrides, check=None if search.resume else (draft.symptom,))
    search = replace(search, selection=draft.selection(), overrides=overrides)
    return run_search("why", draft.question, search, progress, lambda bed: _why(bed, draft))

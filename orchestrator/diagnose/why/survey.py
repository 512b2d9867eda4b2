"""Builds both sides and runs each once, to see what it loads and whether it works."""

from dataclasses import replace

from ...build.cells import announce
from ...build.wheels import capacity_of
from ...model.benchmark import BuiltinTask
from ...model.errors import MatrixError, UsageError
from ...model.metrics import FAILURE
from ...model.text import duration
from ...plan.planning import make_plan
from ...report.listing import cost_line
from ...spec.cost import estimate
from ...worker.protocol import Failure, ListPackages, Surveyed
from ..differences.difference import Side
from ..testbed import Testbed
from .draft import Draft

_NAMES = ("good", "bad")


def _state_the_cost(testbed: Testbed, draft: Draft) -> None:
    cells = [testbed.cell(side.axes) for side in draft.sides]
    for name, cell in zip(_NAMES, cells, strict=True):
        if cell.status == "skipped":
            raise UsageError(f"the {name} side can't run here: {cell.reason}")
    requests = [cell.request for cell in cells if cell.request]
    cost = estimate(requests, capacity_of(testbed.cells.plan.project, testbed.machine.cache))
    if not draft.question.compile and any(request.compiles_torch for request in requests):
        raise UsageError(
            f"no wheel has that torch, and compiling it takes roughly {duration(cost.seconds)}; "
            "pass --compile to go ahead"
        )
    if cost.seconds:
        testbed.progress.say(cost_line(cost))


def _run_once(testbed: Testbed, side: Side, name: str) -> tuple[Side, list[Failure]]:
    if not (cell := testbed.enter(side.axes)).environment:
        if not cell.raised:
            raise MatrixError(f"the {name} side could not be built: {cell.reason}")
        return side, [Failure("crash", str(cell.reason))]
    testbed.progress.say(f"running the {name} side once, to see what it loads")
    tasks = [task for task in testbed.run.header.tasks if not isinstance(task, BuiltinTask)]
    seen = testbed.observe(side.axes, tasks, Surveyed())
    profiles, has_torch = seen.profiles.values(), bool(seen.fingerprint.get("torch"))
    side = replace(
        side,
        fingerprint=seen.fingerprint,
        packages=testbed.ask(side.axes, ListPackages()) or {},
        imported={name for each in profiles for name in each.imported}
        | ({"torch"} if has_torch else set()),
        required={name for each in profiles for name in each.required},
        # A script may set its own, and then there is no default to differ.
        settings=next(
            (p.settings for p in profiles if p.settings), seen.fingerprint.get("settings", {})
        ),
    )
    ended = (seen.failure, *seen.results.values())
    return side, [each for each in ended if isinstance(each, Failure) and each.kind != "skip"]


def _symptom(draft: Draft, good: Failure | None, bad: Failure | None) -> str:
    asked, only_bad_crashed = draft.question.symptom, bad and bad.kind == "crash" and not good
    if only_bad_crashed and asked in (None, FAILURE):
        return FAILURE
    if failure := good or (bad if asked != FAILURE else None):
        sides = "neither side" if good and bad else "only one side"
        fix = "; follow that with --symptom failure" if only_bad_crashed else ""
        fix = "; raise --timeout, or give --steps" if failure.kind == "timeout" else fix
        where = "good" if good else "bad"
        raise MatrixError(f"{sides} could be measured. On the {where} side: {failure.text}{fix}")
    return draft.symptom


def survey(testbed: Testbed, draft: Draft) -> tuple[Side, Side]:
    """From then on, the testbed follows the symptom that showed, by steps if there are any."""
    good, bad = draft.sides
    if good.axes == bad.axes:
        return good, bad
    testbed.cells.set_ends([good.axes, bad.axes])
    announce(replace(testbed.cells.plan, choices=[]), testbed.progress)
    _state_the_cost(testbed, draft)
    (good, old), (bad, new) = (
        _run_once(testbed, *each) for each in zip(draft.sides, _NAMES, strict=True)
    )
    symptom = _symptom(
        draft, *(next((f for f in own if f.kind != "no steps"), None) for own in (old, new))
    )
    # A crash may come after the last step.
    if symptom == FAILURE or any(each.kind == "no steps" for each in (*old, *new)):
        draft.time_it_whole()
    testbed.follow([symptom], make_plan(draft.selection(), testbed.machine))
    return good, bad

"""Builds both sides and runs each once: what it loads, whether it works, and how fast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from ...build.cells import announce
from ...build.wheels import capacity_of
from ...model.answer import Gap
from ...model.benchmark import BuiltinTask
from ...model.errors import MatrixError, UsageError
from ...model.metrics import FAILURE
from ...model.text import duration
from ...plan.planning import make_plan
from ...report.listing import cost_line
from ...spec.cost import estimate
from ...worker.protocol import Failure, ListPackages, Timed
from ...worker.results import Outcome
from ...worker.secrets import shown
from ..differences.difference import Side
from ..differences.groups import ByName, as_they_apply
from ..subject import Inspected, TimedParts, failures_in, timed_parts
from ..testbed import Testbed
from .draft import Draft

_NAMES = ("good", "bad")
# A smaller gap between two single processes is often chance.
_PLAIN, _PLAIN_AS_A_WHOLE = 0.08, 0.2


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


@dataclass(frozen=True)
class FirstLook:
    sides: Sequence[Side]
    gap: Gap | None = None  # where one process a side shows a plain slowdown
    inspected: Inspected | None = None
    surveyed: Inspected | None = None
    timed_parts: TimedParts | None = None
    has_no_slow_steps: bool = False


def _looked_at(testbed: Testbed, draft: Draft) -> list[Outcome]:
    ends, every = [side.axes for side in draft.sides], testbed.run.header.tasks
    tasks = [task for task in every if len(every) == 1 or not isinstance(task, BuiltinTask)]
    cells = testbed.enter(ends)
    for name, cell in zip(_NAMES, cells, strict=True):
        if not (cell.environment or cell.raised):
            raise MatrixError(f"the {name} side could not be built: {cell.reason}")
    built = [end for end, cell in zip(ends, cells, strict=True) if cell.environment]
    if built and tasks:
        seen = iter(testbed.look(built, tasks))
    else:
        seen = iter(testbed.observe_each(built, (), Timed()) if built else ())
    return [
        next(seen) if cell.environment else Outcome({}, failure=Failure("crash", str(cell.reason)))
        for cell in cells
    ]


def _variables_of_the_image(testbed: Testbed, side: Side) -> dict[str, str]:
    if not (side.image and (own := testbed.listed(side.axes).environment)):
        return {}
    variables = testbed.machine.runtimes[own.runtime].base(own.name).variables
    return {name: shown(name, value) for name, value in variables.items()}


def _conda_packages_loaded(seen: Outcome) -> set[str]:
    """Each record lists its package's files. Only a process with torch says what it loaded."""
    if "shared_libraries" not in seen.fingerprint:
        return set(seen.fingerprint.get("conda", {}))
    paths = [Path(real) for real, _ in seen.fingerprint.get("shared_libraries", {}).values()]
    found = set()
    for prefix in {p.parents[1] for p in paths if (p.parents[1] / "conda-meta").is_dir()}:
        own = [f'"lib/{path.name}"' for path in paths if path.parents[1] == prefix]
        for record in prefix.glob("conda-meta/*.json"):
            name = record.stem.rsplit("-", 2)[0]
            if name in seen.fingerprint.get("conda", {}):
                text = record.read_text(encoding="utf-8")
                found |= {name} if any(file in text for file in own) else set()
    return found


def _as_seen(testbed: Testbed, side: Side, seen: Outcome, packages: ByName) -> Side:
    profiles, has_torch = seen.profiles.values(), bool(seen.fingerprint.get("torch"))
    return replace(
        side,
        fingerprint=seen.fingerprint,
        conda_loaded=_conda_packages_loaded(seen),
        image_variables=_variables_of_the_image(testbed, side),
        packages=as_they_apply(packages, seen.fingerprint.get("python", "")),
        imported={name for each in profiles for name in each.imported}
        | ({"torch"} if has_torch else set()),
        required={name for each in profiles for name in each.required},
        # A script may set its own, and then there is no default to differ.
        settings=next(
            (p.settings for p in profiles if p.settings), seen.fingerprint.get("settings", {})
        ),
        variables_read={name for each in profiles for name in each.variables_read},
    )


def _gap_in(testbed: Testbed, both: Sequence[Outcome]) -> Gap | None:
    name, costs, steps = testbed.benchmarks[0], [], set()
    for figures in (seen.results.get(name) for seen in both):
        if not isinstance(figures, dict) or figures.get("doubt") or figures.get("profiled"):
            return None
        costs.append(figures.get("mean") or median(figures["samples"]))
        steps.add(figures.get("step"))
    if testbed.benchmarks[1:] or testbed.options.check != ("time",) or len(steps) > 1:
        return None
    testbed.conclude_why(step=steps.pop())
    if costs[1] < costs[0] * (1 + max(_PLAIN, 2 * testbed.options.threshold)):
        return None
    return Gap(name, "time", costs[1] / costs[0], None, (costs[0], costs[1]), "unclear", False)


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


def _is_profiled(testbed: Testbed, both: Sequence[Outcome]) -> bool:
    task = testbed.run.header.tasks[0].name
    return all(task in seen.profiles and seen.profiles[task].is_complete for seen in both)


def _follow(testbed: Testbed, draft: Draft, symptom: str) -> None:
    testbed.follow([symptom], make_plan(draft.selection(), testbed.machine))


def _or_as_a_whole(testbed: Testbed, draft: Draft, by_steps: list[Outcome]) -> list[Outcome]:
    """A script that ended so soon may have lost its time outside its steps, as in a prefill."""
    was, asked = testbed.run, draft.question
    has_ended = not _is_profiled(testbed, by_steps) and getattr(was.header.tasks[0], "steps", None)
    if not (has_ended and asked.command) or asked.steps or _gap_in(testbed, by_steps):
        return by_steps
    draft.time_it_whole()
    _follow(testbed, draft, "time")
    gap = _gap_in(testbed, whole := _looked_at(testbed, draft))
    if gap and gap.ratio and gap.ratio > 1 + _PLAIN_AS_A_WHOLE:
        return whole
    draft.time_as_in(was)
    _follow(testbed, draft, "time")
    return by_steps


def first_look(testbed: Testbed, draft: Draft) -> FirstLook:
    """From then on, the testbed follows the symptom that showed, by steps if there are any."""
    for note in dict.fromkeys(note for side in draft.sides for note in side.notes):
        testbed.progress.say(note)  # now, since it may be why neither side runs
        testbed.note(note)
    if (ends := [side.axes for side in draft.sides])[0] == ends[1]:
        return FirstLook(draft.sides)
    testbed.cells.set_ends(ends)
    announce(replace(testbed.cells.plan, choices=[]), testbed.progress)
    _state_the_cost(testbed, draft)
    first = both = _looked_at(testbed, draft)
    failures = [[f for f in failures_in(seen) if f.kind != "skip"] for seen in both]
    symptom = _symptom(
        draft, *(next((f for f in own if f.kind != "no steps"), None) for own in failures)
    )
    has_no_steps = any(each.kind == "no steps" for own in failures for each in own)
    if symptom == FAILURE or has_no_steps:  # a crash may come after the last step
        draft.time_it_whole()
    _follow(testbed, draft, symptom)
    if symptom == "time":
        both = _looked_at(testbed, draft) if has_no_steps else _or_as_a_whole(testbed, draft, both)
    if not draft.question.compile:
        testbed.cells.forbid_compiling()
    built = [end for end in ends if testbed.listed(end).environment]
    listed = iter(testbed.ask_each(built, ListPackages(), at_once=True))
    packages = [next(listed) or {} if end in built else {} for end in ends]
    task = testbed.run.header.tasks[0].name
    return FirstLook(
        [_as_seen(testbed, *each) for each in zip(draft.sides, both, packages, strict=True)],
        _gap_in(testbed, both),
        Inspected.of(both, task) if _is_profiled(testbed, both) else None,
        Inspected.of(both, task) if all(task in seen.profiles for seen in both) else None,
        timed_parts(both) if draft.question.command else None,
        has_no_slow_steps=has_no_steps or both is not first,
    )

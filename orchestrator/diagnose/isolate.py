"""`isolate`: which of the differences between a good cell and a bad one account for the change."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from ..model.answer import Account, Gap, Isolation, Quantity
from ..model.axes import family
from ..model.axis_kinds import AXIS_KINDS
from ..model.errors import UsageError
from ..model.findings import Finding
from ..model.progress import Progress
from ..model.question import IsolateQuestion
from ..model.run import Run
from ..model.runtimes import uses_images
from ..model.text import listed
from ..report.wording import value_text
from ..spec import points
from ..worker.protocol import Timed
from .differences.builds import like_the_wheel, untested
from .differences.difference import REST, Differences
from .differences.finding import between_axes
from .ends import compare, finding_of
from .search.isolate import GOOD, Space, confirm, isolate
from .search.shares import Breakdown, Switched
from .search.symptom import Ends, ProbeSide
from .starting import SearchOptions, run_search
from .symptoms import symptom_of
from .testbed import Testbed


def _space(testbed: Testbed, found: Differences, prefers: Callable[[Switched], bool]) -> Space:
    axes = list(found.by_axis)
    good, bad = map(testbed.cell, found.sides)
    points: dict[str, Switched | None] = {good.id: GOOD, bad.id: frozenset(axes)}
    torches = [end.request.torch for end in (good, bad) if end.request]
    torches += found.by_axis["torch"].values["torch"] if "torch" in axes else ()

    @cache
    def realize(point: Switched) -> Switched | None:
        if not found.allows(point):
            return None
        if (cell := testbed.cell(found.cell(point))).id not in points:
            # Without its torch, a cell would get the latest, which neither end has.
            is_stray = cell.request and cell.request.torch not in torches
            # Such as a build flag, where nothing is compiled.
            idle = {a for a in point if cell.axes.get(a, "") is None and not good.axes.get(a)}
            points[cell.id] = None if is_stray or cell.status == "skipped" else point - idle
        return points[cell.id]

    return Space(axes, realize, prefers, {a: each.needs for a, each in found.by_axis.items()})


def _account(axes: Sequence[str], gap: Gap, found: Breakdown | None) -> Account:
    if found is None:
        return Account(**gap.as_change())

    def in_order(some: Switched) -> tuple[str, ...]:
        return tuple(axis for axis in axes if axis in some)

    largest_first = sorted(found.shares, key=lambda some: -found.shares[some])
    others = frozenset(axes).difference(found.needed, *found.shares)
    return Account(
        **gap.as_change(),
        shares={" + ".join(in_order(some)): found.shares[some] for some in largest_first},
        explained=found.explained,
        cleared=in_order(others) if found.cured else (),
        inseparable=tuple(in_order(e.axes) for e in found.effects if e.confounded),
        needed=in_order(found.needed),
        each_is_enough=found.each_is_enough,
        after_undoing=found.after_undoing,
        cured=found.cured,
    )


def _findings(testbed: Testbed, between: Differences, found: Breakdown) -> Iterator[Finding]:
    independent = sum(len(e.axes) for e in found.effects) == len(GOOD.union(*found.shares))
    are_parts = independent and len(found.effects) > 1 and not found.each_is_enough
    of_the_base = list(between.rest.values) if between.rest else []
    for effect in found.effects:
        cells = [between.cell(point) for point in (effect.before, effect.after)]
        share = sum(own for axes, own in found.shares.items() if axes <= effect.axes)
        axes = [*effect.axes, *(of_the_base if REST in effect.axes else ())]
        finding = finding_of(testbed, effect.gap, cells, axes, effect.confounded)
        yield replace(finding, share=share if are_parts else None)


def account_for(
    testbed: Testbed,
    found: Differences,
    ends: Ends,
    prefers: Callable[[Switched], bool] | None = None,
) -> tuple[list[Account], list[Finding]]:
    """The first cells to be tried are those that it `prefers`, or else those that need no build."""

    def tell(point: Switched, of: Quantity, side: ProbeSide, _: object, left: int) -> None:
        switched = [
            f"{a}={value_text(each.bad)}" for a, each in found.by_axis.items() if a in point
        ]
        remaining = f"; {left} axes left" if left > 1 else ""
        testbed.progress.say(
            f"with {listed(switched, most=5)}: {of.benchmark} is {side}{remaining}"
        )

    space = _space(testbed, found, prefers or (lambda p: testbed.cells.is_built(found.cell(p))))
    symptom = symptom_of(testbed, ends.gaps[0].quantity, found.cell, (GOOD, frozenset(space.axes)))
    breakdowns = isolate(space, symptom, ends, tell)
    accounts = [_account(space.axes, gap, breakdowns.get(gap.quantity)) for gap in ends.gaps]
    return accounts, [f for each in breakdowns.values() for f in _findings(testbed, found, each)]


def account_by(
    testbed: Testbed, found: Differences, axis: str, quantity: Quantity
) -> tuple[Ends, Account, list[Finding]] | None:
    """Where that axis is plainly the one cause. The same rounds tell how the ends compare."""
    space = _space(testbed, found, bool)
    symptom = symptom_of(testbed, quantity, found.cell, (GOOD, frozenset(space.axes)))
    if not (confirmed := confirm(space, symptom, axis, quantity)):
        return None
    ends, own = confirmed
    return ends, _account(space.axes, ends.gaps[0], own), list(_findings(testbed, found, own))


def isolation_of(testbed: Testbed, found: Differences, accounts: Sequence[Account]) -> Isolation:
    axes = [each.axis for each in found.named]
    good, bad = ({a: testbed.listed(side).axes.get(a) for a in axes} for side in found.sides)
    return Isolation(good, bad, tuple(accounts))


def _add_the_wheels_settings(testbed: Testbed, ends: Sequence[dict[str, str]]) -> dict[str, str]:
    """Between a wheel and a source build, how each was built becomes axes of its own."""
    requests = [testbed.cell(end).request for end in ends]
    # Where the wheel's cell compiles packages, the flags are for those too.
    wheels = [end for end, r in zip(ends, requests, strict=True) if r and not r.compiles]
    sources = [(end, r) for end, r in zip(ends, requests, strict=True) if r and r.compiles_torch]
    if not (wheels and sources):
        return {}
    (wheel,), ((source, request),) = wheels, sources
    theirs, ours = (testbed.observe(end, (), Timed()).fingerprint for end in (wheel, source))
    on_gpu, in_a_venv = testbed.on_gpu, not uses_images(request.runtime)
    values = like_the_wheel(
        theirs, ours, source, on_gpu, lambda name: in_a_venv and bool(shutil.which(name))
    )
    wheel.update({a: v for a, v in source.items() if family(a) == "build"} | values)
    if values:
        testbed.progress.say(
            f"The wheel and the source build differ in {listed(list(values), most=12)}. "
            "Each combination that is tried needs a compile of its own."
        )
    if left := untested(theirs, ours, values, on_gpu):
        pairs = [f"{fact} ({value_text(a)}, {value_text(b)})" for fact, (a, b) in left.items()]
        testbed.note(
            f"The wheel and the source build also differ in {listed(pairs)}. "
            "No axis undoes that here, so it counts as part of install."
        )
    return values


def _as_asked(testbed: Testbed) -> Differences:
    """The cheapest to switch come first."""
    question, matrix = testbed.run.header.question, testbed.cells.plan.matrix
    assert isinstance(question, IsolateQuestion)
    first, last = points.first_and_last(matrix)
    good = points.named_point(question.good, "--good", matrix) if question.good else dict(first)
    bad = points.named_point(question.bad, "--bad", matrix) if question.bad else dict(last)
    testbed.cells.set_ends([good, bad])
    from_the_wheel = _add_the_wheels_settings(testbed, [good, bad])
    old, new = (testbed.listed(end).axes for end in (good, bad))
    found = [
        each
        for each in between_axes(good, bad)
        if old.get(each.axis) != new.get(each.axis)
        and (new.get(each.axis) is not None or each.axis not in bad or each.axis in from_the_wheel)
    ]
    if not found:
        raise UsageError(
            "the good and the bad cell are the same; give an axis two values, "
            "or name them with --good and --bad"
        )
    found.sort(key=lambda each: list(AXIS_KINDS).index(family(each.axis)))
    if from_the_wheel and good.get("install") == "source":
        found.sort(key=lambda each: each.axis == "install")  # flags mean nothing after it
    return Differences((good, bad), tuple(found))


def _isolate(testbed: Testbed) -> None:
    found, accounts = _as_asked(testbed), list[Account]()
    testbed.conclude(isolation=isolation_of(testbed, found, accounts))
    for ends in compare(testbed, found.sides):
        own, findings = account_for(testbed, found, ends)
        isolation = isolation_of(testbed, found, accounts := accounts + own)
        testbed.conclude(isolation=isolation, findings=(*testbed.answer.findings, *findings))


def run_isolate(question: IsolateQuestion, options: SearchOptions, progress: Progress) -> Run:
    return run_search("isolate", question, options, progress, _isolate)

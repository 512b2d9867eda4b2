"""Bisects one cause, in the cells that `why` has found to show it."""

import glob
from collections.abc import Sequence

from ...model.answer import Account, BisectStep
from ...model.axes import family, needs_environment
from ...model.axis_kinds import DEFAULT
from ...model.errors import MatrixError
from ...model.metrics import WITHOUT_A_SIZE
from ...model.question import BisectQuestion
from ...spec.cost import GB_OF_A_TORCH
from ...spec.dependencies import BUILT_FOR_ONE_TORCH, COMES_WITH_TORCH, GIVES_WAY_TO_TORCH
from ...spec.values import is_nvcr, is_path, numbers, parse_torch
from ..bisect import bisect_over
from ..candidates import Candidates
from ..search.experiment import Ends
from ..session import SearchSession
from .records import NEITHER, Difference, Differences


def _has_values_between(axis: str, ends: Sequence[str], may_compile: bool) -> bool:
    if axis == "base":
        return all(map(is_nvcr, ends))
    if axis == "torch":
        known = {"release", "nightly", "latest", *(["ref"] if may_compile else [])}
        return all(parse_torch(end).kind in known and "@" not in end for end in ends)
    if family(axis) in ("project", "source"):
        return True
    are_versions = all(numbers(end) and not is_path(end) for end in ends)
    return family(axis) in ("pip", "cudnn", "cuda", "python") and are_versions


def held_at(axis: str, account: Account, found: Differences, may_compile: bool) -> dict[str, str]:
    """The other axes. A resolver finds what each release needs of the packages that follow it."""
    typed = found.typed({*account.blamed, *account.needed})
    if axis == "base":  # each image has its own packages
        own = {other: value for other, value in typed.items() if not needs_environment(other)}
        return own | {"install": "preinstalled"}
    if axis != "torch":
        followers = [other for other in found.by_axis[axis].values if family(other) == "pip"]
        return typed | dict.fromkeys(followers, DEFAULT)
    followers = [f"pip.{name}" for name in (*BUILT_FOR_ONE_TORCH, "sympy")]
    typed |= {other: DEFAULT for other in followers if other in typed}
    if not (may_compile and typed.get("install") == "overlay"):
        return typed
    # A commit of torch needs a fresh venv.
    names = found.needed.keys() - {*GIVES_WAY_TO_TORCH, "torch"}
    needed = {
        f"pip.{n}": found.needed[n] for n in sorted(names) if not COMES_WITH_TORCH.fullmatch(n)
    }
    return {**needed, **typed, "install": "wheel"}


def _between_releases(steps: list[BisectStep], cause: Difference) -> list[BisectStep]:
    """A step beside a torch that no index has may be in its build, and not in its release."""
    is_old, is_new = cause.unpublished if cause.axis == "torch" else NEITHER
    for step in steps:
        if (is_old and step.last_good == cause.good) or (is_new and step.first_bad == cause.bad):
            raise MatrixError(
                f"the step is from {step.last_good} to {step.first_bad}, but no index has that "
                "very build, so the release may not be at fault"
            )
    return steps


def steps_of(
    session: SearchSession,
    found: Differences,
    axis: str,
    account: Account,
    ends: Ends,
    may_compile: bool,
) -> list[BisectStep]:
    """Its steps, the largest first. `ends` is how the two sides compared."""
    good, bad = map(str, found.by_axis[axis].values[axis] if axis in found.by_axis else ("", ""))
    is_one_source = axis == "torch" and found.builds and found.builds.have_one_commit
    if is_one_source or not _has_values_between(axis, (good, bad), may_compile):
        return []
    if axis in found.condas_builds(account):
        raise MatrixError("conda's build doesn't behave as the index's wheel of that release does")
    question = BisectQuestion(axis, good, bad, compile=may_compile)
    at, quantity = held_at(axis, account, found, may_compile), account.quantity
    only = {"benchmark": (glob.escape(account.benchmark),), "check": (account.metric,)}
    aside = session.aside(f"bisect-{axis}", [at | {axis: good}, at | {axis: bad}], question, **only)
    aside.quantities = [quantity]
    candidates = Candidates(aside, question, axis, at, (good, bad))
    between = len(next(candidates.routes(), ())) - 2
    if between < 1 and not candidates.compiles and family(axis) not in ("project", "source"):
        return _between_releases(
            [BisectStep(*quantity, account.ratio, account.interval, good, bad)], found.by_axis[axis]
        )
    if axis == "torch":
        session.progress.say(
            f"Bisecting torch tries about {between.bit_length()} of {between} releases. "
            f"Each is a download of up to {GB_OF_A_TORCH} GB, unless it is cached."
        )
    has_a_size = account.metric not in WITHOUT_A_SIZE
    # The gap between the two sides is this cause's own only where there is no other.
    is_known = has_a_size and len(account.shares) == 1 and axis != "base"
    known = Ends(ends.measured, {quantity: ends.followed[quantity]}) if is_known else None
    aside.conclude(answer := bisect_over(aside, candidates, known), is_last=False)
    assert answer.bisection
    if not (steps := [step for step in answer.bisection.steps if step.ratio > 1]):
        why = "the budget ran out" if session.is_out_of_time else "no one step was confirmed"
        raise MatrixError(why)
    steps = _between_releases(steps, found.by_axis[axis])
    return sorted(steps, key=lambda step: -step.share) if has_a_size else steps

"""An account of the change, by axis -> causes as the user knows them. Pure."""

import math
from dataclasses import replace

from ...model.answer import Account, Cause, Why
from ..search.reconcile import NEGLIGIBLE
from .records import Builds, Differences

_CONDAS = " (conda's build)"


def _along(axis: str, found: Differences) -> tuple[str, ...]:
    builds = found.builds if axis == "torch" else None
    of_the_build = (*(s.text for s in builds.settings), *builds.others) if builds else ()
    return (*of_the_build, *found.by_axis[axis].along)


def _as_condas_build(cause: Cause, found: Differences) -> Cause:
    is_old, is_new = found.by_axis[cause.axis].condas
    return replace(cause, good=cause.good + _CONDAS * is_old, bad=cause.bad + _CONDAS * is_new)


def with_causes(why: Why, account: Account, found: Differences) -> Why:
    """The rest of an environment is a cause only where there is a name for it."""
    causes, left, condas = [], 0.0, found.condas_builds(account)
    for key, share in account.shares.items():
        first, *others = (found.by_axis[axis] for axis in (*key.split(" + "), *account.needed))
        if first.axis != found.rest:
            along = (*_along(first.axis, found), *(other.text for other in others))
            causes.append(Cause(first.axis, first.good, first.bad, share, together_with=along))
        elif condas:
            left += share
        elif first.axis == "base":
            causes.append(Cause("base", first.good, first.bad, share, together_with=found.untested))
        elif found.pythons and len(found.untested) == 1:
            causes.append(Cause("python", *found.pythons, share))
        else:
            left += share
    if first_built := next((cause for cause in causes if cause.axis in condas), None):
        along = (*first_built.together_with, *found.untested, *(e.text for e in found.unused))
        whole = replace(first_built, share=first_built.share + left, together_with=along)
        causes, left = [whole if cause is first_built else cause for cause in causes], 0.0
        causes = [_as_condas_build(c, found) if c.axis in condas else c for c in causes]
    cleared = [each.text for each in found.used if each.axis in account.cleared]
    if is_rest_cleared := found.rest in account.cleared:
        cleared += [*(each.text for each in found.unused), *found.untested]
    is_rest_named = any(cause.axis in ("base", "python") for cause in causes) and found.rest
    return replace(
        why,
        benchmark=account.benchmark,
        causes=tuple(causes),
        each_is_enough=account.each_is_enough and not (first_built and len(causes) == 1),
        cleared=tuple(cleared),
        untested=() if is_rest_cleared or is_rest_named else found.untested,
        untested_share=left,
    )


def with_build_settings(why: Why, whole: Account, by_settings: Account, builds: Builds) -> Why:
    """They take their part of torch's share. torch keeps the rest, unless that is negligible."""
    torch = next(cause for cause in why.causes if cause.axis == "torch")
    part = min(math.log(by_settings.ratio) / math.log(whole.ratio), torch.share)
    settings, named = {each.axis: each for each in builds.settings}, []
    for key, share in by_settings.shares.items():
        first, *others = (settings[axis] for axis in key.split(" + "))
        along = tuple(other.text for other in others)
        named.append(Cause(first.axis, first.good, first.bad, share * part, together_with=along))
    if (left := torch.share - sum(cause.share for cause in named)) >= NEGLIGIBLE:
        tested = {each.text for each in builds.settings}
        along = tuple(text for text in torch.together_with if text not in tested)
        named.append(replace(torch, share=left, together_with=along))
    causes = [*named, *(cause for cause in why.causes if cause is not torch)]
    return replace(
        why,
        causes=tuple(sorted(causes, key=lambda cause: -cause.share)),
        cleared=(*why.cleared, *(settings[axis].text for axis in by_settings.cleared)),
    )

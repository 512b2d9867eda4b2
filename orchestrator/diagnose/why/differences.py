"""What was seen on two sides -> their differences, as axes that a cell can switch. Pure."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from ...model.axes import family, needs_environment
from ...model.axis_kinds import UNSET
from ...model.fingerprint import could_matter, flattened
from ...model.text import listed
from ...report.wording import contrasted
from ...spec.dependencies import BUILT_FOR_ONE_TORCH
from ...spec.values import axis_problem, parse_torch, value_problem
from ..search.wheel_settings import build_flags
from .packages import Packages
from .records import Builds, Difference, Differences, Seen

_SETTING_BY_VARIABLE = {"tf32": "TF32", "cudnn_tf32": "TF32", "threads": "_NUM_THREADS"}
_NAMES_A_FOLDER_OF_THE_IMAGE = re.compile(r"LD_\w+|\w+_(PATH|DIR)")
_NO_CELL_SWAPS = ("python", "system", "gpu", "driver", "cpu")
_OF_A_BUILD = ("build.compiler", "build.mkl", "build.magma", "build.arch_list", "build.CXX_FLAGS")
_LIBRARY = re.compile(r"lib(gomp|iomp|omp|mkl|openblas|blis|jemalloc|tcmalloc|cublas|nccl)")
_STANDS_FOR_THE_REST = ("base", "requirements", "python", "install", "runtime")
_MAY_CHOOSE_THE_CUDNN = ("torch", "cudnn", "env.LD_LIBRARY_PATH", "env.LD_PRELOAD")
# It only orders the search. Every other variable is tried too.
_KNOWN_FOR_SPEED = re.compile(
    r"TF32|_THREADS|ALLOC|BLOCKING|WORKSPACE|LD_(PRELOAD|LIBRARY)|CPU_(CAPABILITY|ISA)|\.(K|G?O)MP_"
    r"|\.MKL_|CUDNN_(V8|SDPA)|DYNAMO|INDUCTOR|COMPILE"
)
_FIRST = ("project", "torch", "install", "cuda", "cudnn", "env", "set")


def _by_their_axes(good: Seen, bad: Seen, axes: Collection[str]) -> Iterator[Difference]:
    pairs = {axis: (good.axes.get(axis), bad.axes.get(axis)) for axis in axes}
    followers = [f"pip.{name}" for name in BUILT_FOR_ONE_TORCH if f"pip.{name}" in pairs]
    # A commit is compiled, and a release is not.
    refs = {parse_torch(value or "latest").kind == "ref" for value in pairs.get("torch", ())}
    followers += ["install"] if "install" in pairs and len(refs) > 1 else []
    for axis, pair in pairs.items():
        if axis == "torch":
            yield replace(
                Difference.of(axis, pair), values={a: pairs[a] for a in (axis, *followers)}
            )
        elif "torch" not in pairs or axis not in followers:
            yield Difference.of(axis, pair)


def _variables(good: Seen, bad: Seen, known: Collection[str], on_gpu: bool) -> Iterator[Difference]:
    """Those of two images."""
    old, new = (side.fingerprint.get("variables", {}) for side in (good, bad))
    for name in sorted({*old, *new}):
        pair, axis = (old.get(name, UNSET), new.get(name, UNSET)), f"env.{name}"
        is_portable = not _NAMES_A_FOLDER_OF_THE_IMAGE.fullmatch(name) and "***" not in "".join(
            pair
        )
        if pair[0] != pair[1] and axis not in known and is_portable and could_matter(axis, on_gpu):
            yield Difference.of(axis, pair)


def _settings(good: Seen, bad: Seen, known: Collection[str], on_gpu: bool) -> Iterator[Difference]:
    """Defaults that differ, unless a variable that differs accounts for that."""
    for name, old in good.settings.items():
        axis, new = f"set.{name}", bad.settings.get(name, old)
        sign = _SETTING_BY_VARIABLE.get(name)
        is_explained = axis in known or (sign and any(sign in other for other in known))
        if old == new or is_explained or axis_problem(axis) or not could_matter(axis, on_gpu):
            continue
        if not (value_problem(axis, old) or value_problem(axis, new)):
            yield Difference.of(axis, (old, new))


def _cudnn_folders(good: Seen, bad: Seen) -> Iterator[Difference]:
    """Where its files differ and no package's version says so."""
    versions = [side.fingerprint.get("cudnn") for side in (good, bad)]
    paths = ([PurePosixPath(p) for p in s.fingerprint.get("libraries", ())] for s in (good, bad))
    old, new = (
        next((str(p.parent) for p in own if "libcudnn.so" in p.name), None) for own in paths
    )
    if versions[0] != versions[1] and old and new and good.lender and bad.lender:
        yield Difference("cudnn", str(versions[0]), str(versions[1]), {"cudnn": (old, new)})


def _facts_left(good: Seen, bad: Seen) -> Iterator[str]:
    old, new = ({**flattened(side.fingerprint), **side.facts} for side in (good, bad))
    for fact in dict.fromkeys([*_NO_CELL_SWAPS, *good.facts]):
        if fact in old and fact in new and old[fact] != new[fact]:
            yield f"{fact} {' -> '.join(contrasted((old[fact], new[fact]), 40))}"
    before, after = (
        {
            PurePosixPath(p).name
            for p in side.fingerprint.get("libraries", ())
            if "-packages/" not in p
        }
        for side in (good, bad)
    )
    for own, other, side in ((before, after, "good"), (after, before, "bad")):
        if names := sorted(name for name in own - other if _LIBRARY.match(name)):
            yield f"{listed(names, most=3)} on the {side} side only"


def _builds(good: Seen, bad: Seen, own: Sequence[bool], on_gpu: bool) -> Builds:
    """`own` says which side's torch the user compiled."""
    old, new = (dict(build_flags(side.fingerprint, on_gpu)) for side in (good, bad))
    pairs = {f"build.{name}": (value, new.get(name, value)) for name, value in old.items()}
    before, after = (flattened(side.fingerprint) for side in (good, bad))
    facts = {fact: (before.get(fact), after.get(fact)) for fact in _OF_A_BUILD}
    commits = [side.fingerprint.get("commit") or "" for side in (good, bad)]
    return Builds(
        commit=commits[own[1]] if re.fullmatch(r"[0-9a-f]{7,40}", commits[own[1]]) else None,
        have_one_commit=commits[0] == commits[1] != "",
        settings=tuple(Difference.of(a, pair) for a, pair in pairs.items() if pair[0] != pair[1]),
        others=tuple(
            f"{fact} {' -> '.join(contrasted(pair, 40))}"
            for fact, pair in facts.items()
            if pair[0] != pair[1] and could_matter(fact, on_gpu)
        ),
    )


def is_a_usual_suspect(axis: str) -> bool:
    return bool(_KNOWN_FOR_SPEED.search(axis)) if family(axis) == "env" else family(axis) in _FIRST


def _in_order(differences: Sequence[Difference]) -> tuple[Difference, ...]:
    def place(each: Difference) -> int:
        return _FIRST.index(family(each.axis)) if is_a_usual_suspect(each.axis) else len(_FIRST)

    return tuple(sorted(differences, key=place))


def _is_opaque(side: Seen, differing: Collection[str]) -> bool:
    """Its axes don't say what is in it."""
    return (
        bool({"python", "base", "install", "runtime"} & set(differing) and side.keeps_its_base)
        or "requirements" in differing
    )


def differences_between(good: Seen, bad: Seen, on_gpu: bool) -> Differences:
    differing = [a for a in {**good.axes, **bad.axes} if good.axes.get(a) != bad.axes.get(a)]
    bases = dict(good.axes), dict(bad.axes)
    if not (_is_opaque(good, differing) or _is_opaque(bad, differing)):
        elsewhere = _facts_left(Seen({}, facts=good.facts), Seen({}, facts=bad.facts))
        own = _in_order(list(_by_their_axes(good, bad, differing)))
        return Differences(bases, own, untested=tuple(elsewhere))
    own_axes = [axis for axis in differing if not needs_environment(axis) or axis == "project"]
    used = [*_by_their_axes(good, bad, own_axes), *_variables(good, bad, differing, on_gpu)]
    used += _settings(good, bad, [each.axis for each in used], on_gpu)
    packages = Packages(good, bad, on_gpu)
    used += packages.differences(are_used=True)
    unused = tuple(packages.differences(are_used=False))
    if on_gpu and not any(each.axis in _MAY_CHOOSE_THE_CUDNN for each in used):
        used += _cudnn_folders(good, bad)
    for base, side in zip(bases, (good, bad), strict=True):
        if side.keeps_its_base and any("torch" in each.values for each in (*used, *unused)):
            base["install"] = "overlay"
    old, new = (side.fingerprint.get("python", "") for side in (good, bad))
    published = {name: each for name, each in good.packages.items() if not each.is_unpublished}
    compiled = packages.is_private("torch")
    return Differences(
        bases,
        _in_order(used),
        unused,
        rest=next(axis for axis in _STANDS_FOR_THE_REST if axis in differing),
        untested=(*packages.untested(), *_facts_left(good, bad)),
        pythons=None if packages.have_one_python else (old, new),
        needed={name: each.version for name, each in published.items() if name in good.required},
        builds=_builds(good, bad, compiled, on_gpu) if any(compiled) else None,
    )

"""What was seen on two sides -> their differences. Pure.

Each kind of difference has a finder in `_FINDERS`, which is told of those found before it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from ...model.axes import left_out_value, needs_environment
from ...model.axis_kinds import UNSET
from ...model.fingerprint import changed_facts, could_matter, flattened
from ...model.text import listed
from ...report.wording import fact_text
from ...spec.dependencies import BUILT_FOR_ONE_TORCH
from ...spec.expand import AxisValues
from ...spec.values import axis_problem, parse_torch, value_problem
from .builds import builds_of
from .difference import REST, Difference, Differences, Side
from .libraries import SharedLibraries
from .packages import Packages

_SETTING_BY_VARIABLE = {"tf32": "TF32", "cudnn_tf32": "TF32", "threads": "_NUM_THREADS"}
_NAMES_A_FOLDER_OF_THE_IMAGE = re.compile(
    r"LD_\w+|\w*(PATH|_DIR|_PREFIX|HOME|_ENV)|ENV|SHELL|CONDA_\w+"
)
_NO_CELL_SWAPS = ("python", "system", "gpu", "driver", "cpu")
_LIBRARY = re.compile(r"lib(gomp|iomp|omp|mkl|openblas|blis|jemalloc|tcmalloc|cublas|nccl)")
_MAY_CHOOSE_THE_CUDNN = ("torch", "cudnn", "env.LD_LIBRARY_PATH", "env.LD_PRELOAD")

Finder = Callable[[Side, Side, bool, Collection[str]], Iterable[Difference]]


def between_axes(good: AxisValues, bad: AxisValues) -> list[Difference]:
    """Each axis by itself."""
    return [
        Difference.of(axis, (good.get(axis), bad.get(axis)))
        for axis in {**good, **bad}
        if good.get(axis, left_out_value(axis)) != bad.get(axis, left_out_value(axis))
    ]


def _with_torchs_followers(found: Sequence[Difference]) -> list[Difference]:
    if not (torch := next((each for each in found if each.axis == "torch"), None)):
        return list(found)
    names = [f"pip.{name}" for name in BUILT_FOR_ONE_TORCH]
    if len({parse_torch(end).kind == "ref" for end in (torch.good, torch.bad)}) > 1:
        names.append("install")  # a commit is compiled, and a release is not
    values = {a: pair for each in found if each.axis in names for a, pair in each.values.items()}
    others = [each for each in found if each.axis not in (*names, "torch")]
    return [replace(torch, values=torch.values | values), *others]


def _variables(good: Side, bad: Side, on_gpu: bool, known: Collection[str]) -> Iterator[Difference]:
    """Those of two images."""
    old, new = ({**s.image_variables, **s.fingerprint.get("variables", {})} for s in (good, bad))
    for name, (before, after) in sorted(changed_facts(old, new).items()):
        pair = UNSET if before is None else before, UNSET if after is None else after
        is_portable = not _NAMES_A_FOLDER_OF_THE_IMAGE.fullmatch(name) and "***" not in str(pair)
        is_an_axis = (axis := f"env.{name}") not in known and not axis_problem(axis)
        if is_an_axis and is_portable and could_matter(axis, on_gpu):
            yield Difference.of(axis, pair)


def _settings(good: Side, bad: Side, on_gpu: bool, known: Collection[str]) -> Iterator[Difference]:
    """Defaults that differ, unless a variable that differs accounts for that."""
    for name, (old, new) in changed_facts(good.settings, bad.settings).items():
        axis, sign = f"set.{name}", _SETTING_BY_VARIABLE.get(name)
        is_explained = axis in known or (sign and any(sign in other for other in known))
        if not (old and new) or is_explained or axis_problem(axis):
            continue
        if could_matter(axis, on_gpu) and not (
            value_problem(axis, old) or value_problem(axis, new)
        ):
            yield Difference.of(axis, (old, new))


def _packages(good: Side, bad: Side, on_gpu: bool, _: Collection[str]) -> Iterator[Difference]:
    return Packages(good, bad, on_gpu).differences(are_used=True)


def _cudnn(good: Side, bad: Side, on_gpu: bool, known: Collection[str]) -> Iterator[Difference]:
    """Where its files differ and no package's version says so."""
    versions = [side.fingerprint.get("cudnn") for side in (good, bad)]
    paths = ([PurePosixPath(p) for p in s.fingerprint.get("libraries", ())] for s in (good, bad))
    old, new = (
        next((str(p.parent) for p in own if "libcudnn.so" in p.name), None) for own in paths
    )
    is_unexplained = (
        on_gpu and versions[0] != versions[1] and not {*known} & {*_MAY_CHOOSE_THE_CUDNN}
    )
    if is_unexplained and old and new and good.interpreter and bad.interpreter:
        yield Difference("cudnn", str(versions[0]), str(versions[1]), {"cudnn": (old, new)})


def _libraries(good: Side, bad: Side, on_gpu: bool, known: Collection[str]) -> Iterable[Difference]:
    return SharedLibraries(good, bad).differences(known) if good.image and bad.image else ()


def _conda(good: Side, bad: Side, on_gpu: bool, known: Collection[str]) -> Iterator[Difference]:
    """Libraries that both sides have from conda, and that the workload loads."""
    changed = changed_facts(*(side.fingerprint.get("conda", {}) for side in (good, bad)))
    for name, (old, new) in sorted(changed.items()):
        if (
            old
            and new
            and name in {*good.conda_loaded, *bad.conda_loaded}
            and f"conda.{name}" not in known
        ):
            before, after = (value.partition("=")[0] for value in (old, new))
            labels = (old, new) if before == after else (before, after)
            yield Difference(f"conda.{name}", *labels, {f"conda.{name}": (old, new)})


_FINDERS: Sequence[Finder] = (_variables, _settings, _packages, _cudnn, _libraries, _conda)


def _facts_left(good: Side, bad: Side) -> Iterator[str]:
    old, new = ({**flattened(side.fingerprint), **side.facts} for side in (good, bad))
    changed = changed_facts(old, new)
    for fact in dict.fromkeys([*_NO_CELL_SWAPS, *good.facts]):
        if all(changed.get(fact, [None])):
            yield fact_text(fact, changed[fact])
    if good.image and bad.image:
        yield from SharedLibraries(good, bad).untested()
        return
    paths = (side.fingerprint.get("libraries", ()) for side in (good, bad))
    before, after = ({PurePosixPath(p).name for p in own if "-packages/" not in p} for own in paths)
    for own, other, side in ((before, after, "good"), (after, before, "bad")):
        if names := sorted(name for name in own - other if _LIBRARY.match(name)):
            yield f"{listed(names, most=3)} on the {side} side only"


def _is_opaque(side: Side, differing: Collection[str]) -> bool:
    """Its axes don't say what is in it."""
    has_another_base = {"python", "base", "install", "runtime"} & set(differing)
    return bool(has_another_base and side.start != "fresh") or "requirements" in differing


def differences_between(good: Side, bad: Side, on_gpu: bool) -> Differences:
    by_axes, sides = between_axes(good.axes, bad.axes), (good.axes, bad.axes)
    if not any(_is_opaque(side, [each.axis for each in by_axes]) for side in (good, bad)):
        elsewhere = _facts_left(Side({}, good.facts), Side({}, bad.facts))
        return Differences(sides, tuple(_with_torchs_followers(by_axes)), untested=tuple(elsewhere))
    named = [each for each in by_axes if not needs_environment(each.axis) or each.axis == "project"]
    of_the_base = {each.axis: each.values[each.axis] for each in by_axes if each not in named}
    for find in _FINDERS:
        named += find(good, bad, on_gpu, [each.axis for each in named])
    packages = Packages(good, bad, on_gpu)
    old, new = (side.fingerprint.get("python", "") for side in (good, bad))
    published = {name: each for name, each in good.packages.items() if not each.is_unpublished}
    compiled = packages.is_private("torch")
    return Differences(
        sides,
        tuple(named),
        rest=Difference(REST, "good", "bad", of_the_base),
        unused=tuple(packages.differences(are_used=False)),
        untested=(*packages.untested(), *_facts_left(good, bad)),
        pythons=None if packages.have_one_python else (old, new),
        needed={name: each.version for name, each in published.items() if name in good.required},
        builds=builds_of(good, bad, compiled, on_gpu) if any(compiled) else None,
    )

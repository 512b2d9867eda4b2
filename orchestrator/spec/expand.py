"""A Matrix -> its cells: the product, less exclusions, plus inclusions."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ..model.axes import family, left_out_value, members, needs_environment
from ..model.axis_kinds import AXIS_KINDS, DEFAULT, LISTED, UNSET
from ..model.cell import Cell, NamedValues, Request
from ..model.errors import UsageError
from ..model.matrix import Matrix
from ..model.runtimes import AUTO, uses_images
from .conditions import wanted_values
from .values import cudnn_version, is_a_dockerfile, is_nvcr, numbers

MAX_CELLS = 100_000
AxisValues = Mapping[str, str]


def typed_cells(matrix: Matrix) -> Iterator[tuple[str | None, AxisValues]]:
    setups: Sequence[tuple[str | None, AxisValues]] = [*matrix.setups.items()] or [(None, {})]
    count = len(setups) * math.prod(map(len, matrix.axes.values()))
    if count > MAX_CELLS:
        raise matrix.origin.error(
            ("axes",),
            f"these axes make {count:,} cells, and the limit is {MAX_CELLS:,}; "
            "hold some axes fixed, or list the cells that matter under setups",
        )
    for name, setup in setups:
        for combination in itertools.product(*matrix.axes.values()):
            typed = {**dict(zip(matrix.axes, combination, strict=True)), **setup}
            if not is_excluded(typed, matrix):
                yield name, typed
    for extra in matrix.include:
        yield None, {**baseline_of(matrix), **extra}


def baseline_of(matrix: Matrix, setup: str | None = None) -> dict[str, str]:
    chosen = matrix.setups[setup] if setup else next(iter(matrix.setups.values()), {})
    return {**{axis: values[0] for axis, values in matrix.axes.items()}, **chosen}


def is_excluded(typed: AxisValues, matrix: Matrix) -> bool:
    return any(
        all(typed.get(axis, left_out_value(axis)) in values for axis, values in rule.items())
        for rule in matrix.exclude
    )


def _as_written(typed: AxisValues) -> Request:
    """Each kind of axis that changes the environment is a field of a request."""
    values: dict[str, Any] = {
        name: tuple(sorted(members(typed, name).items()))
        if kind.named
        else typed.get(name, kind.left_out)
        for name, kind in AXIS_KINDS.items()
        if kind.changes == "environment"
    }
    return Request(**values)


@lru_cache(maxsize=4096)
def request_for(pairs: NamedValues, auto_runtime: str) -> Request:
    """With what doesn't apply left out, so that cells that come to the same share one."""
    typed = dict(pairs)
    request = _as_written(typed)
    runtime = auto_runtime if request.runtime == AUTO else request.runtime
    base = request.base if uses_images(runtime) else None
    if (is_nvcr(base) or is_a_dockerfile(base)) and not typed.keys() & {"torch", "install"}:
        request = replace(request, install="preinstalled")
    if request.install == "overlay" and "torch" not in typed:
        request = replace(request, install="preinstalled")
    if request.requirements != UNSET and "torch" not in typed and request.install == "wheel":
        request = replace(request, torch=LISTED)
    keeps_its_torch = request.install == "preinstalled"
    others = dict(request.lib)
    cudnn = others.pop("cudnn", request.cudnn)
    names_a_release = len(numbers(request.cuda)) == 3  # whose libraries any torch can be given
    return replace(
        request,
        runtime=runtime,
        base=base,
        cudnn=cudnn_version(cudnn),
        lib=tuple(others.items()),
        torch=None if keeps_its_torch else request.torch,
        cuda=DEFAULT
        if keeps_its_torch and not (request.compiles or names_a_release)
        else request.cuda,
        build=request.build if request.compiles else (),
    )


def _value(axis: str, typed: AxisValues, request: Request) -> str | None:
    if axis in ("torch", "install", "base", "runtime"):
        value: str | None = getattr(request, axis)
        return value
    is_its_own = axis == "cuda" and (request.install, request.cuda) == ("preinstalled", DEFAULT)
    if not request.compiles and (axis.startswith("build.") or is_its_own):
        return None
    return typed[axis] if axis in typed else left_out_value(axis)


def cell_for(typed: AxisValues, names: Sequence[str], auto_runtime: str) -> Cell:
    request = request_for(tuple(p for p in typed.items() if needs_environment(p[0])), auto_runtime)
    return Cell({axis: _value(axis, typed, request) for axis in names}, request=request)


def expand(matrix: Matrix, auto_runtime: str) -> list[Cell]:
    """Cells that come to the same thing, such as build flags on a plain wheel, appear once."""
    names = list(dict.fromkeys(axis for _, axis, _ in matrix.mentions()))
    shaping = {axis for axis in names if needs_environment(axis)}
    drafts = [
        (
            setup,
            typed,
            request_for(tuple(p for p in typed.items() if p[0] in shaping), auto_runtime),
        )
        for setup, typed in typed_cells(matrix)
    ]
    if not drafts:
        raise matrix.origin.error(("exclude",), "this excludes every cell; remove an exclusion")
    if "install" not in names and len({request.install for *_, request in drafts}) > 1:
        names.append("install")  # it differs between cells, so a finding must be able to name it
    cells: dict[tuple[str | None, ...], Cell] = {}
    for setup, typed, request in drafts:
        axes = {axis: _value(axis, typed, request) for axis in names}
        cells.setdefault(tuple(axes.values()), Cell(axes, setup, request=request))
    return list(cells.values())


def axis_values(matrix: Matrix, cells: Sequence[Cell]) -> dict[str, tuple[str, ...]]:
    """Each axis's values, the baseline first, whichever cells are excluded."""
    ordered = {}
    for axis in cells[0].axes:
        seen = dict.fromkeys(v for cell in cells if (v := cell.axes[axis]) is not None)
        listed = matrix.axes.get(axis, ())
        first = [value for value in listed if value in seen] if len(listed) > 1 else []
        ordered[axis] = tuple(dict.fromkeys([*first, *seen]))
    return ordered


def idle_axes(cells: Sequence[Cell]) -> list[str]:
    """A warning for each axis that applies to no cell."""
    why = {
        "build": 'nothing is compiled; add "install: source" or a source.NAME axis',
        "base": 'the venv runtime has no image; use "runtime: docker"',
    }
    return [
        f"{axis} does nothing here: {why.get(family(axis), 'every cell uses a preinstalled torch')}"
        for axis in cells[0].axes
        if all(cell.axes[axis] is None for cell in cells)
    ]


def narrow(cells: Sequence[Cell], only: Sequence[str]) -> list[Cell]:
    """Apply `--only AXIS=VALUE`. Values of one axis add up; different axes must all hold."""
    setups = ({"setup": cell.setup} for cell in cells if cell.setup)
    wanted = wanted_values(only, itertools.chain((cell.axes for cell in cells), setups))

    def fits(cell: Cell, axis: str, values: set[str]) -> bool:
        return cell.setup in values if axis == "setup" else cell.axes[axis] in (None, *values)

    kept = [cell for cell in cells if all(fits(cell, *item) for item in wanted.items())]
    if not kept:
        raise UsageError(f"--only {' '.join(only)} leaves no cell; `matrix plan` lists them")
    return kept

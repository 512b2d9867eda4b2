"""Single cells, as a command line names them and as a search needs them."""

import re
from collections.abc import Sequence

from ..model.axes import family
from ..model.axis_kinds import INHERITED, LIBRARIES
from ..model.cell import Cell, Environment
from ..model.errors import UsageError, suggest
from ..model.matrix import Matrix
from . import values
from .conditions import split_conditions
from .expand import AxisValues, baseline_of, typed_cells
from .hosts import host_problem


def checked_axis(axis: str, option: str) -> str:
    if problem := values.axis_problem(axis):
        raise UsageError(f"{option}: {problem}")
    return axis


def checked_value(axis: str, value: str, option: str, matrix: Matrix) -> str:
    problem = (
        host_problem(value, matrix.hosts) if axis == "host" else values.value_problem(axis, value)
    )
    if problem:
        raise UsageError(f"{option}: {problem}")
    kind, _, name = axis.partition(".")
    if kind == "source" and value != "unset" and "#" not in value and name not in matrix.sources:
        raise UsageError(f"{axis} has no repository; add sources: {{{name}: {{repo: URL}}}}")
    return value


def named_point(texts: Sequence[str], option: str, matrix: Matrix) -> dict[str, str]:
    """From a setup's name and AXIS=VALUE pairs. Other axes take their baseline."""
    setup, given = None, {}
    for part in (part for text in texts for part in split_conditions(text)):
        axis, equals, value = part.partition("=")
        if part in matrix.setups:
            setup = part
        elif not equals:
            setups = f", or a setup: {suggest(part, matrix.setups)}" if matrix.setups else ""
            raise UsageError(f'{option} can\'t be "{part}"; write AXIS=VALUE{setups}')
        else:
            given[axis] = checked_value(checked_axis(axis, option), value, option, matrix)
    return {**baseline_of(matrix, setup), **given}


def first_and_last(matrix: Matrix) -> tuple[AxisValues, AxisValues]:
    cells = [typed for _, typed in typed_cells(matrix)]
    product = cells[: len(cells) - len(matrix.include)]
    ends = product if len(product) > 1 else cells
    return ends[0], ends[-1]


def typed_of(cell: Cell) -> dict[str, str]:
    return {
        axis: value for axis, value in cell.axes.items() if value is not None and value != INHERITED
    }


def _exact(axis: str, typed: str, resolved: str) -> str:
    fork = typed[: typed.rfind("#") + 1] if not values.is_wheel(typed) else ""
    if axis == "base":
        release = re.search(r":(\d\d\.\d\d)-py3", resolved)
        return f"nvcr:{release[1]}" if release and typed == "nvcr:latest" else typed
    is_borrowed = family(axis) in ("torch", "pip") and "@" in typed and "#" not in typed
    if (
        is_borrowed
        or values.is_wheel(typed)
        or (
            axis in LIBRARIES
            and (not values.numbers(typed) or values.is_path(typed) or "*" in resolved)
        )
    ):
        return typed
    if axis == "torch" and typed == resolved:
        return typed
    if axis == "torch" and (nightly := re.search(r"\.dev(\d{4})(\d\d)(\d\d)", resolved)):
        return f"nightly:{'-'.join(nightly.groups())}"
    if axis == "torch" and values.parse_torch(typed).kind == "release":
        return typed if len(values.numbers(typed.lstrip("v"))) > 2 else resolved
    moves = family(axis) in ("torch", *LIBRARIES, "pip", "source", "project")
    return fork + resolved if moves else typed


def exact_values(cell: Cell) -> dict[str, str]:
    """The cell as it would be typed to get the same again: no `latest`, branch or prefix."""
    resolved = cell.environment.resolved if cell.environment else {}
    typed = typed_of(cell)
    if cell.request and cell.request.torch and "torch" in resolved:
        typed.setdefault("torch", cell.request.torch)
    if "project" in resolved:  # which a nightly follows even where it is no axis
        typed["project"] = resolved["project"]
    return {
        axis: _exact(axis, value, resolved[axis]) if axis in resolved else value
        for axis, value in typed.items()
    }


def is_same_build(accepted: Environment, rebuilt: Environment, tonight: Environment) -> bool:
    """Whether building a reference's exact values again gave what it had been."""
    shared = accepted.resolved.keys() & rebuilt.resolved.keys()
    is_alike = all(accepted.resolved[axis] == rebuilt.resolved[axis] for axis in shared)
    return is_alike and rebuilt.name != tonight.name

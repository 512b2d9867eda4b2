"""What `plan` adds to a plan: warnings read from source trees, and build folders to look at."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..hosts.machine import Machine
from ..model.cell import NamedValues
from ..model.errors import MatrixError
from ..model.recipe import Base, Recipe
from ..model.runtimes import uses_images
from ..plan.planning import Plan
from ..resolve.sources import idle_flags, pin_source
from .cells import build_targets
from .context import scripts_digest, write_context
from .lending import Lender
from .pinning import Pinner
from .recipes import recipe_for

_MOST_COMMITS_READ = 20


def flag_warnings(plan: Plan, machine: Machine) -> list[str]:
    """From repositories that are local or already mirrored. `build` checks the others."""
    repositories = machine.repositories(offline=True)
    flags: dict[NamedValues, set[str]] = {}
    for request in dict.fromkeys(c.request for c in plan.cells if c.request and c.request.build):
        torch = (("torch", str(request.torch)),) if request.compiles_torch else ()
        flags.setdefault((*torch, *request.source), set()).update(name for name, _ in request.build)
    warnings = []
    for refs, names in list(flags.items())[:_MOST_COMMITS_READ]:
        with contextlib.suppress(MatrixError):
            sources = [pin_source(name, ref, plan.project, repositories) for name, ref in refs]
            warnings += idle_flags(sources, sorted(names), repositories)
    said = {note for cell in plan.cells for note in cell.notes}
    return [warning for warning in dict.fromkeys(warnings) if warning not in said]


def _with_wheels(recipe: Recipe, folder: Path) -> Iterator[tuple[Recipe, Path]]:
    yield recipe, folder
    for wheel in (wheel for step in recipe.steps.values() for wheel in step.wheels):
        yield wheel, folder / f"compile-{wheel.steps['compile'].inputs['name']}"


def write_contexts(plan: Plan, machine: Machine, folder: Path) -> list[str]:
    """One numbered folder for each environment. Returns warnings about those left out."""

    def unpulled(runtime: str, reference: str) -> Base:
        return (
            Base(reference, reference)
            if uses_images(runtime)
            else machine.runtimes[runtime].base(reference)
        )

    pinner = Pinner(
        plan.project,
        unpulled,
        machine.repositories(),
        machine.network,
        Lender(machine.runtimes, machine.cache),
    )
    warnings = []
    for number, target in enumerate(build_targets(plan), 1):
        try:
            recipe = recipe_for(pinner.pin(target.request), plan.project, scripts_digest())
        except MatrixError as error:
            warnings.append(f"environment {number} ({target.title}) was not written: {error}")
            continue
        for part, place in _with_wheels(recipe, folder / str(number)):
            write_context(part, place, lambda _: None)
    return warnings

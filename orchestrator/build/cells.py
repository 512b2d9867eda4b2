"""A plan's cells -> the same cells with their environments, or with why they have none."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..hosts.machine import Machine
from ..hosts.shipping import ship_images
from ..model.axes import describe, family, needs_environment
from ..model.cell import Cell, Request
from ..model.progress import Progress
from ..plan.planning import Plan, check_hosts
from ..report.listing import cost_line
from ..spec.cost import estimate
from ..spec.values import variables_of
from ..store.cache import Built
from .builder import Builder, BuildOptions, BuildTarget
from .wheels import capacity_of

_MOST_PACKAGES = 5  # in a title. In a search, dozens move together


def _title(axes: Mapping[str, str], telling: Collection[str]) -> str:
    packages = [axis for axis in axes if axis in telling and family(axis) == "pip"]
    if len(packages) <= _MOST_PACKAGES:
        return describe(axes, telling) or "the default environment"
    others = describe(axes, {*telling} - {*packages})
    return f"{others} {len(packages)} other packages".strip()


def build_targets(plan: Plan) -> list[BuildTarget]:
    by_request: dict[Request, list[Cell]] = defaultdict(list)
    for cell in plan.cells:
        if cell.request and cell.status == "planned":
            by_request[cell.request].append(cell)
    shaping = [axis for axis in plan.axes if needs_environment(axis)]
    telling = [axis for axis in shaping if len(plan.axes[axis]) > 1]
    telling = telling or [axis for axis in shaping if family(axis) != "build"]
    targets = []
    for request, cells in by_request.items():
        axes = {axis: value for axis in shaping if (value := cells[0].axes[axis]) is not None}
        first, *others = (variables_of(cell.axes).items() for cell in cells)
        common = {
            name: value for name, value in first if all((name, value) in other for other in others)
        }
        targets.append(BuildTarget(request, _title(axes, telling), axes, common))
    return targets


def attached(cells: Sequence[Cell], built: Mapping[Request, Built]) -> list[Cell]:
    found = []
    for cell in cells:
        outcome = built.get(cell.request) if cell.request and cell.status == "planned" else None
        if outcome and outcome.environment:
            cell = replace(cell, environment=outcome.environment)
        elif outcome:
            cell = replace(cell, status="failed", reason=outcome.reason, log=outcome.log)
            cell = replace(cell, raised=outcome.raised)
        found.append(cell)
    return found


def builder_for(plan: Plan, machine: Machine, options: BuildOptions, progress: Progress) -> Builder:
    return Builder(
        plan.project, machine.runtimes, machine.cache, machine.network, options, progress
    )


def build_cells(
    plan: Plan, machine: Machine, options: BuildOptions, progress: Progress
) -> list[Cell]:
    targets, builder = build_targets(plan), builder_for(plan, machine, options, progress)
    unbuilt = (target.request for target in targets if not builder.was_built(target))
    cost = estimate(unbuilt, capacity_of(plan.project, machine.cache))
    if cost.seconds:
        progress.say(cost_line(cost))
    check_hosts(plan)
    return ship_images(attached(plan.cells, builder.build(targets)), plan.matrix, machine, progress)


def find_built_cells(plan: Plan, machine: Machine, progress: Progress) -> list[Cell]:
    found = builder_for(plan, machine, BuildOptions(), progress).find(build_targets(plan))
    return ship_images(attached(plan.cells, found), plan.matrix, machine, progress)


def announce(plan: Plan, progress: Progress) -> None:
    for line in (*plan.choices, *(f"Warning: {warning}" for warning in plan.warnings)):
        progress.say(line)

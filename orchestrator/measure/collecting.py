"""Finds the tests that a `pytest` entry stands for. Only a cell's own pytest can tell."""

from collections.abc import Sequence
from dataclasses import replace

from ..build.builder import BuildOptions
from ..build.cells import build_cells, find_built_cells
from ..hosts.machine import Machine
from ..model.benchmark import Task
from ..model.cell import Cell
from ..model.errors import MatrixError
from ..model.hosts import LOCAL
from ..model.progress import Progress, Silent
from ..model.run import Header, Options
from ..plan.planning import Plan
from ..spec import tasks
from ..worker.protocol import Failure, Timed
from .outside_rounds import Workers

_MOST_CELLS = 3  # that are tried, since the tests may not import in some


def _collected_in(
    cell: Cell,
    asked: Sequence[Task],
    plan: Plan,
    options: Options,
    machine: Machine,
    progress: Progress,
) -> dict[str, list[list[str]]]:
    if not cell.environment:
        raise MatrixError(f"the tests can't be collected without an environment: {cell.reason}")
    if plan.matrix.host(cell.host).slurm:  # a login node has the environment, but no GPU
        cell, options = (
            replace(cell, axes={**cell.axes, "host": LOCAL}),
            replace(options, device="cpu"),
        )
    header = Header("", "bench", "", options, plan.axes, (cell,), tuple(asked))
    (outcome,) = Workers(header, plan, machine, progress).observe(Timed())
    found = {}
    for task in asked:
        if isinstance(result := outcome.failure or outcome.results[task.name], Failure):
            raise MatrixError(f"{task.name} could not be collected: {result.text}")
        found[task.name] = result["tests"]
    return found


def with_tests_collected(
    plan: Plan, options: Options, machine: Machine, progress: Progress, may_build: bool
) -> Plan:
    if not (asked := list(filter(tasks.is_uncollected, plan.benchmarks.tasks))):
        return plan
    progress.say("collecting the tests")
    planned = [cell for cell in plan.cells if cell.status == "planned"]
    errors = []
    for cell in {each.id: each for each in (*planned[:1], *planned[::-1])[:_MOST_CELLS]}.values():
        alone = replace(plan, cells=[cell])
        try:
            (built,) = (
                build_cells(alone, machine, BuildOptions(), progress)
                if may_build
                else find_built_cells(alone, machine, Silent())
            )
            found = _collected_in(built, asked, plan, options, machine, progress)
        except MatrixError as error:
            errors.append(error)
            continue
        chosen = tasks.select(tasks.with_tests(plan.benchmarks.tasks, found), options.benchmark)
        return replace(plan, benchmarks=replace(plan.benchmarks, tasks=chosen))
    raise errors[0] if errors else MatrixError("every cell is skipped, so no test was collected")

"""`shell`: a prompt, or one command, in a cell's environment."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..build.builder import BuildOptions
from ..build.cells import build_cells, find_built_cells
from ..hosts.machine import Machine
from ..measure import launching, run_setup
from ..model.axes import describe
from ..model.cell import Cell
from ..model.errors import MatrixError, UsageError
from ..model.progress import Progress
from ..plan.planning import Plan, Selection, make_plan
from ..runtimes.worker import unpack, worker_archive
from ..spec.expand import narrow


def _chosen(plan: Plan, name: str | None) -> Cell:
    """By its id, its setup or AXIS=VALUE. Of several that fit, the nearest to the baseline."""
    if name is None:
        return plan.cells[0]
    if "=" in name:
        return narrow(plan.cells, [name])[0]
    varying = [axis for axis, values in plan.axes.items() if len(values) > 1]
    for cell in plan.cells:
        if name == cell.setup or (len(name) > 3 and cell.id.startswith(name)):
            return cell
    example = describe(plan.cells[-1].axes, varying[:1] or None).replace(" ", ",")
    raise UsageError(
        f'no cell is called "{name}"; name a setup, an id, or values such as {example}'
    )


def open_shell(
    selection: Selection, name: str | None, command: Sequence[str], progress: Progress
) -> int:
    machine = Machine()
    plan = make_plan(selection, machine)
    plan = replace(plan, cells=[_chosen(plan, name)])
    (cell,) = find_built_cells(plan, machine, progress)
    if cell.status == "failed":
        (cell,) = build_cells(plan, machine, BuildOptions(), progress)
    if not cell.environment:
        raise MatrixError(f"{describe(cell.axes)} has no environment: {cell.reason}")
    options = run_setup.options_for(plan, selection, run_setup.Overrides())
    header = run_setup.new_run(plan, [cell], options, selection.file).header
    devices, launcher = launching.outside_any_round(header, plan, machine)
    job = launcher.job(cell, devices[0])._replace(shell=command)
    progress.say(f"In {describe(cell.axes)}, with a copy of the matrix's files.")
    with tempfile.TemporaryDirectory(prefix="matrix-shell-") as root:
        for archive in filter(None, [worker_archive(job), launcher.archive(cell)]):
            unpack(archive, Path(root))
        runtime = machine.runtimes.on(cell.host, cell.environment.runtime)
        return runtime.shell(
            cell.environment, devices[0], launching.mounts_on(cell.host, plan), Path(root)
        )

"""`bench` and `run`: from a matrix to a stored run."""

from ..build.builder import BuildOptions
from ..build.cells import announce, build_cells, find_built_cells
from ..hosts.machine import Machine
from ..model.progress import Progress
from ..model.run import Run
from ..plan.planning import Selection
from ..store.runs import Results
from . import rounds, run_setup


def run_matrix(
    selection: Selection,
    overrides: run_setup.Overrides,
    building: BuildOptions | None,
    resume: bool,
    progress: Progress,
) -> Run:
    """Without `building`, only the cells that are already built are measured."""
    machine = Machine()
    start = run_setup.start(
        "bench", selection, overrides, resume, machine, progress, bool(building)
    )
    plan = start.plan
    announce(plan, progress)
    cells = (
        build_cells(plan, machine, building, progress)
        if building
        else find_built_cells(plan, machine, progress)
    )
    if start.resumed:
        run = run_setup.with_rebuilt_cells(start.resumed, cells)
    else:
        run = run_setup.new_run(plan, cells, start.options, selection.file)
    return rounds.measure(
        run, plan, Results(selection.results_folder).folder(run.header.id), machine, progress
    )

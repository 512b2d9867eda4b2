"""This machine against itself: two identical cells, measured like any others."""

import importlib.util
import json
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median

from ..analysis.analyse import analyse
from ..analysis.cells import summarize
from ..analysis.sensitivity import sensitivities
from ..build.cells import find_built_cells
from ..hosts.machine import Machine
from ..measure.rounds import measure
from ..measure.run_setup import Overrides, new_run, options_for
from ..model.cell import Cell
from ..model.errors import MatrixError
from ..model.progress import Progress
from ..model.run import MAX_ROUNDS, Run
from ..model.text import counted
from ..plan.planning import Plan, Selection, make_plan
from ..report.listing import Listing
from ..report.notes import cell_notes, context_line
from ..report.wording import percent
from ..runtimes.host import WORKER_FOLDER
from ..store.runs import RunFolder

_COPY = "env.MATRIX_COPY"


def _first_built(
    selection: Selection, machine: Machine, progress: Progress
) -> tuple[Plan, Cell | None]:
    plan = make_plan(selection, machine)
    plan = replace(plan, cells=[cell for cell in plan.cells if cell.status == "planned"][:1])
    return plan, next(
        (cell for cell in find_built_cells(plan, machine, progress) if cell.environment), None
    )


def _this_interpreter(folder: Path, selection: Selection) -> Selection:
    has_torch = importlib.util.find_spec("torch")
    matrix = {
        "runtime": "venv",
        "device": "auto" if has_torch else "cpu",
        "axes": {"python": sys.executable, "install": "preinstalled"},
        "benchmarks": [
            "builtin:quick"
            if has_torch
            else {"file": str(WORKER_FOLDER / "suite/plain.py"), "cores": 1}
        ],
    }
    (folder / "matrix.yaml").write_text(json.dumps(matrix))
    return replace(selection, file=folder / "matrix.yaml")


def _listing(run: Run) -> Listing:
    found, cells = sensitivities(run), summarize(run)
    sizes = [each.smallest for each in found if each.smallest]
    if not sizes:
        raise MatrixError(
            "\n".join(["too little was measured to tell the noise", *cell_notes(cells)])
        )
    findings = analyse(run).findings
    lead = [
        f"The smallest change that this machine can detect is about {percent(median(sizes))} "
        f"({percent(min(sizes))} to {percent(max(sizes))}, by benchmark).",
        f"Comparing one environment with itself raised {counted(len(findings), 'false alarm')}.",
        context_line(run, cells),
    ]
    rows = [
        [each.benchmark, percent(each.spread), percent(each.smallest) if each.smallest else "-"]
        for each in found
    ]
    notes = [
        f"A change of that size between two cells is found 9 times in 10, in {MAX_ROUNDS} rounds.",
        *cell_notes(cells),
    ]
    data = {
        "smallest_change": median(sizes),
        "findings": [f.benchmark for f in findings],
        "benchmarks": list(map(asdict, found)),
    }
    return Listing(lead, ["benchmark", "spread", "smallest change"], rows, notes, lambda: data)


def measure_noise(
    selection: Selection, rounds: int, machine: Machine, progress: Progress
) -> Listing:
    """With the matrix's baseline cell where that is built, and otherwise with this interpreter."""
    with tempfile.TemporaryDirectory(prefix="matrix-noise-") as scratch:
        plan, cell = (
            _first_built(selection, machine, progress) if selection.file.exists() else (None, None)
        )
        if plan is None or cell is None:
            progress.say("No built matrix is here, so this measures the running Python.")
            plan, cell = _first_built(
                _this_interpreter(Path(scratch), selection), machine, progress
            )
        if cell is None:
            raise MatrixError(
                f"{sys.executable} can't run benchmarks; check that torch imports in it"
            )
        copies = [replace(cell, axes={**cell.axes, _COPY: name}) for name in "ab"]
        plan = replace(plan, axes={**plan.axes, _COPY: ("a", "b")})
        run = new_run(
            plan,
            copies,
            options_for(plan, selection, Overrides(rounds=rounds)),
            selection.file,
            "noise",
        )
        return _listing(measure(run, plan, RunFolder(Path(scratch, "run")), machine, progress))

"""What was found out about a user's script: its steps, and whether its output could be compared."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from ..analysis.outputs import steady_output
from ..analysis.whole_job import longest_runs, tolerance_of
from ..model.benchmark import CommandTask, ServeTask
from ..model.findings import Comparison
from ..model.run import SAMPLES_NEEDED, Process, Result, Run
from ..model.text import duration, listed
from ..stats.occasional import LEAST_PROCESSES
from .wording import cost_text, figures, with_unit

_MOST_SCRIPTS = 6
_STEPS = {
    "optimizer": "one update by {}",
    "batch": "one batch from the DataLoader over {}",
    "module": "one call of {}",
    "call": "one call of {}",
}


def _span(
    cells: Sequence[Sequence[Result]], figure: str, text: Callable[[float], str]
) -> str | None:
    """From the lowest cell's typical figure to the highest cell's."""
    known = ([v for result in cell if (v := getattr(result, figure)) is not None] for cell in cells)
    typical = [median(values) for values in known if values]
    return " to ".join(dict.fromkeys(map(text, (min(typical), max(typical))))) if typical else None


def _of_its_tokens(cells: Sequence[Sequence[Result]]) -> dict[str, str | None]:
    def seconds(value: float) -> str:
        return with_unit(value, None, value)

    return {
        "the first token took {}": _span(cells, "first_token", seconds),
        "each later one {}": _span(cells, "per_token", seconds),
    }


def _server_note(task: ServeTask, cells: Sequence[Sequence[Result]]) -> str:
    how = f"{task.rate:g} a second" if task.rate else f"{task.concurrency} at a time"
    made = "tokens" if cells[0][0].tokens else "requests"
    clauses = _of_its_tokens(cells)
    for name in SAMPLES_NEEDED:
        own = ([v for result in cell if (v := result.percentile(name))] for cell in cells)
        ends = sorted(median(values) for values in own if values)
        texts = dict.fromkeys(with_unit(end, None, end) for end in ends[:1] + ends[-1:])
        clauses[f"{name} was {{}}"] = " to ".join(texts)
    clauses[f"it served {{}} {made} a second"] = _span(cells, "throughput", figures)
    rest = listed([clause.format(span) for clause, span in clauses.items() if span], most=6)
    return (
        f"{task.name} is the mean latency of a request, sent {how}. {rest[:1].upper()}{rest[1:]}."
    )


def _step_note(name: str, cells: Sequence[Sequence[Result]], on_gpu: bool) -> str:
    def megabytes(size: float) -> str:
        return cost_text(size, "memory", None, size)

    clauses = {
        "its first step took {}": _span(cells, "first_call", lambda s: with_unit(s, None, s)),
        **_of_its_tokens(cells),
        "the GPU was idle for {} of a step": _span(cells, "gpu_idle", lambda part: f"{part:.0%}"),
        "its peak GPU memory was {}" if on_gpu else "its peak memory was {}": _span(
            cells, "memory", megabytes
        ),
        "its peak host memory was {}": _span(cells, "host_memory", megabytes),
    }
    step = _STEPS[str((first := cells[0][0]).step)].format(first.step_of)
    if len(first.parts) > 1:
        step += f", on average over the {len(first.parts)} {first.part_noun}s that it takes in turn"
    elif first.parts:
        step += f", in {first.part_noun} number {first.parts[0]}"
    rest = listed([clause.format(span) for clause, span in clauses.items() if span], most=6)
    return f"A step of {name} is {step}, data loading included. {rest[:1].upper()}{rest[1:]}."


def coverage_lines(run: Run, checked: Sequence[Comparison] = ()) -> Iterator[str]:
    """What an all-clear has seen of each script, and of the processes."""
    by_name, options = defaultdict(list), run.header.options
    for process in longest_runs(run).counted_processes():
        for name, whole in process.undisturbed.items():
            by_name[name].append(whole)
    agrees = f"to within {tolerance_of(options) * 100:.2g}%"
    for name, runs in list(by_name.items())[:_MOST_SCRIPTS]:
        steps, seconds = min(each.steps for each in runs), min(each.whole_run for each in runs)
        if any(each.is_cut for each in runs):
            yield (
                f"That covers the first {steps:,} steps of {name}, or {duration(seconds)}, which "
                f"also agree {agrees} when undisturbed. A longer `watch` covers more."
            )
        else:
            yield f"That covers all of {name}, which also agrees {agrees} when undisturbed."
    fewest = min((c.rounds * len(c.pairs) for c in checked if c.state != "inert"), default=math.inf)
    if options.covers_whole_jobs and fewest < LEAST_PROCESSES:
        yield (
            f"With {fewest} processes a side, an occasional slow one may have been missed. "
            f"It takes {LEAST_PROCESSES} to rule out one in three."
        )


def script_notes(run: Run) -> Iterator[str]:
    scripts = [task for task in run.header.tasks if isinstance(task, CommandTask)]
    by_cell: dict[str, list[Process]] = defaultdict(list)
    servers = [task for task in run.header.tasks if isinstance(task, ServeTask) and task.requests]
    for process in run.counted_processes() if scripts or servers else ():
        by_cell[process.cell].append(process)

    def results(name: str, processes: list[Process]) -> list[Result]:
        return [r for p in processes if (r := p.results.get(name)) and r.samples]

    for name in [task.name for task in scripts if task.steps][:_MOST_SCRIPTS]:
        if cells := [own for processes in by_cell.values() if (own := results(name, processes))]:
            yield _step_note(name, cells, run.header.options.device != "cpu")
    for task in servers[:_MOST_SCRIPTS]:
        if cells := [
            own for processes in by_cell.values() if (own := results(task.name, processes))
        ]:
            yield _server_note(task, cells)
    unsteady = [
        task.name
        for task in scripts
        for name in list(task.reports)[:1]
        if task.output
        and any(len(results(name, p)) > 1 and not steady_output(p, name) for p in by_cell.values())
    ]
    if unsteady:
        yield (
            f"The output of {listed(unsteady)} differs between runs of the same cell, so it was "
            "not compared there. Seed the script, or narrow `output`."
        )

"""Timings that no verdict may rest on, with the reason. Each reason follows "it was"."""

from collections import defaultdict
from statistics import median

from ..model.run import Result, Run

PROFILED = "timed under a profiler, which distorts timings; take the profiler out"
_SAME_LENGTH = 1.02
_TWO_METHODS = "measured by versions of torch-matrix that time it differently; measure it again"


def _steps_of(result: Result) -> str:
    """An optimizer or a dataset may well have another name in another version of a library."""
    words = {"optimizer": "optimizer steps", "batch": "batches", "request": "requests"}
    steps = words.get(result.step or "", f"calls of {result.step_of}")
    if len(result.parts) > 1:
        return f"{steps} of {len(result.parts)} {result.part_noun}s in turn"
    return f"{steps} of {result.part_noun} number {result.parts[0]}" if result.parts else steps


def doubts_of(run: Run) -> dict[tuple[str, str], str]:
    """By cell and benchmark."""
    found = {}
    methods: dict[str, dict[str, int]] = defaultdict(dict)  # the latest, as a run may be resumed
    steps: dict[str, set[str]] = defaultdict(set)
    for process in run.counted_processes():
        for name, result in process.results.items():
            if doubt := PROFILED if result.profiled else result.doubt:
                found[process.cell, name] = doubt
            if result.samples:
                methods[name][process.cell] = result.method
            if result.step:
                steps[name].add(_steps_of(result))
    for name, by_cell in methods.items():
        if len(set(by_cell.values())) > 1:
            found |= {(cell, name): _TWO_METHODS for cell in by_cell}
        elif len(steps[name]) > 1:
            first, second, *_ = sorted(steps[name])
            reason = (
                f"timed by {first} in one process and by {second} in another; give `steps` a "
                "number, or time it by a `metric`"
            )
            found |= {(cell, name): reason for cell in by_cell}
    return found


def other_lengths(run: Run) -> dict[tuple[str, str], str]:
    """By cell and benchmark: replies that are always shorter or longer than the first cell's."""
    tokens: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for process in run.counted_processes():
        for name, result in process.results.items():
            if result.tokens:
                tokens[name][process.cell].append(result.tokens)
    found = {}
    for name, by_cell in tokens.items():
        first = next((by_cell[cell.id] for cell in run.header.cells if cell.id in by_cell), [])
        for cell, own in by_cell.items() if first else ():
            if max(min(own) / max(first), min(first) / max(own)) > _SAME_LENGTH:
                found[cell, name] = (
                    f"timed on replies of another length ({median(own):.3g} tokens against "
                    f"{median(first):.3g}); fix their length, as with max_tokens and ignore_eos"
                )
    return found

"""How many steps apart a script's long steps are, such as those that hold an evaluation."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median_low

from ..model.run import Process, Result


def usual_cycle(results: Iterable[Result]) -> int:
    """0 unless most of a cell's processes had one, since two hiccups can look like a cycle."""
    return median_low(result.cycle or 0 for result in results)


def cycles_in(processes: Iterable[Process]) -> dict[str, int]:
    """By benchmark: the longest that any cell has."""
    results, longest = defaultdict(list), dict[str, int]()
    for process in processes:
        for name, result in process.results.items():
            if result.step:
                results[name, process.cell].append(result)
    for (name, _), own in results.items():
        if (cycle := usual_cycle(own)) > longest.get(name, 0):
            longest[name] = cycle
    return longest

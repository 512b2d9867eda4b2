"""Whether each change of value has had enough processes to meet an occasional slow one."""

from collections.abc import Iterator, Sequence

from ..model.findings import NotCompared, Tally
from ..model.run import Options
from ..model.text import counted
from ..stats.occasional import LEAST_PROCESSES, processes_needed, slow_processes
from .pairs import DecidedSeries


def tallies(timed: Sequence[DecidedSeries]) -> Iterator[Tally]:
    for each in timed:
        logs = each.series.logs
        for move in (move for move in each.design.moves if not each.inert[move.places].all()):
            pairs = list(zip(move.old, move.new, strict=True))
            counts = [slow_processes(logs[old], logs[new]) for old, new in pairs]
            cells = dict.fromkeys(each.ids[row] for pair in pairs for row in pair)
            totals = (sum(column) for column in zip(*counts, strict=True))
            if (tally := Tally(each.series.benchmark, tuple(cells), *totals)).processes:
                yield tally


def too_few_processes(timed: Sequence[DecidedSeries], options: Options) -> list[NotCompared]:
    """Whoever sets the number of rounds chooses how rare a slow process they may miss."""
    found, least = [], min(LEAST_PROCESSES, options.rounds or options.max_rounds)
    for tally in tallies(timed) if options.covers_whole_jobs else ():
        if tally.processes >= processes_needed(least, tally.slow_before, tally.slow_after):
            continue
        reason = f"measured in {counted(tally.processes, 'process')} a side, too few to have met "
        reason += "an occasional slow one"
        if tally.slow_after > tally.slow_before:
            reason = f"far slower in {tally.slow_after} of {tally.processes} processes, which "
            reason += "may be no accident; run more rounds"
        found.append(NotCompared(tally.benchmark, "time", reason, tally.cells))
    return found

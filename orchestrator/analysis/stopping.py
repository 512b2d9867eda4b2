"""Where the next round should go, or why there should be none."""

from collections import Counter
from collections.abc import Collection

from ..model.benchmark import benchmark_names
from ..model.findings import Advice
from ..model.hosts import LOCAL
from ..model.run import FIRST_LOOK, Run
from .analyse import analyse

_FIRST_GIVING_UP = 6  # rounds; with fewer, the noise itself is too poorly known


def _short_of(
    rounds: int, run: Run, given_up: Collection[tuple[str, str | None]], host: str
) -> frozenset[str]:
    """Benchmarks that a cell missed rounds of, as when a resumed run mends a failure."""
    processes = run.counted_processes()
    counts = Counter(
        (p.cell, name) for p in processes for name, r in p.results.items() if r.status == "ok"
    )
    skipped = {
        (p.cell, name) for p in processes for name, r in p.results.items() if r.status == "skipped"
    }
    skipped_cells = {p.cell for p in run.processes if p.status == "skipped"}
    cells = [
        c.id
        for c in run.header.cells
        if c.is_ready
        and c.host == host
        and c.id not in skipped_cells
        and (c.id, None) not in given_up
    ]
    return frozenset(
        name
        for name in benchmark_names(run.header.tasks)
        for cell in cells
        if counts[cell, name] < rounds
        and (cell, name) not in given_up
        and (cell, name) not in skipped
    )


def advise(
    run: Run, given_up: Collection[tuple[str, str | None]] = (), host: str = LOCAL
) -> Advice:
    """`given_up` holds the (cell, benchmark) pairs that won't be tried again; None is all."""
    options, done = run.header.options, run.rounds_on(host)
    names = benchmark_names(run.header.tasks)
    least = options.rounds or min(FIRST_LOOK, options.max_rounds)
    if done < least:
        return Advice(frozenset(names))
    if behind := _short_of(least, run, given_up, host):
        return Advice(behind)
    if options.rounds:
        return Advice(frozenset(), "rounds")
    comparisons = analyse(run, only_checked=True).comparisons
    unclear = [c for c in comparisons if c.state == "unclear" and c.metric in options.check]
    if not unclear:
        return Advice(frozenset(), "settled")
    if done >= options.max_rounds:
        return Advice(frozenset(), "limit")
    worth_more = [
        c for c in unclear if c.hopeful or (c.why == "noise" and c.rounds < _FIRST_GIVING_UP)
    ]
    # Another host's own comparisons gain nothing from rounds here.
    hosts = {cell.id: cell.host for cell in run.header.cells}
    worth_more = [c for c in worth_more if c.pairs > 1 or host in map(hosts.get, c.ends)]
    # Any benchmark will do to see a process start.
    wanted = frozenset(names[0] if c.metric == "startup" else c.benchmark for c in worth_more)
    return Advice(wanted, "futile")

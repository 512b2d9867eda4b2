"""Where the next round should go, or why there should be none."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ..model.benchmark import benchmark_names
from ..model.findings import Advice, Finding
from ..model.hosts import LOCAL
from ..model.metrics import METRICS
from ..model.run import FIRST_LOOK, Run
from ..stats.budget import Decision
from ..stats.pairs import MIN_ROUNDS
from .attribution import Attribution
from .observed import Observed
from .occasional import too_few_processes
from .pairs import DecidedSeries, decide, to_be_cleared
from .whole_job import compare_whole_jobs


def _short_of(
    rounds: int, run: Run, given_up: Collection[tuple[str, str | None]], host: str
) -> frozenset[str]:
    """Benchmarks that a cell missed rounds of, as when a resumed run mends a failure."""
    cells = [c.id for c in run.header.cells if c.is_ready and c.host == host]
    processes = run.counted_processes() if cells else []
    counts = Counter(
        (p.cell, name) for p in processes for name, r in p.results.items() if r.status == "ok"
    )
    skipped = {
        (p.cell, name) for p in processes for name, r in p.results.items() if r.status == "skipped"
    }
    skipped_cells = {p.cell for p in run.processes if p.status == "skipped"}
    cells = [cell for cell in cells if cell not in skipped_cells and (cell, None) not in given_up]
    return frozenset(
        name
        for name in benchmark_names(run.header.tasks)
        for cell in cells
        if counts[cell, name] < rounds
        and (cell, name) not in given_up
        and (cell, name) not in skipped
    )


def _open_cells(decided: DecidedSeries, host: str) -> set[str]:
    """Those whose pairs would gain from a round here. Another host's own pairs would not."""
    pairs, is_here = decided.decisions.pairs, decided.design.hosts == host
    gains = decided.decisions.worth_more_rounds & (is_here[pairs.old] | is_here[pairs.new])
    rows = {*pairs.old[gains].tolist(), *pairs.new[gains].tolist()}
    # A cell's drift is told by others of its own host, and on another host it has no partner.
    rows = set(range(len(is_here))) if (gains & pairs.unpaired).any() else rows
    return {decided.series.cells[row].id for row in rows}


def _certain(decided: DecidedSeries, observed: Observed) -> Iterator[Finding]:
    """While pairs are open, a cause may yet gain or lose a condition. One in all pairs can't."""
    is_over = not decided.decisions.worth_more_rounds.any()
    if (decided.decisions.decision >= Decision.SLOWER).any():
        for finding in Attribution(decided).findings():
            is_plain = finding.cause.keys() == finding.old.keys()
            if is_over or (is_plain and finding.pairs_agreeing == len(finding.pairs)):
                yield observed.completed(finding)


def _before_an_all_clear(
    run: Run, checked: Sequence[DecidedSeries], observed: Observed, host: str, is_last: bool
) -> Advice | None:
    """Where the timed rounds found nothing: undisturbed runs, and then enough processes."""
    cleared, here = to_be_cleared(run, checked), {c.id for c in run.header.cells if c.host == host}
    whole = compare_whole_jobs(run, cleared, observed)
    failed = {
        (p.cell, n) for p in run.processes for n, r in p.results.items() if r.status == "failed"
    }
    cells = {
        name: frozenset(own & here)
        for name, own in whole.open_cells.items()
        if own & here and not any((cell, name) in failed for cell in own)
    }
    if whole.findings and run.header.kind != "nightly":
        return None
    if cells:
        return Advice(
            frozenset(cells), cells=cells, undisturbed={n: whole.watches[n] for n in cells}
        )
    blamed = {finding.ends[1] for finding in whole.findings}
    all_but = [e for e in cleared if e.decisions.no_slower.all() and e.ids[-1] not in blamed]
    if is_last or (len(all_but) < len(cleared) and run.header.kind != "nightly"):
        return None
    for few in too_few_processes(all_but, run.header.options):
        if own := here.intersection(few.cells):
            cells[few.benchmark] = frozenset(own.union(cells.get(few.benchmark, ())))
    return Advice(frozenset(cells), cells=cells) if cells else None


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
    if options.rounds and (options.rounds < MIN_ROUNDS or not options.covers_whole_jobs):
        return Advice(frozenset(), "rounds")
    checked = decide(run, observed := Observed(run), checked=True)
    wanted: dict[str, frozenset[str]] = {}
    for each in checked:
        # Any benchmark will do to see a process start.
        name = names[0] if METRICS[each.series.metric].of_process else each.series.benchmark
        if cells := _open_cells(each, host):
            wanted[name] = frozenset(cells.union(wanted.get(name, ())))
    is_last = done >= (options.rounds or options.max_rounds)
    if is_last or not wanted:
        if more := _before_an_all_clear(run, checked, observed, host, is_last):
            return more
        if options.rounds:
            return Advice(frozenset(), "rounds")
        why = "limit" if is_last else "futile"
        return Advice(frozenset(), "settled" if all(each.is_settled for each in checked) else why)
    # A nightly words its findings by what has moved, and only its report knows that.
    told = checked if run.header.kind == "bench" else []
    findings = tuple(finding for each in told for finding in _certain(each, observed))
    return Advice(frozenset(wanted), cells=wanted, findings=findings)

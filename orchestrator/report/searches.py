"""What `bisect` and `isolate` found, in sentences and a table."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..model.answer import Answer, Bisection, Isolation, Step
from ..model.run import Run
from ..model.text import counted, listed
from ..spec.values import parse_torch
from .cells import CellSummary
from .pivot import Pivot
from .statements import effect, moved_with, statement
from .wording import changes, direction, quantity, settings, value_text

_MOST_COLUMNS = 4


def _no_gap(answer: Answer, run: Run, between: str) -> str:
    if answer.verdict == "none":
        return f"No change of {run.header.options.threshold * 100:g}% or more between {between}."
    if not answer.complete:
        return f"Unclear: {between} could not both be measured."
    return (
        f"Unclear: no change between {between} stands out from the noise, so nothing was searched."
    )


def _about(step: Step, bisection: Bisection) -> Iterator[str]:
    if step.commit:
        forward = not step.commit.startswith(step.last_good.rpartition("#")[2])
        lead = "First bad commit" if forward else "The bad side lacks only"
        yield f"  {lead}: {step.commit[:10]} {step.subject}"
    elif step.commits:
        yield f"  Commits: {step.commits[0][:10]}..{step.commits[1][:10]}"
    if step.untested:
        names = listed([value_text(candidate) for candidate in step.untested])
        yield f"  The cause may be any of those between, which could not be measured: {names}."
    if bisection.axis == "torch" and parse_torch(step.first_bad).kind in ("release", "nightly"):
        ends = f"--good {shlex.quote(step.last_good)} --bad {shlex.quote(step.first_bad)}"
        yield f"  To find the commit: matrix bisect torch {ends} --compile"


def bisect_lines(run: Run, answer: Answer, bisection: Bisection) -> Iterator[str]:
    axis = bisection.axis
    if not bisection.ends:
        yield _no_gap(
            answer, run, f"{axis} {value_text(bisection.good)} and {value_text(bisection.bad)}"
        )
    pairs = defaultdict(list)
    for step, finding in zip(bisection.steps, answer.findings, strict=True):
        pairs[step.last_good, step.first_bad].append((step, finding))
    for (good, bad), found in pairs.items():
        effects = [
            effect(finding, step.share if step.share < 0.8 else None) for step, finding in found
        ]
        yield f"{changes({axis: good}, {axis: bad})[0]} makes {listed(effects, most=4)}."
        yield from filter(None, [moved_with(found[0][1])])
        yield from _about(found[0][0], bisection)
    sizes = {(end.benchmark, end.metric): end.ratio for end in bisection.ends}
    for left in bisection.unresolved:
        where = f"{axis} {value_text(left.good)} and {value_text(left.bad)}"
        ratio = sizes.get((left.benchmark, left.metric))
        size = f", {direction(ratio, left.metric)} in all," if ratio else ""
        yield f"The change in {left.benchmark}{size} lies between {where}" + (
            "; the budget ran out."
            if left.why == "budget"
            else ", but no one step was confirmed to hold most of it."
        )


def path_table(bisection: Bisection) -> Pivot:
    rows = [
        [
            value_text(p.candidate),
            p.benchmark,
            direction(p.ratio) if p.ratio else "",
            p.side,
            str(p.left),
        ]
        for p in bisection.path
    ]
    ends = [
        [value_text(bisection.bad), end.benchmark, direction(end.ratio, end.metric), "bad", ""]
        for end in bisection.ends
    ]
    header = [bisection.axis, "", f"against {value_text(bisection.good)}", "", "left"]
    return Pivot(header, ends + rows, [False, False, True, False, True], [])


def isolate_lines(run: Run, answer: Answer, isolation: Isolation) -> Iterator[str]:
    if not isolation.accounts:
        yield _no_gap(answer, run, "the good and the bad cell")
    for account in isolation.accounts:
        name, whole = account.benchmark, direction(account.ratio, account.metric)
        own = [f for f in answer.findings if (f.benchmark, f.metric) == (name, account.metric)]
        if not own:
            why = "no set of them was confirmed" if answer.complete else "the budget ran out"
            yield f"{name} is {whole} with {counted(len(isolation.good), 'difference')}, but {why}."
            continue
        for finding in own:
            yield from statement([finding], with_context=finding is own[0], with_pairs=False)
        shares = ", ".join(f"{axes} {share:.0%}" for axes, share in account.shares.items())
        yield f"  That is {account.explained:.0%} of the whole change ({whole})" + (
            f". Shares: {shares}." if len(account.shares) > 1 else "."
        )
        for group in account.inseparable:
            yield f"  {listed(group)} could not be told apart."
        if account.needed:
            needed = listed(settings({axis: isolation.bad[axis] for axis in account.needed}))
            yield f"  It could be tested only together with {needed}."
        if account.cleared:
            yield f"  Not needed for it: {', '.join(account.cleared)}."


def cells_table(run: Run, answer: Answer, cells: Sequence[CellSummary]) -> Pivot:
    """Each cell by how it differs from the good one."""
    tasks = {name: task for task in run.header.tasks for name in task.reports}
    names = list(dict.fromkeys(f.benchmark for f in answer.findings if f.benchmark in tasks))
    names = (names or list(tasks))[:_MOST_COLUMNS]
    good, rows = cells[0], []
    for i, summary in enumerate(cells):
        other = {a: v for a, v in summary.cell.axes.items() if v != good.cell.axes[a]}
        row = [("good", "bad")[i] if i < 2 else f"good + {' '.join(settings(other))}"]
        for name in names:
            measured, first = summary.benchmarks.get(name), good.benchmarks.get(name)
            if measured and measured.seconds:
                scale = first and first.seconds
                row.append(quantity(measured.seconds, tasks[name], scale or measured.seconds))
            else:
                row.append(
                    measured.status
                    if measured
                    else "-"
                    if summary.status == "ok"
                    else summary.status
                )
        rows.append(row)
    return Pivot(["", *names], rows, [False, *[True] * len(names)], [])

"""ISSUE.md: the bug report for upstream. Pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...model.answer import BisectStep, Call, Explanation, Gap, Work
from ...model.axes import family
from ...model.findings import Finding
from ...model.fingerprint import Differences, could_matter, flattened
from ...model.text import listed, redact
from ...report import markdown
from ...report.calls import call_lines, call_title
from ...report.explanation import cure_name, cure_outcome, work_table
from ...report.snippets import line_for
from ...report.statements import statement
from ...report.wording import changes, contrasted, direction, interval_text, value_text, with_unit
from .sides import Launch, ReproSide

MINIMAL = "minimal.py"

_FACTS = ("torch", "commit", "python", "system", "cpu")
_GPU_FACTS = ("cuda", "cudnn", "cublas", "gpu", "driver")
_MOST_DIFFERENCES = 25
_PACKAGE_LINE = re.compile(r"\[(?:pip3?|conda)\] ([\w.-]+)")


@dataclass(frozen=True)
class Minimal:
    script: str
    call: Call
    gap: Gap  # of the script itself
    works: tuple[Work, ...]  # its kernels, or on a CPU its operators
    packages: frozenset[str]  # that it needs


@dataclass(frozen=True)
class Evidence:
    explanation: Explanation
    minimal: Minimal | None
    reports: tuple[str | None, ...]  # collect_env's, of each side
    first_bad: tuple[str, BisectStep] | None  # with its axis


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _about_the_minimal(
    minimal: Minimal, finding: Finding, sides: Sequence[ReproSide]
) -> Iterator[str]:
    gap, (good, bad) = minimal.gap, (side.cell.axes for side in sides)
    named = {a: good[a] for a in finding.cause if a != "python" or "/" not in f"{good[a]}{bad[a]}"}
    torches = [side.seen.get("torch") for side in sides]
    moved = changes(named, bad) or changes({"torch": torches[0]}, {"torch": torches[1]})
    is_named = named or torches[0] != torches[1]
    where = f"after {listed(moved)}" if is_named else "in one of two environments"
    yield f"# {markdown.escaped(f'{call_title(minimal.call)} is {direction(gap.ratio)} {where}')}"
    yield _fenced(minimal.script, "python")
    rows, whole = [], max(finding.ratio, 1 / finding.ratio)
    for side, cost in zip(sides, gap.costs, strict=True):
        lines = (line_for(axis, value, None) for axis, value in side.own_conditions.items())
        time = with_unit(cost, None, min(gap.costs))
        rows.append([side.name, str(side.seen.get("torch")), time, "; ".join(filter(None, lines))])
    width = 4 if any(row[3] for row in rows) else 3
    yield markdown.table(["", "torch", "a call", "run with"][:width], [r[:width] for r in rows])
    yield (
        f"That is {direction(gap.ratio)} ({interval_text(gap.ratio, gap.interval)}). In the "
        f"workload where it was found, which is {direction(whole)}, this call accounts for "
        f"{minimal.call.share:.0%} of the lost time."
    )


def _about_the_benchmark(
    finding: Finding, sides: Sequence[ReproSide], found: Explanation, source: tuple[str, str]
) -> Iterator[str]:
    title = next(statement([finding], with_context=False, with_pairs=False)).rstrip(".")
    yield f"# {markdown.escaped(title)}"
    yield _fenced(*source)
    yield markdown.escaped(
        f"It costs {sides[0].cost} on the good side, and {sides[1].cost} on the bad one."
    )
    yield markdown.bullets(list(call_lines(found)))


def _since(axis: str, step: BisectStep) -> str:
    good, bad = value_text(step.last_good), value_text(step.first_bad)
    text = f"The first bad version is {axis} {bad}, and the last good one is {good}."
    if step.untested:
        text = f"It began after {axis} {good}, and by {bad}. Those between could not be measured."
    elif step.commit:
        text += f" The commit is {step.commit} ({step.subject})."
    return markdown.escaped(text)


def _work(evidence: Evidence, on_gpu: bool) -> Iterator[str]:
    found = evidence.explanation
    if minimal := evidence.minimal:  # the workload's own kernels may be named after its code
        works = {
            "kernels": (),
            "operators": (),
            "kernels" if on_gpu else "operators": minimal.works,
        }
        found = replace(found, is_whole=False, **works)  # type: ignore[arg-type]
    if (table := work_table(found)).rows:
        yield f"## {table.header[0].capitalize()}s"
        yield markdown.table([table.header[0], "good", "bad"], table.rows, table.figures)
        yield from table.footnotes
    if found.cures:
        rows = [
            [
                cure_name(c),
                "" if c.recovers is None else f"{round(100 * c.recovers)}%",
                cure_outcome(c),
            ]
            for c in found.cures
        ]
        yield "## Cures that were tried"
        yield markdown.table(["in the workload, on the bad side", "recovers", ""], rows)


def _versions(
    sides: Sequence[ReproSide], differences: Differences, evidence: Evidence, on_gpu: bool
) -> Iterator[str]:
    minimal, imported = evidence.minimal, evidence.explanation.imported
    used = minimal.packages if minimal else imported

    def could(fact: str) -> bool:
        if family(fact) != "pip":
            return could_matter(fact, on_gpu)
        is_for_a_gpu = fact.startswith(("pip.nvidia-", "pip.triton", "pip.cuda-"))
        return (not used or fact[4:] in used) and fact != "pip.torch" and on_gpu >= is_for_a_gpu

    facts = (*_FACTS, *(_GPU_FACTS if on_gpu else ()))
    rows = {fact: [flattened(side.seen).get(fact) for side in sides] for fact in facts}
    kept = [fact for fact in differences if could(fact)][:_MOST_DIFFERENCES]
    rows |= {fact: list(differences[fact]) for fact in kept}
    table = [[fact, *contrasted(values, 80)] for fact, values in rows.items() if any(values)]
    yield "## Versions"
    yield markdown.table(["", "good", "bad"], table)
    for side, report in zip(sides, evidence.reports, strict=True):
        lines = [
            line
            for line in (report or "").splitlines()
            if not (minimal and (named := _PACKAGE_LINE.match(line)) and named[1] not in used)
        ]
        if lines:
            yield f"<details><summary>collect_env, {side.name}</summary>"
            yield _fenced("\n".join(lines), "text")
            yield "</details>"


def issue(
    finding: Finding,
    sides: Sequence[ReproSide],
    differences: Differences,
    evidence: Evidence,
    launch: Launch,
    on_gpu: bool,
) -> str:
    data = f" It reads {', '.join(f'data/{n}' for n in launch.data)}, which is not included."
    runs_it = "In the attached folder, `python3 run.py` sets up both sides and prints their ratio."
    parts = [
        *(
            _about_the_minimal(evidence.minimal, finding, sides)
            if evidence.minimal
            else _about_the_benchmark(finding, sides, evidence.explanation, launch.source)
        ),
        _since(*evidence.first_bad) if evidence.first_bad else "",
        "Each side ran several times, by turns and in fresh processes. A range is a 95% interval. "
        + (runs_it if launch.is_in_the_folder else "The workload's own files are not included.")
        + (data if launch.data else ""),
        *_work(evidence, on_gpu),
        *_versions(sides, differences, evidence, on_gpu),
    ]
    return redact("\n\n".join(filter(None, parts))) + "\n"

"""One execution of a command -> a result for each of its benchmarks, or why it has none."""

from __future__ import annotations

import re
import signal
import sys
from typing import Iterable, Iterator, NamedTuple, Sequence

from .. import failures, fingerprint, overrides
from ..children import describe_exit
from ..guard.enclosure import Writes
from ..protocol import Failure, Figures, Job, TaskSpec, WholeRunFigures
from ..secrets import scrubbed
from . import printed
from .pipes import ProcessReport
from .timeline import FEWEST_STEPS, KINDS
from .unsynchronized import early_read, timed_between

_IGNORES_THE_HOOK = re.compile(r"(-\S+ )*-[bBdOqsuv]*[EI]")
_NAMES_PYTHON = re.compile(r"(^|[\s/])(python[\d.]*|torchrun)\b|\.py\b")
_STEP_WORDS = {
    "optimizer": "optimizer step",
    "call": "call",
    "batch": "batch",
    "module": "module call",
}
_INSTEAD = "remove `steps` to time it whole, or give a `metric` that reads what it prints"


class Execution(NamedTuple):
    code: int
    in_time: bool
    is_cut: bool  # ended by us, with enough steps
    seconds: float
    host_memory: int
    printed: str
    reports: Sequence[ProcessReport]
    hooked: set[int]  # the processes that ran our hook
    unhooked: Sequence[str]  # the arguments of those that didn't
    began: float = 0.0  # by the clock that its processes share with us
    is_abridged: bool = False  # what it printed
    writes: Writes = Writes()
    has_waited: bool = False  # for other cells, between its steps


def timed_processes(reports: Sequence[ProcessReport]) -> list[ProcessReport]:
    """Not their launchers or helpers, where those can be told apart. The main one comes first."""
    stepping = [(r, r.steps.kind, r.steps.figures) for r in reports if r.steps and r.steps.figures]
    if stepping:
        best = min((kind for _, kind, _ in stepping), key=KINDS.index)
        stepping.sort(key=lambda each: -(each[2]["mean"] or 0))  # the slowest rank sets the pace
        return [report for report, kind, _ in stepping if kind == best]

    def work(report: ProcessReport) -> tuple[int, float]:
        return report.gpu_memory or 0, report.cpu_seconds

    return sorted((r for r in reports if r.facts), key=work, reverse=True) or list(reports)


def _hidden_crash(execution: Execution) -> str | None:
    """As in `python train.py; echo done`. A probe for a package, or a helper, may rightly fail."""
    for report in execution.reports:
        is_probe = report.program == "-c" and len(execution.hooked) > 1
        if report.raised and not is_probe and report.parent not in execution.hooked:
            return str(report.raised)
    return None


def _crash(task: TaskSpec, execution: Execution, text: str) -> str | None:
    raised, code, command = failures.exception_in(text), execution.code, task.command
    # A pipeline's reader, such as `head`, may rightly stop before its writer does.
    lost_its_reader = code == 128 + signal.SIGPIPE or "BrokenPipeError" in text[-1000:]
    if execution.is_cut or (lost_its_reader and "|" in command):
        return None
    if not code:
        hidden = "||" not in command and _hidden_crash(execution)
        return (raised or hidden) if hidden else None
    if raised and code == 1:  # what Python exits with, which adds nothing
        return raised
    return f"{describe_exit(code)}: {raised or failures.last_words(text)}".rstrip(": ")


def _failure(task: TaskSpec, execution: Execution, text: str, gpus: int) -> Failure | None:
    if not execution.in_time:
        return Failure("timeout", f"timed out after {task.timeout:g} s")
    if not (crash := _crash(task, execution, text)):
        return None
    failure = Failure("crash", failures.with_gpu_advice(crash, text, gpus))
    return failures.with_guard_advice(failure, text, execution.writes.denied)


def _lost_hook(task: TaskSpec, job: Job, execution: Execution) -> str | None:
    needs = [f"set.{name}" for name in job.axes["set"]] + (["`steps`"] if task.steps else [])
    if not needs or any(report.facts for report in execution.reports):
        return None
    if any(map(_IGNORES_THE_HOOK.match, execution.unhooked)):
        return (
            f"{needs[0]} never reached it, since -I or -E makes Python skip our hook; remove that"
        )
    if not (execution.hooked or execution.unhooked) and _NAMES_PYTHON.search(task.command):
        return (
            f"{needs[0]} never reached it, since its Python started without our hook. Start it as "
            "plain `python`, or keep the path that it is given, as in PYTHONPATH=src:$PYTHONPATH"
        )
    return None


def _wrong_labels(timed: Sequence[ProcessReport], job: Job) -> Iterator[str]:
    for report in timed:
        settings = (report.facts or {}).get("settings", {})
        if problem := overrides.problem(job, report.modules, settings, report.variables):
            yield problem
        if job.gpus and not set(report.gpus) <= set(job.gpus):
            yield (
                "it set CUDA_VISIBLE_DEVICES itself, and so could run on a GPU that was not "
                "chosen. Take that out, and choose the card with --device cuda:N"
            )
    if job.compares_environments and timed and all(r.prefix != sys.prefix for r in timed):
        yield (
            f"it ran in {timed[0].python}, which is not the cell's Python, so the cell's "
            "environment was not measured. Start it as plain `python`"
        )


def _by_steps(execution: Execution, timed: Sequence[ProcessReport]) -> Figures | Failure:
    if not (seen := [report.steps for report in (*timed, *execution.reports) if report.steps]):
        why = (
            "it stepped no optimizer, drew no batch from a DataLoader, and called no module"
            if any(report.facts for report in execution.reports)
            else "it never imported torch"
        )
        return Failure("no steps", f"no steps were found, since {why}; {_INSTEAD}")
    if not (steps := seen[0]).figures:
        return Failure(
            "no steps",
            f"too few steps were found: it ended after {_STEP_WORDS[steps.kind]} number "
            f"{steps.taken}, and timing needs {FEWEST_STEPS} besides the first and any that "
            f"compile. Make it run longer, or {_INSTEAD}",
        )
    if execution.has_waited and len(timed) > steps.ranks:
        raise printed.Unreadable("several of its processes take steps, so it can't take turns")
    return {**steps.figures, "step": steps.kind, "step_of": steps.name}


def _by_metric(
    task: TaskSpec, group: str | None, execution: Execution, timed: Sequence[ProcessReport]
) -> Figures:
    metric = printed.read_metric(execution.printed, task, group, execution.seconds)
    for report in timed:
        if ends := timed_between(report.clocks, metric):
            metric["timed_between"] = ends
        if where := early_read(report.clocks, metric):
            metric["doubt"] = (
                f"timed by a clock that was read while the GPU still had work, at {where}; call "
                "torch.cuda.synchronize() before that line, or use `steps: auto`"
            )
    return metric


def _figures(
    task: TaskSpec, group: str | None, execution: Execution, timed: Sequence[ProcessReport]
) -> Figures | Failure:
    if execution.is_abridged and (task.metric or task.output):
        raise printed.Unreadable(
            "it printed over 256 MB, which is too much to search for figures; make it print less"
        )
    if task.steps:
        found = _by_steps(execution, timed)
    elif task.metric:
        found = _by_metric(task, group, execution, timed)
    else:
        ours = max((report.own_seconds for report in execution.reports), default=0.0)
        found = {"samples": [execution.seconds - ours], "is_time": True}
    if task.output and not isinstance(found, Failure):
        found["output"] = printed.read_output(execution.printed, task.output, bool(task.steps))
    return found


def _about_the_processes(job: Job, execution: Execution, timed: Sequence[ProcessReport]) -> Figures:
    facts, on_gpu = (timed[0].facts if timed else None) or {}, job.device == "cuda"
    gpu_memory = max((report.gpu_memory or 0 for report in timed), default=0) or None
    return {
        "loaded": facts,
        "output": timed[0].learned if timed else None,
        "settings": facts.get("settings", {}),
        "variables": fingerprint.telling_changes(timed[0].variables if timed else {}, job),
        "memory": gpu_memory if on_gpu else execution.host_memory,
        "host_memory": execution.host_memory if on_gpu else None,
        "profiled": any((report.facts or {}).get("profiled") for report in execution.reports),
    }


def checked_labels(
    task: TaskSpec, job: Job, execution: Execution, timed: Sequence[ProcessReport]
) -> Figures | Failure:
    """What all of its benchmarks share, unless it didn't run as its cell says."""
    job = job._replace(gpus=job.gpus[: task.gpus])
    if refusal := _lost_hook(task, job, execution) or next(_wrong_labels(timed, job), None):
        return Failure("refusal", refusal)
    shared = _about_the_processes(job, execution, timed)
    return {**shared, "timed_seconds": execution.seconds / len(task.reports)}


def results(
    task: TaskSpec, job: Job, execution: Execution, secrets: Iterable[str]
) -> dict[str, Figures | Failure]:
    timed, text = timed_processes(execution.reports), scrubbed(execution.printed, secrets)
    failure = next((report.problem for report in execution.reports if report.problem), None)
    failure = failure or _failure(task, execution, text, len(job.gpus[: task.gpus]))
    shared = failure or checked_labels(task, job, execution, timed)
    if isinstance(shared, Failure):
        return dict.fromkeys(task.reports, shared)

    def result(group: str | None) -> Figures | Failure:
        try:
            found = _figures(task, group, execution, timed)
        except printed.NoMatch as error:
            ended = " before it was ended, with enough steps" if execution.is_cut else ""
            shown = f": {lines}" if (lines := printed.last_lines(text)) else " nothing"
            return Failure("refusal", f"{error}{ended}. It printed{shown}")
        except printed.Unreadable as error:
            return Failure("refusal", str(error))
        return found if isinstance(found, Failure) else {**shared, **found}

    return {name: result(group) for name, group in task.reports.items()}


def whole_run(
    task: TaskSpec, execution: Execution, secrets: Iterable[str]
) -> WholeRunFigures | Failure:
    """Of an undisturbed run: the seconds of each part of it."""
    if failure := _failure(task, execution, scrubbed(execution.printed, secrets), gpus=0):
        return failure._replace(text=f"{failure.text}, when it ran on past the timed steps")
    if not (stepping := [(r, r.moments) for r in execution.reports if r.moments]):
        return {"whole_run": execution.seconds}
    report, seen = max(stepping, key=lambda each: (each[1].steps, each[0].cpu_seconds))
    began = execution.began + report.own_seconds_before
    ended = seen.stuck_until or seen.last_ended
    whole = ended - began if seen.is_cut else execution.seconds - report.own_seconds
    has_an_end = seen.stuck_until or not seen.is_cut
    return {
        "whole_run": whole,
        "steps": seen.steps,
        "is_cut": seen.is_cut,
        "set_up": seen.work_began - began,
        "first_step": seen.first_ended - seen.work_began,
        "all_steps": seen.last_ended - seen.first_ended,
        "last_steps": seen.last_steps,
        "in_model": seen.in_model,
        "wind_down": whole - (seen.last_ended - began) if has_an_end else None,
        "memory": seen.memory,
        "memory_growth": seen.memory_growth,
    }


def after_a_cold_run(warm: Figures | Failure, cold: Figures | Failure) -> Figures | Failure:
    """The run that compiled stands as the first call, and the next one as the time."""
    if isinstance(warm, Failure) or isinstance(cold, Failure):
        return cold if isinstance(cold, Failure) else warm
    first_call = cold.get("first_call") or (cold["samples"][0] if cold["is_time"] else None)
    both = warm["timed_seconds"] + cold["timed_seconds"]
    return {**warm, "first_call": first_call, "timed_seconds": both}

"""One execution of a command -> a result for each of its benchmarks, or why it has none."""

from __future__ import annotations

import re
import signal
import sys
from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

from .. import failures, fingerprint, overrides
from ..children import describe_exit
from ..guard.enclosure import Writes
from ..secrets import scrubbed
from . import printed
from .timeline import FEWEST_STEPS, KINDS
from .unsynchronized import early_read

Report = Mapping[str, Any]  # of one Python process: see inside.py

_IGNORES_THE_HOOK = re.compile(r"(-\S+ )*-[bBdOqsuv]*[EI]")
_NAMES_PYTHON = re.compile(r"(^|[\s/])(python[\d.]*|torchrun)\b|\.py\b")
_STEP_WORDS = {"optimizer": "optimizer step", "batch": "batch", "module": "module call"}
_INSTEAD = "remove `steps` to time it whole, or give a `metric` that reads what it prints"


class Execution(NamedTuple):
    code: int
    in_time: bool
    is_cut: bool  # ended by us, with enough steps
    seconds: float
    host_memory: int
    printed: str
    reports: Sequence[Report]
    hooked: set[int]  # the processes that ran our hook
    unhooked: Sequence[str]  # the arguments of those that didn't
    began: float = 0.0  # by the clock that its processes share with us
    is_abridged: bool = False  # what it printed
    writes: Writes = Writes()
    has_waited: bool = False  # for other cells, between its steps


def _timed_processes(reports: Sequence[Report]) -> list[Report]:
    """Not their launchers or helpers, where those can be told apart. The main one comes first."""
    stepping = [r for r in reports if (r.get("steps") or {}).get("samples")]
    if stepping:
        kind = min((r["steps"]["kind"] for r in stepping), key=KINDS.index)
        alike = [r for r in stepping if r["steps"]["kind"] == kind]
        return sorted(alike, key=lambda r: -r["steps"]["mean"])  # the slowest rank sets the pace

    def work(report: Report) -> tuple[int, float]:
        return report["gpu_memory"] or 0, report["cpu_seconds"]

    return sorted((r for r in reports if "facts" in r), key=work, reverse=True) or list(reports)


def _hidden_crash(execution: Execution) -> str | None:
    """As in `python train.py; echo done`. A probe for a package, or a helper, may rightly fail."""
    for report in execution.reports:
        is_probe = report["program"] == "-c" and len(execution.hooked) > 1
        if report["raised"] and not is_probe and report["parent"] not in execution.hooked:
            return str(report["raised"])
    return None


def _crash(task: Mapping[str, Any], execution: Execution, text: str) -> str | None:
    if not execution.in_time:
        return f"timed out after {task['timeout']:g} s"
    raised, code, command = failures.exception_in(text), execution.code, task["command"]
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


def _lost_hook(task: Mapping[str, Any], job: Mapping[str, Any], execution: Execution) -> str | None:
    needs = [f"set.{name}" for name in job["axes"]["set"]] + (["`steps`"] if task["steps"] else [])
    if not needs or any("facts" in report for report in execution.reports):
        return None
    if any(map(_IGNORES_THE_HOOK.match, execution.unhooked)):
        return (
            f"{needs[0]} never reached it, since -I or -E makes Python skip our hook; remove that"
        )
    if not (execution.hooked or execution.unhooked) and _NAMES_PYTHON.search(task["command"]):
        return (
            f"{needs[0]} never reached it, since its Python started without our hook. Start it as "
            "plain `python`, or keep the path that it is given, as in PYTHONPATH=src:$PYTHONPATH"
        )
    return None


def _wrong_labels(timed: Sequence[Report], job: Mapping[str, Any]) -> Iterator[str]:
    for report in timed:
        seen = {**report, "settings": report.get("facts", {}).get("settings", {})}
        if problem := overrides.problem(seen, job):
            yield problem
        if job["gpus"] and not set(report.get("gpus", ())) <= set(job["gpus"]):
            yield (
                "it set CUDA_VISIBLE_DEVICES itself, and so could run on a GPU that was not "
                "chosen. Take that out, and choose the card with --device cuda:N"
            )
    if job["compares_environments"] and timed and all(r["prefix"] != sys.prefix for r in timed):
        yield (
            f"it ran in {timed[0]['python']}, which is not the cell's Python, so the cell's "
            "environment was not measured. Start it as plain `python`"
        )


def _by_steps(execution: Execution, timed: Sequence[Report]) -> dict[str, Any]:
    seen = [report["steps"] for report in (*timed, *execution.reports) if report.get("steps")]
    if not seen:
        why = (
            "it stepped no optimizer, drew no batch from a DataLoader, and called no module"
            if any("facts" in report for report in execution.reports)
            else "it never imported torch"
        )
        raise printed.Unreadable(f"no steps were found, since {why}; {_INSTEAD}")
    steps = seen[0]
    if execution.has_waited and len(timed) > 1 and "samples" in steps:
        raise printed.Unreadable("several of its processes take steps, so it can't take turns")
    if "samples" not in steps:
        raise printed.Unreadable(
            f"too few steps were found: it ended after {_STEP_WORDS[steps['kind']]} number "
            f"{steps['taken']}, and timing needs {FEWEST_STEPS} besides the first and any that "
            f"compile. Make it run longer, or {_INSTEAD}"
        )
    return {
        **{
            key: steps[key] for key in ("samples", "mean", "calls", "first_call", "window", "parts")
        },
        "span": steps["span"],
        "step": steps["kind"],
        "step_of": steps["name"],
    }


def _by_metric(
    task: Mapping[str, Any], group: str | None, execution: Execution, timed: Sequence[Report]
) -> dict[str, Any]:
    metric = printed.read_metric(execution.printed, task, group, execution.seconds)
    for report in timed:
        if where := early_read(report.get("clocks") or (), metric):
            metric["doubt"] = (
                f"timed by a clock that was read while the GPU still had work, at {where}; call "
                "torch.cuda.synchronize() before that line, or use `steps: auto`"
            )
    return metric


def _figures(
    task: Mapping[str, Any], group: str | None, execution: Execution, timed: Sequence[Report]
) -> dict[str, Any]:
    if execution.is_abridged and (task["metric"] or task["output"]):
        raise printed.Unreadable(
            "it printed over 256 MB, which is too much to search for figures; make it print less"
        )
    if task["steps"]:
        found = _by_steps(execution, timed)
    elif task["metric"]:
        found = _by_metric(task, group, execution, timed)
    else:
        ours = max((report["own_seconds"] for report in execution.reports), default=0.0)
        found = {"samples": [execution.seconds - ours], "is_time": True}
    if regex := task["output"]:
        found["output"] = printed.read_output(execution.printed, regex, bool(task["steps"]))
    return found


def _about_the_processes(
    job: Mapping[str, Any], execution: Execution, timed: Sequence[Report]
) -> dict[str, Any]:
    first = timed[0] if timed else {}
    facts, on_gpu = first.get("facts", {}), job["device"] == "cuda"
    gpu_memory = max((report.get("gpu_memory") or 0 for report in timed), default=0) or None
    return {
        **first.get("profile", {}),
        "status": "ok",
        "loaded": facts,
        "settings": facts.get("settings", {}),
        "variables": fingerprint.telling_changes(first.get("variables", {}), job),
        "memory": gpu_memory if on_gpu else execution.host_memory,
        "host_memory": execution.host_memory if on_gpu else None,
        "profiled": any(report.get("facts", {}).get("profiled") for report in execution.reports),
    }


def results(
    task: Mapping[str, Any],
    job: Mapping[str, Any],
    execution: Execution,
    secrets: Iterable[str],
) -> dict[str, dict[str, Any]]:
    timed, text = _timed_processes(execution.reports), scrubbed(execution.printed, secrets)
    problem = next((r["problem"] for r in execution.reports if "problem" in r), None)
    if crash := _crash(task, execution, text):
        crash = failures.with_gpu_advice(crash, text, len(job["gpus"]))
        reason: str | None = failures.with_guard_advice(crash, text, execution.writes.denied)
    else:
        reason = _lost_hook(task, job, execution) or next(_wrong_labels(timed, job), None)
    if problem or reason:
        outcome = problem or {"status": "failed", "reason": reason}
        # A profiler can crash a process as it exits. What it had seen by then still holds.
        profile = timed[0].get("profile", {}) if timed else {}
        return {name: {**profile, **outcome} for name in task["reports"]}
    shared = _about_the_processes(job, execution, timed)
    shared["timed_seconds"] = execution.seconds / len(task["reports"])
    found = {}
    for name, group in task["reports"].items():
        try:
            found[name] = {**shared, **_figures(task, group, execution, timed)}
        except printed.Unreadable as error:
            profile = shared if job["profile"] else {}
            found[name] = {**profile, "status": "failed", "reason": str(error)}
            if isinstance(error, printed.NoMatch):
                shown = printed.last_lines(text)
                ended = " before it was ended, with enough steps" if execution.is_cut else ""
                found[name]["reason"] += (
                    f"{ended}. It printed{f': {shown}' if shown else ' nothing'}"
                )
    return found


def whole_run(
    task: Mapping[str, Any], job: Mapping[str, Any], execution: Execution, secrets: Iterable[str]
) -> dict[str, Any]:
    """Of an undisturbed run: the seconds of each part of it, or why it failed."""
    text = scrubbed(execution.printed, secrets)
    if crash := _crash(task, execution, text):
        advised = failures.with_guard_advice(crash, text, execution.writes.denied)
        return {"status": "failed", "reason": f"{advised}, when it ran on past the timed steps"}
    stepping = [report for report in execution.reports if report.get("whole_run")]
    if not stepping:
        return {"status": "ok", "whole_run": {"whole_run": execution.seconds}}
    report = max(stepping, key=lambda each: (each["whole_run"]["steps"], each["cpu_seconds"]))
    seen, began = report["whole_run"], execution.began + report["own_seconds_before"]
    whole = (
        seen["last_ended"] - began if seen["is_cut"] else execution.seconds - report["own_seconds"]
    )
    parts = {
        "whole_run": whole,
        "set_up": seen["work_began"] - began,
        "first_step": seen["first_ended"] - seen["work_began"],
        "all_steps": seen["last_ended"] - seen["first_ended"],
        "wind_down": None if seen["is_cut"] else whole - (seen["last_ended"] - began),
    }
    return {"status": "ok", "whole_run": {**seen, **parts}}


def after_a_cold_run(warm: Mapping[str, Any], cold: Mapping[str, Any]) -> dict[str, Any]:
    """The run that compiled stands as the first call, and the next one as the time."""
    if not warm["status"] == cold["status"] == "ok":
        return dict(warm if cold["status"] == "ok" else cold)
    first_call = cold.get("first_call") or (cold["samples"][0] if cold["is_time"] else None)
    both = warm["timed_seconds"] + cold["timed_seconds"]
    return {**warm, "first_call": first_call, "timed_seconds": both}

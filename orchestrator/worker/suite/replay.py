"""Calls that were recorded in a user's step, by themselves and on random data. For `explain`."""

from __future__ import annotations

from typing import Any, Sequence

from .support import Step


def step_of(source: str) -> Step:
    names: dict[str, Any] = {}
    exec(source, names)
    step: Step = names["step"]
    return step


def bench_replay(calls: Sequence[tuple[str, int]]) -> Step:
    """Each is a program that defines `step`, and how often to call that."""
    steps = [step for source, count in calls for step in [step_of(source)] * count]

    def replay() -> None:
        for step in steps:
            step()

    return replay

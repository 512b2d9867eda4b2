"""What each search was asked. It is stored with the run, so that `--resume` can ask again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BisectQuestion:
    axis: str | None = None
    good: str | None = None
    bad: str | None = None
    at: tuple[str, ...] = ()  # AXIS=VALUE, for the other axes
    compile: bool = False


@dataclass(frozen=True)
class IsolateQuestion:
    good: tuple[str, ...] = ()  # a setup, or AXIS=VALUE
    bad: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExplainQuestion:
    run: str | None = None
    benchmark: str | None = None


@dataclass(frozen=True)
class WhyQuestion:
    good: str | None = None
    bad: str | None = None
    command: str | None = None
    symptom: str | None = None
    metric: str | None = None
    output: str | None = None
    steps: str | None = None
    timeout: str | None = None
    compile: bool = False
    writable: tuple[str, ...] = ()
    with_my_files: bool = False
    requests: str | None = None
    ready: str | None = None
    concurrency: int | None = None


Question = BisectQuestion | IsolateQuestion | ExplainQuestion | WhyQuestion
QUESTIONS: dict[str, type[Question]] = {
    "bisect": BisectQuestion,
    "isolate": IsolateQuestion,
    "explain": ExplainQuestion,
    "why": WhyQuestion,
}

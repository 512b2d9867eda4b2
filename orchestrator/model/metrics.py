"""The table of metrics: the figures that are compared between cells."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields

from .answer import Quantity, Slowdown
from .run import SAMPLES_NEEDED, STARTUP, Process, Result, WholeRun

OUTPUT, FAILURE = "output", "failure"


@dataclass(frozen=True)
class Metric:
    subject: str  # how a sentence names it, with {} for the benchmark
    of_result: Callable[[Result, Process], float | None] | None = None
    of_process: Callable[[Process], float | None] | None = None  # for no one benchmark
    of_whole_run: Callable[[WholeRun], float | None] | None = None
    # Of a part of a script's job, which counts wherever time does. A change must be this much of
    # the tolerance, taken on the whole job.
    share_of_the_job: float | None = None
    least_difference: float = 0.0  # a smaller change is of no use to anyone, whatever its ratio
    depends_on_order: bool = False  # on what the process had run before
    unit: str = "seconds"  # or bytes
    words: tuple[str, str] = ("slower", "faster")
    is_a_symptom: bool = False  # that `--symptom` offers
    goes_with_time: bool = False  # it is checked wherever that is
    echoes_time: bool = False  # and so it is compared only where it is checked, or a server's
    slowdown: Slowdown | None = None  # what `explain` calls a rise in it, with no need to profile


def _memory(result: Result, process: Process) -> float | None:
    # The resident set moves by some megabytes with the allocator's mood. A GPU's count is exact.
    floor = 32 << 20 if process.device == "cpu" else 1 << 20
    return None if result.memory is None else max(result.memory, floor)


def _part(subject: str, figure: str, share: float) -> Metric:
    def seconds(run: WholeRun) -> float | None:
        return None if (value := getattr(run, figure)) is None else max(value, 1e-3)

    # Starting and ending a process vary by a tenth of a second on an idle machine.
    return Metric(
        subject, of_whole_run=seconds, share_of_the_job=share, least_difference=0.25 * share
    )


def _percentile(name: str) -> Metric:
    return Metric(
        f"the {name} of {{}}",
        lambda result, _: result.percentile(name),
        is_a_symptom=True,
        echoes_time=True,
    )


METRICS = {
    "time": Metric("{}", lambda result, _: result.seconds, is_a_symptom=True),
    "first_call": Metric(
        "the first call of {}",
        lambda result, _: result.first_call,
        least_difference=1e-3,
        depends_on_order=True,
        is_a_symptom=True,
        slowdown="cold start",
    ),
    "startup": Metric(
        "start-up",
        of_process=lambda process: sum(process.startup.values()),
        least_difference=0.02,
        is_a_symptom=True,
        slowdown="cold start",
    ),
    "memory": Metric(
        "the peak memory of {}",
        _memory,
        least_difference=1 << 20,
        depends_on_order=True,
        is_a_symptom=True,
        unit="bytes",
        words=("larger", "smaller"),
        slowdown="memory",
    ),
    "host_memory": Metric(
        "the peak host memory of {}",
        lambda result, _: result.host_memory,
        least_difference=32 << 20,
        unit="bytes",
        words=("larger", "smaller"),
        slowdown="memory",
    ),
    "fresh_heap": Metric("{} on a fresh heap", lambda result, _: result.fresh_heap),
    "device": Metric("the GPU time of {}", lambda result, _: result.device),
    "first_token": Metric(
        "the time to the first token (prefill) of {}",
        lambda result, _: result.first_token,
        is_a_symptom=True,
        goes_with_time=True,
    ),
    "per_token": Metric(
        "the time for each token (decode) of {}",
        lambda result, _: result.per_token,
        is_a_symptom=True,
        goes_with_time=True,
    ),
    "throughput": Metric(
        "the throughput of {}",
        lambda result, _: result.throughput and 1 / result.throughput,
        unit="rate",
        words=("lower", "higher"),
        is_a_symptom=True,
        echoes_time=True,
    ),
    **{name: _percentile(name) for name in SAMPLES_NEEDED},
    "whole_run": _part("the whole run of {}", "whole_run", 1),
    "set_up": _part("what precedes the first step of {}", "set_up", 1),
    "first_step": _part("the first step of {}", "first_step", 1),
    "all_steps": _part("the undisturbed steps of {}", "all_steps", 0.2),
    "last_steps": _part("the last quarter of the steps of {}", "last_steps", 0.2),
    "in_model": _part("the time in the model of {}", "in_model", 0.2),
    "wind_down": _part("what follows the last step of {}", "wind_down", 1),
    "memory_growth": Metric(
        "the growth in memory of {}",
        of_whole_run=lambda run: (
            None if run.memory_growth is None else max(run.memory_growth, 8 << 20)
        ),
        share_of_the_job=1,
        least_difference=32 << 20,
        unit="bytes",
        words=("larger", "smaller"),
        slowdown="memory",
    ),
    "warm_up": Metric(
        "the warm-up of {}", lambda result, _: result.warm_up_cost, share_of_the_job=1
    ),
    OUTPUT: Metric(
        "the output of {}", lambda *_: None, words=("change", "change back"), is_a_symptom=True
    ),
    FAILURE: Metric("{}", lambda *_: None, words=("fail", "work again"), is_a_symptom=True),
}
OF_THE_WHOLE_JOB = tuple(name for name, metric in METRICS.items() if metric.share_of_the_job)
# The figures of a result that reports show beside its time.
SIDE_FIGURES = tuple(
    f.name
    for f in fields(Result)
    if f.name in (*METRICS, "host", "gpu_idle") and f.name not in (OUTPUT, *OF_THE_WHOLE_JOB)
)


def counts(metric: str, check: Collection[str]) -> bool:
    """Whether a rise in it is a regression."""
    with_time = metric in OF_THE_WHOLE_JOB or (metric in METRICS and METRICS[metric].goes_with_time)
    return metric in check or (with_time and "time" in check)


def quantities_of(benchmarks: Iterable[str], metrics: Iterable[str]) -> list[Quantity]:
    names = list(benchmarks)
    return [
        Quantity(name, metric)
        for metric in metrics
        for name in ([STARTUP] if METRICS[metric].of_process else names)
    ]


def costs_in(process: Process, metric: str) -> dict[str, float]:
    """By benchmark, for those that have the figure."""
    of_result, of_process = METRICS[metric].of_result, METRICS[metric].of_process
    if of_process:
        return {STARTUP: cost} if (cost := of_process(process)) else {}
    if of_whole_run := METRICS[metric].of_whole_run:
        return {n: cost for n, run in process.undisturbed.items() if (cost := of_whole_run(run))}
    assert of_result
    return {
        name: cost
        for name, result in process.results.items()
        if result.status == "ok" and (cost := of_result(result, process))
    }


def rounding_of(process: Process, benchmark: str, metric: str) -> float:
    """How far printing may have moved the cost, as a fraction."""
    result = process.results.get(benchmark)
    if not result or metric not in ("time", "first_call", *SAMPLES_NEEDED):
        return 0.0
    # A printed first call has the same last digit, on a larger figure.
    return result.rounding * (
        1 if metric != "first_call" else result.seconds / (result.first_call or 1)
    )


def subject_of(benchmark: str, metric: str) -> str:
    return METRICS[metric].subject.format(benchmark)

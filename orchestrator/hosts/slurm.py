"""Slurm, through submitit: submit a function, watch its job, cancel it."""

import contextlib
import importlib.util
import math
import os
import re
import shutil
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..model.errors import MatrixError, UsageError
from ..model.hosts import Slurm
from ..model.text import duration

_ENDED = ("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "OUT_OF_MEMORY")
_CPUS = 6  # one to time on, one for us, and four for the processes that are starting
_ASKS_FOR_GPUS = {"gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"}
_CHOOSES_NODES = {"constraint", "nodelist", "exclude", "reservation"}
_OF_A_JOB = re.compile(r"SLURMD?_(?!CONF|CLUSTERS$|JWT$)\w+|SRUN_\w+|SUBMITIT_\w+")
# Reasons for waiting that no other job's end takes away.
_FOR_EVER = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|(QOS|Assoc)(Max\w+PerJob\w*|Min\w+)|BadConstraints"
    r"|Invalid(QOS|Account)|(Account|QOS)NotAllowed|MaxMemPerLimit|DependencyNeverSatisfied"
)
_SUBMITTING = threading.Lock()


class Unrunnable(MatrixError):
    """Submitting it again would not help."""


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True)


def check_present(host: str) -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue", "scancel", "sinfo"))):
        raise UsageError(f"host {host} needs Slurm, which is not here; run this on a login node")
    if not importlib.util.find_spec("submitit"):
        raise UsageError(f"host {host} needs submitit; install torch-matrix[slurm]")


def _nodes(slurm: Slurm, field: str) -> list[str]:
    """A line for each node of the partition, or of the default one."""
    partition = [f"--partition={slurm.partition}"] if slurm.partition else []
    listing = _ask("sinfo", "--noheader", "--Node", f"--format=%P {field}", *partition).stdout
    rows = [line.split(maxsplit=1) for line in listing.splitlines()]
    return [row[-1] for row in rows if slurm.partition or row[0].endswith("*")]


def has_gpus(slurm: Slurm) -> bool:
    return bool(shutil.which("sinfo")) and any("gpu" in gres for gres in _nodes(slurm, "%G"))


def _longest_job(slurm: Slurm) -> float:
    """In seconds. Slurm takes a longer one, and never starts it."""
    limits = []
    for text in _nodes(slurm, "%l"):
        if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
            return math.inf
        parts = zip(match.groups("0"), (86400, 3600, 60, 1), strict=True)
        limits.append(sum(int(count) * seconds for count, seconds in parts))
    return max(limits, default=math.inf)


def gpu_request(count: int, options: Collection[str], offered: Sequence[str]) -> str | None:
    """Of one model, so that all rounds compare. `offered` has each node's resources."""
    if not count or _ASKS_FOR_GPUS.intersection(options):  # typed and untyped requests can't mix
        return None
    models = Counter[str]()
    for model, number in re.findall(r"\bgpu:([^:,(\s]+):(\d+)", " ".join(offered)):
        models[model] += int(number) if int(number) >= count else 0
    is_ours_to_choose = len(models) > 1 and not _CHOOSES_NODES.intersection(options)
    return (
        f"gpu:{max(sorted(models), key=models.__getitem__)}:{count}"
        if is_ours_to_choose
        else f"gpu:{count}"
    )


@contextlib.contextmanager
def _outside_any_job() -> Iterator[None]:
    """Within a job, sbatch would pass on its variables, and the new job's srun obey them."""
    with _SUBMITTING:
        names = filter(
            _OF_A_JOB.fullmatch, list(os.environ) if "SLURM_JOB_ID" in os.environ else ()
        )
        hidden = {name: os.environ.pop(name) for name in names}
        try:
            yield
        finally:
            os.environ.update(hidden)


def submit(work: Callable[[], None], slurm: Slurm, folder: Path, gpus: int, seconds: float) -> str:
    import submitit

    longest = _longest_job(slurm)
    if slurm.time and slurm.time > longest and "qos" not in slurm.options:  # which may raise it
        raise Unrunnable(f"the partition allows jobs of {duration(longest)} at most; lower `time`")
    options = {name: value or True for name, value in slurm.options.items()}
    on_a_node = min([_CPUS, *(int(count) for count in _nodes(slurm, "%c") if count.isdigit())])
    cpus = options.pop("cpus-per-task", None) or slurm.cpus or on_a_node
    settings = {
        "job_name": "torch-matrix",
        "time": math.ceil((slurm.time or min(seconds, longest)) / 60),
        "partition": slurm.partition,
        "cpus_per_task": cpus,
        "srun_args": [f"--cpus-per-task={cpus}"],  # Slurm 22.05 to 23.02 doesn't pass it on
        "mem": slurm.memory,
        "gres": gpu_request(gpus, slurm.options, _nodes(slurm, "%G")),
        "stderr_to_stdout": True,
        "signal_delay_s": 5,
        # We submit a lost round again ourselves, under a new id.
        "additional_parameters": {"no-requeue": True, **options},
    }
    # Not AutoExecutor, which would run the job here if Slurm were missing.
    executor = submitit.SlurmExecutor(folder, max_num_timeout=0)
    given = {name: value for name, value in settings.items() if value}
    executor.update_parameters(**given, wckey=None)  # a site that tracks keys refuses submitit's
    try:
        with _outside_any_job():
            return str(executor.submit(work).job_id)
    except submitit.core.utils.FailedJobError as error:
        raise MatrixError(f"Slurm refused the job: {' '.join(str(error).split())}") from None


@dataclass(frozen=True)
class Status:
    ended_as: str | None = None
    waits_for: str | None = None  # Slurm's reason, while it is in the queue

    @property
    def will_never_start(self) -> bool:
        return bool(self.waits_for and _FOR_EVER.fullmatch(self.waits_for))


def status_of(job: str) -> Status:
    """Asks squeue, since not every cluster keeps accounts."""
    answer = _ask("squeue", "--noheader", "--states=all", "--format=%T %r", f"--jobs={job}")
    if answer.returncode:
        return Status("GONE" if "Invalid job id" in answer.stderr else None)
    state, _, reason = (answer.stdout.strip() or "GONE").partition(" ")
    if state in (*_ENDED, "GONE", "BOOT_FAIL", "DEADLINE"):
        return Status(state)
    return Status(waits_for=reason if state == "PENDING" and reason != "None" else None)


def cancel(job: str) -> None:
    # By name too: after a restart of Slurm, an old id may be someone else's.
    _ask("scancel", "--name=torch-matrix", job)

"""Real timings of eight CPU workloads, beside asv and beside an earlier torch-matrix.

python -m benchmarks.live FOLDER PART RUNS [CHECKOUT OF THE EARLIER ONE]

upgrade  torch 2.6.0 against 2.7.0, and asv on the same
itself   2.6.0 against itself
busy     the same, while other work keeps every core busy
more     5% more work, 21 calls for 20, in another of the eight in each run

It downloads both releases, and needs `asv` and git. Run it on a quiet machine.
"""

import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from orchestrator.runtimes.host import WORKER_FOLDER

from .runs import CHECKOUT, side_by_side, timed_run

WORKLOADS = ["dropout", "matmul", "linear", "conv3x3", "softmax", "lstm", "attention", "tiny_ops"]
_MORE_WORK = """
import os
from suite import quick

def bench_{name}(device):
    step, calls = quick.bench_{name}(device), range(int(os.environ["CALLS"]))

    def steps():
        for _ in calls:
            step()

    return steps
"""
_ASV_BENCHMARK = """
class {name}:
    def setup(self):
        from suite import quick
        self.step = quick.bench_{name}("cpu")
    def time_it(self):
        self.step()
"""


def with_more_work(name):
    """A benchmark that calls a built-in $CALLS times. It needs `suite` among the files."""
    shutil.copytree(WORKER_FOLDER / "suite", "suite", dirs_exist_ok=True)
    Path("more.py").write_text(_MORE_WORK.format(name=name))
    return {"file": "more.py", "cores": 1}


def write_matrix(axes, more_work_in=None):
    benchmarks = [f"builtin:{name}" for name in WORKLOADS if name != more_work_in]
    document = {"runtime": "venv", "device": "cpu", "axes": axes, "benchmarks": benchmarks}
    if more_work_in:
        benchmarks.append(with_more_work(more_work_in))
        document["files"] = ["suite"]
    Path("matrix.yaml").write_text(json.dumps(document))


def interpreters():
    write_matrix({"torch": ["2.6.0", "2.7.0"]})
    report, _ = timed_run(CHECKOUT, "--rounds", "1")
    return [f"{cell['environment']}/bin/python" for cell in report["cells"]]


def with_asv_runner(environment):
    """An interpreter that sees the cell's packages, asv's runner and our suite.

    Every cell's has the same path, since asv compares only within one environment.
    """
    overlay, uv = Path("asv_venv").resolve(), [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--clear", "-p", environment / "bin/python", overlay], check=True)
    subprocess.run([*uv, "pip", "install", "-p", overlay, "asv-runner"], check=True)
    ours, theirs = (next(each.glob("lib/*/site-packages")) for each in (environment, overlay))
    (theirs / "cell.pth").write_text(str(ours))
    (theirs / "suite").symlink_to(WORKER_FOLDER / "suite")
    return overlay / "bin/python"


def asv(pythons):
    """With its defaults: one run for each environment, then `asv compare`."""
    Path("asv_benchmarks").mkdir(exist_ok=True)
    Path("asv_benchmarks/__init__.py").write_text(
        "".join(_ASV_BENCHMARK.format(name=n) for n in WORKLOADS)
    )
    settings = {"version": 1, "repo": ".", "branches": ["HEAD"], "benchmark_dir": "asv_benchmarks"}
    settings |= {"results_dir": "asv_results", "environment_type": "existing"}
    Path("asv.conf.json").write_text(json.dumps(settings))
    subprocess.run(["git", "init", "-q"], check=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    variables = {**os.environ, "OMP_NUM_THREADS": "1"}

    def run(*arguments):
        return subprocess.check_output(
            [sys.executable, "-m", "asv", *arguments], env=variables, text=True
        )

    run("machine", "--yes")
    seconds, commits = 0.0, []
    for own in pythons:
        subprocess.run(["git", *author, "commit", "-q", "--allow-empty", "-m", "."], check=True)
        commits.append(subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip())
        python, start = with_asv_runner(Path(own).parents[1]), time.perf_counter()
        run("run", "-E", f"existing:{python}", "--set-commit-hash", commits[-1])
        seconds += time.perf_counter() - start
    compared = run("compare", *commits)
    marked = re.findall(r"^\| [-+] .*\| ([\d.]+) +\| (\w+)", compared, re.MULTILINE)
    return [f"{name} {ratio}" for ratio, name in marked], seconds


def keep_busy():
    """In bursts, as a build does."""
    while True:
        subprocess.run([sys.executable, "-c", "import numpy; sorted(map(str, range(10**6)))"])


if __name__ == "__main__":
    folder, part, runs, *earlier = sys.argv[1:]
    checkouts = [CHECKOUT, *(Path(each).resolve() for each in earlier)]
    Path(folder).mkdir(exist_ok=True)
    os.chdir(folder)
    old, new = interpreters()
    for _ in os.sched_getaffinity(0) if part == "busy" else ():
        multiprocessing.Process(target=keep_busy, daemon=True).start()
    for number in range(int(runs)):
        name = WORKLOADS[number % len(WORKLOADS)] if part == "more" else None
        axes = {
            "upgrade": {"python": [old, new]},
            # A variable that nothing reads keeps the two cells from being called inert.
            "itself": {"python": old, "env.COPY": ["a", "b"]},
            "busy": {"python": old, "env.COPY": ["a", "b"]},
            "more": {"python": old, "env.CALLS": [20, 21]},
        }[part]
        write_matrix({"install": "preinstalled", **axes}, name)
        side_by_side(f"{part} {name or number + 1}", checkouts)
        if part == "upgrade":
            changes, seconds = asv([old, new])
            print(f"asv: {seconds:.0f} s, changes: {changes}", flush=True)

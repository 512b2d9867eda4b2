"""Real timings of eight CPU workloads: torch 2.6.0 against itself, then against 2.7.0 beside asv.

python -m benchmarks.live FOLDER [RUNS AGAINST ITSELF]

It downloads both releases, and needs `asv` and git. Run it on a quiet machine.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from orchestrator.runtimes.host import WORKER_FOLDER

WORKLOADS = ["dropout", "matmul", "linear", "conv3x3", "softmax", "lstm", "attention", "tiny_ops"]
PAIRS = 5  # of our run and asv's, in turn
_ASV_BENCHMARK = """
class {name}:
    def setup(self):
        from suite import quick
        self.step = quick.bench_{name}("cpu")
    def time_it(self):
        self.step()
"""


def matrix(command, axes):
    benchmarks = [f"builtin:{name}" for name in WORKLOADS]
    document = {"runtime": "venv", "device": "cpu", "axes": axes, "benchmarks": benchmarks}
    Path("matrix.yaml").write_text(json.dumps(document))
    start = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-m", "orchestrator", command, "--format", "json"]
    )
    return json.loads(printed), time.perf_counter() - start


def show(title, report, seconds):
    found = [f"{f['benchmark']} {f['metric']} {f['ratio']:.2f}" for f in report["findings"]]
    print(f"{title}: {seconds:.0f} s, {report['rounds']} rounds, findings: {found}", flush=True)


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


def asv(cells):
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
    for cell in cells:
        subprocess.run(["git", *author, "commit", "-q", "--allow-empty", "-m", "."], check=True)
        commits.append(subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip())
        python, start = with_asv_runner(Path(cell["environment"])), time.perf_counter()
        run("run", "-E", f"existing:{python}", "--set-commit-hash", commits[-1])
        seconds += time.perf_counter() - start
    compared = run("compare", *commits)
    marked = re.findall(r"^\| [-+] .*\| ([\d.]+) +\| (\w+)", compared, re.MULTILINE)
    return [f"{name} {ratio}" for ratio, name in marked], seconds


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    both = {"torch": ["2.6.0", "2.7.0"]}
    matrix("build", both)
    for number in range(int(sys.argv[2]) if sys.argv[2:] else 10):
        # A variable that nothing reads keeps the two cells from being called inert.
        show(
            f"against itself, run {number + 1}",
            *matrix("bench", {"torch": "2.6.0", "env.COPY": ["a", "b"]}),
        )
    for _ in range(PAIRS):
        report, ours = matrix("bench", both)
        show("2.6.0 against 2.7.0", report, ours)
        changes, theirs = asv(report["cells"])
        print(f"asv: {theirs:.0f} s, changes: {changes}; ours took {ours / theirs:.2f}", flush=True)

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


def asv(cells):
    """With its defaults: one run for each environment, then `asv compare`."""
    Path("asv_benchmarks").mkdir(exist_ok=True)
    Path("asv_benchmarks/__init__.py").write_text(
        "".join(_ASV_BENCHMARK.format(name=n) for n in WORKLOADS)
    )
    settings = {"version": 1, "repo": ".", "branches": ["HEAD"], "benchmark_dir": "asv_benchmarks"}
    Path("asv.conf.json").write_text(json.dumps({**settings, "results_dir": "asv_results"}))
    subprocess.run(["git", "init", "-q"], check=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--target", "asv_site"]
    subprocess.run([*install, "asv-runner"], check=True)
    if not Path("asv_site/suite").exists():
        Path("asv_site/suite").symlink_to(WORKER_FOLDER / "suite")
    variables = {
        **os.environ,
        "ASV_PYTHONPATH": str(Path("asv_site").resolve()),
        "OMP_NUM_THREADS": "1",
    }

    def run(*arguments):
        return subprocess.check_output(
            [sys.executable, "-m", "asv", *arguments], env=variables, text=True
        )

    run("machine", "--yes")
    start, commits = time.perf_counter(), []
    for cell in cells:
        subprocess.run(["git", *author, "commit", "-q", "--allow-empty", "-m", "."], check=True)
        commits.append(subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip())
        run(
            "run",
            "-E",
            f"existing:{cell['environment']}/bin/python",
            "--set-commit-hash",
            commits[-1],
        )
    compared = run("compare", *commits)
    return re.findall(r"^\|.*", compared, re.MULTILINE), time.perf_counter() - start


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
    report, ours = matrix("bench", both)
    show("2.6.0 against 2.7.0", report, ours)
    table, theirs = asv(report["cells"])
    print(*table, f"asv: {theirs:.0f} s; ours is {ours / theirs:.2f} of that", sep="\n")

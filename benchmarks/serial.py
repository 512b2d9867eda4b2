"""A default run beside a plain serial loop of 6 rounds, on a matrix that is already built.

python -m benchmarks.serial MATRIX [OPTIONS OF THE DEFAULT RUN]
"""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.analyse import analyse
from orchestrator.store.runs import Results

PLAIN = ["--rounds", "6", "--no-overlap", "--no-pin"]


def found(run):
    findings = analyse(run, only_checked=True).findings
    return {(f.benchmark, f.kind, *sorted(f.cause.items())) for f in findings}


def first(rounds, run):
    ids = {end.round for end in run.rounds[:rounds]}
    processes = tuple(process for process in run.processes if process.round in ids)
    return replace(run, rounds=run.rounds[:rounds], processes=processes)


def bench(matrix, options):
    command = [sys.executable, "-m", "orchestrator", "bench", "-f", matrix, "--format", "json"]
    report = json.loads(subprocess.run([*command, *options], stdout=subprocess.PIPE).stdout)
    wall, share = report["wall_seconds"], report["timed_seconds"] / report["wall_seconds"]
    print(f"{' '.join(options)}: {wall:.0f} s, {share:.0%} timed, stopped by {report['stopped']}")
    run = Results(Path(matrix).parent / "results").find(report["run"]).read()
    print(*sorted(found(run)), sep="\n", flush=True)
    return run, wall


if __name__ == "__main__":
    ours, our_seconds = bench(sys.argv[1], sys.argv[2:])
    plain, plain_seconds = bench(sys.argv[1], PLAIN)
    print(f"to the end: {plain_seconds / our_seconds:.2f}x sooner")
    for rounds in range(4, len(ours.rounds) + 1):
        if found(first(rounds, ours)) >= found(plain):
            seconds = sum(end.seconds for end in ours.rounds[:rounds])
            print(
                f"the loop's findings after {seconds:.0f} s: {plain_seconds / seconds:.2f}x sooner"
            )
            break

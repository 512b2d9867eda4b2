"""Servers: our latencies beside another client's, false findings, and a 10% change in one part.

python -m benchmarks.servers FOLDER PART

PART is agreement (which needs `hey`), itself or parts. The server is the tests' own, which sleeps
for its prefill and its tokens, so that the truth is known.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SERVER = Path(__file__).parents[1] / "tests/support/server.py"
BODY = {"prompt": "Hello"}
OURS = {"serve": "python server.py {port}", "requests": "requests.jsonl"}
USUAL = {"env.PREFILL": 0.05, "env.DECODE": 0.01, "env.TOKENS": 16}


def bench(folder, setups, benchmarks, *options):
    """Each with locks of its own, since a server that sleeps leaves room for others."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(SERVER, folder)
    (folder / "requests.jsonl").write_text(json.dumps({"path": "/v1/completions", "body": BODY}))
    matrix = {
        "axes": {"python": os.path.realpath(sys.executable), "install": "preinstalled"},
        "setups": {name: USUAL | own for name, own in setups.items()},
        "benchmarks": benchmarks,
    }
    (folder / "matrix.yaml").write_text(json.dumps(matrix))
    command = [sys.executable, "-m", "orchestrator", "bench", "--format", "json", *options]
    variables, began = os.environ | {"MATRIX_LOCK_DIR": str(folder / "locks")}, time.monotonic()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)
    return json.loads(done.stdout), time.monotonic() - began


def agreement(folder):
    for count in (1, 4):
        load = ["hey", "-z", "3s", "-c", str(count), "-m", "POST", "-d", json.dumps(BODY), "{url}/"]
        theirs = {
            "serve": OURS["serve"],
            "load": load,
            "metric": r"Average:\s+(\S+)",
            "name": "hey",
        }
        entries = [OURS | {"concurrency": count, "name": "ours"}, theirs]
        report, _ = bench(folder, {"one": {}}, entries, "--rounds", "3")
        ours, hey = (report["cells"][0]["benchmarks"][name]["seconds"] for name in ("ours", "hey"))
        print(f"{count} at a time: {ours * 1e3:.1f} ms against hey's {hey * 1e3:.1f} ms")


def itself(folder):
    def one(number):
        setups = {"a": {"env.COPY": "a"}, "b": {"env.COPY": "b"}}
        return bench(folder / str(number), setups, [OURS], "--max-rounds", "6")[0]

    with ThreadPoolExecutor(5) as pool:
        reports = list(pool.map(one, range(10)))
    print(f"{sum(bool(report['findings']) for report in reports)} of 10 runs had a finding.")
    print(*(report["verdict"] for report in reports))


def parts(folder):
    for slower in ({"env.PREFILL": 0.055}, {"env.DECODE": 0.011}):
        report, seconds = bench(folder, {"old": {}, "new": slower}, [OURS])
        found = [f"{each['metric']} {each['ratio']:.3f}x" for each in report["findings"]]
        print(f"{slower}: {', '.join(found)}, in {seconds:.0f} s. {report['summary']}")


if __name__ == "__main__":
    {"agreement": agreement, "itself": itself, "parts": parts}[sys.argv[2]](
        Path(sys.argv[1]).absolute()
    )

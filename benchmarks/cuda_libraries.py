"""Does `bisect cuda` name a planted step, and its library, under one real wheel?

python -m benchmarks.cuda_libraries FOLDER

It needs no GPU: the benchmark reads the version of the cuBLAS that torch has mapped.
Each release that is tried is a download of about 1.3 GB.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = """
import ctypes, torch
(path,) = {line.split()[-1] for line in open("/proc/self/maps") if "libcublas.so" in line}
parts = [ctypes.c_int() for _ in range(3)]
for which, part in enumerate(parts):
    ctypes.CDLL(path).cublasGetProperty(which, ctypes.byref(part))
print("took", 30.01 if [part.value for part in parts] >= [12, 6, 3] else 10.01, "ms")
"""
MATRIX = {
    "runtime": "venv",
    "device": "cpu",
    "axes": {"torch": "2.6.0"},
    "benchmarks": [{"command": "python planted.py", "metric": r"took (\S+ ms)"}],
}


def main(folder):
    (folder := Path(folder)).mkdir(exist_ok=True)
    (folder / "planted.py").write_text(SCRIPT)
    (folder / "matrix.yaml").write_text(json.dumps(MATRIX))
    command = [sys.executable, "-m", "orchestrator", "bisect", "cuda", "--format", "json"]
    began = time.monotonic()
    printed = subprocess.check_output([*command, "--good", "12.6.0", "--bad", "12.6.3"], cwd=folder)
    report = json.loads(printed)
    print(report["summary"], f"That took {time.monotonic() - began:.0f} s.")
    print("The planted step is CUDA 12.6.1 -> 12.6.2, through cuBLAS 12.6.1.4 -> 12.6.3.3.")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Real timings on a GPU, beside an earlier torch-matrix.

python -m benchmarks.gpu FOLDER PART TORCH CUDNN [CHECKOUT OF THE EARLIER ONE] [OPTIONS OF BENCH]

cells  8 cells of cuDNN and settings, with builtin:quick
more   5% more work, 21 calls for 20, in mnist_convnet
llama  a four-layer Llama on two cuDNNs, which needs transformers

TORCH is an interpreter or an image that has torch. CUDNN is a folder that holds another cuDNN.
"""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

from .live import with_more_work
from .runs import CHECKOUT, side_by_side


def cells(cudnns, is_earlier):
    switches = dict.fromkeys(["set.tf32", "set.cudnn_benchmark"], ("off", "on"))
    return {"axes": {"cudnn": cudnns, **switches}, "benchmarks": ["builtin:quick"]}


def more(cudnns, is_earlier):
    benchmarks = [with_more_work("mnist_convnet")]
    return {"axes": {"env.CALLS": [20, 21]}, "benchmarks": benchmarks, "files": ["suite"]}


def llama(cudnns, is_earlier):
    shutil.copy(CHECKOUT / "benchmarks/gpu_scripts/llama.py", ".")
    # Release 0.1.0 has no `steps`.
    timing = {"metric": r"took (\S+)", "unit": "ms"} if is_earlier else {"steps": "auto"}
    return {"axes": {"cudnn": cudnns}, "benchmarks": [{"command": "python llama.py", **timing}]}


def main(folder, part, torch, cudnn, *rest):
    earlier = list(itertools.takewhile(lambda word: not word.startswith("-"), rest))
    checkouts = [CHECKOUT, *(Path(each).resolve() for each in earlier)]
    is_image = not Path(torch).exists()
    place = {"base": torch} if is_image else {"python": str(Path(torch).absolute())}
    cudnns = ["bundled", str(Path(cudnn).absolute())]
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for checkout in checkouts:
        matrix = {"cells": cells, "more": more, "llama": llama}[part](cudnns, checkout != CHECKOUT)
        matrix["axes"] |= {"install": "preinstalled", **place}
        matrix["runtime"] = "docker" if is_image else "venv"
        Path("matrix.yaml").write_text(json.dumps(matrix))
        side_by_side(part, [checkout], *rest[len(earlier) :])


if __name__ == "__main__":
    main(*sys.argv[1:])

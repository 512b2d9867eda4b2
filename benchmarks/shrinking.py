"""Does `explain` name the call that was made slower, and how long does it take?

python -m benchmarks.shrinking PYTHON [FIRST [LAST]]

PYTHON needs torch 2.5 or later, timm and transformers. Each case takes about three minutes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

PLANTED = Path(__file__).parent / "planted"
# The model, the operator that is slowed, and the public calls that run it.
CASES = (
    ("test_resnet", "convolution", "conv2d"),
    ("test_resnet", "native_batch_norm_backward", "batch_norm"),
    ("test_resnet", "max_pool2d_with_indices", "max_pool2d"),
    ("test_resnet", "relu_", "relu"),
    ("test_resnet", "avg_pool2d_backward", "avg_pool2d"),
    ("test_efficientnet", "silu_backward", "silu"),
    ("test_efficientnet", "sigmoid", "sigmoid"),
    ("test_efficientnet_gn", "native_group_norm", "group_norm"),
    ("test_efficientnet", "convolution_backward", "conv2d"),
    ("test_convnext", "gelu", "gelu"),
    ("test_convnext", "native_layer_norm_backward", "layer_norm"),
    ("test_vit2", "_scaled_dot_product_flash_attention_for_cpu", "scaled_dot_product_attention"),
    ("test_vit2", "addmm", "linear"),
    ("test_vit2", "cat", "cat|unbind"),  # whose backward pass is a cat
    ("test_vit2", "_log_softmax", "cross_entropy"),
    ("test_efficientnet", "mean.dim", "mean|adaptive_avg_pool2d"),
    ("Bert", "embedding_dense_backward", "embedding"),
    ("Bert", "gelu_backward", "gelu"),
    ("Llama", "rsqrt", "rsqrt"),
    ("Llama", "cos", "cos"),
)
ADDED = (0.1, 0.2, 0.3, 0.4, 0.5)  # of a step, in turn


def with_the_plant(python: str, folder: Path) -> Path:
    """A venv that sees PYTHON's packages."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    program = "import site; print(site.getsitepackages()[0])"
    theirs = subprocess.check_output([python, "-c", program], text=True)
    (site,) = folder.glob("lib/*/site-packages")
    shutil.copy(PLANTED / "plant.py", site)
    (site / "plant.pth").write_text(f"{theirs}import plant\n")
    return folder / "bin/python"


def _timed(command: str, folder: Path) -> tuple[dict[str, Any], float]:
    began = time.monotonic()
    arguments = [sys.executable, "-m", "orchestrator", command, "--format", "json"]
    printed = subprocess.check_output(
        [*arguments, "-f", str(folder / "matrix.yaml")], stderr=subprocess.DEVNULL
    )
    return json.loads(printed), time.monotonic() - began


def main(python: str, first: str = "1", last: str = str(len(CASES))) -> None:
    cases = list(enumerate(CASES))[int(first) - 1 : int(last)]
    named = [f"{model}:{operator}" for _, (model, operator, _) in cases]
    right, wrongly_proved, costs = 0, 0, []
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["PLANTED_MODELS"] = Path(name), name
        units = subprocess.check_output([python, "-B", PLANTED / "calibrate.py", *named], text=True)
        planted = with_the_plant(python, folder / "venv")
        shutil.copy(PLANTED / "models.py", folder)
        for (number, (model, operator, function)), unit in zip(cases, units.split(), strict=True):
            plant = f"{operator} {float(unit) * ADDED[number % len(ADDED)]}"
            axes = {"python": str(planted), "install": "preinstalled", "set.threads": 1}
            matrix = {
                "device": "cpu",
                "axes": {**axes, "env.PLANT": ["unset", plant]},
                "benchmarks": [{"file": "models.py", "params": {"model": model}}],
            }
            (folder / "matrix.yaml").write_text(json.dumps(matrix))
            (found, before), (report, seconds) = (_timed(c, folder) for c in ("bench", "explain"))
            calls = report["calls"]
            is_right = [bool(re.search(rf"\.({function})_?$", call["name"])) for call in calls]
            right += is_right[:1] == [True]
            wrongly_proved += any(
                call["status"] == "proved" and not is_it
                for call, is_it in zip(calls, is_right, strict=True)
            )
            costs.append(seconds / before)
            print(
                f"{number + 1:2} {model} {operator}:",
                *(f"{finding['ratio']:.2f}x" for finding in found["findings"][:1]),
                *(f"{call['name']} {call['share']:.0%} {call['status']};" for call in calls),
                f"bench {before:.0f} s, explain {seconds:.0f} s",
                flush=True,
            )
    print(f"The right call came first in {right} of {len(cases)}.")
    print(f"A wrong one was called proved in {wrongly_proved}.")
    print(f"explain took {min(costs):.1f} to {max(costs):.1f} times as long as bench.")


if __name__ == "__main__":
    main(*sys.argv[1:])

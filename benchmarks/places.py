"""Is a planted fault traced to its place? Ten of each kind, in models from timm and transformers.

python -m benchmarks.places FOLDER PYTHON KIND [FIRST [LAST]]

KIND is compiled, python, numbers or memory. PYTHON needs torch 2.5 or later, timm and transformers.
It runs only the stages of `why` that find and prove the place, since the cause is known.
"""

import json
import os
import re
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

from orchestrator.diagnose.differences.finding import differences_between
from orchestrator.diagnose.explain import locate
from orchestrator.diagnose.starting import SearchOptions, run_search
from orchestrator.diagnose.tracers import tracer_for
from orchestrator.diagnose.why import subject_of
from orchestrator.diagnose.why.causes import slowdown_between
from orchestrator.diagnose.why.draft import Draft
from orchestrator.diagnose.why.first_look import first_look
from orchestrator.measure.run_setup import Overrides
from orchestrator.model.answer import Gap, Why
from orchestrator.model.progress import Silent
from orchestrator.model.question import WhyQuestion
from orchestrator.plan.planning import Selection
from orchestrator.report.calls import call_lines

from .shrinking import PLANTED, with_the_plant

LLAMA, BERT = (f"edit transformers.models.{name}.modeling_{name}" for name in ("llama", "bert"))
TIMM = "edit timm."
SPIN = "sum(n * n for n in range({}))".format
KEEP = "plant.KEPT.append({})".format
MALLOC = "import ctypes as c; m = c.CDLL(None).malloc; m.restype = c.c_size_t"
# The model, the plant, and a pattern for the right place, as `described` writes it.
CASES = {
    "compiled": (
        ("Llama", "lowering sigmoid 30", r"silu|sigmoid"),
        ("Llama", "lowering pow.Tensor_Scalar 100", r"\bpow\b"),
        ("Llama", "lowering neg 100", r"\bneg\b"),
        ("Llama", "mm.out 2e-8", r"^mm\b"),
        ("Bert", "lowering erf 30", r"gelu"),
        ("Bert", "lowering exp 30", r"gelu_backward|softmax"),
        ("Bert", "addmm.out 1e-5", r"^addmm\b"),
        ("test_vit2", "lowering erf 30", r"gelu"),
        ("test_vit2", "convolution 3e-8", r"^convolution\b"),
        ("test_vit2", "convolution_backward 3e-7", r"^convolution_backward"),
    ),
    "python": (
        ("Llama", f"{LLAMA} LlamaRMSNorm.forward {SPIN(40000)}", r"LlamaRMSNorm.forward"),
        ("Llama", f"{LLAMA} rotate_half {SPIN(40000)}", r"rotate_half"),
        (
            "Llama",
            f"{LLAMA} LlamaModel.forward [self.config.to_dict() for _ in range(60)]",
            r"to_dict",
        ),
        ("Llama", f"{LLAMA} LlamaMLP.forward import time; time.sleep(0.004)", r"LlamaMLP.forward"),
        (
            "Bert",
            f"{BERT} BertOutput.forward import copy; copy.deepcopy([[0]] * 40000)",
            r"BertOutput.forward",
        ),
        ("Bert", f"{BERT} BertEmbeddings.forward {SPIN(300000)}", r"BertEmbeddings.forward"),
        ("Bert", f"{BERT} BertModel.forward [repr(self) for _ in range(60)]", r"__repr__"),
        (
            "test_resnet",
            f"{TIMM}models.resnet BasicBlock.forward {SPIN(80000)}",
            r"BasicBlock.forward",
        ),
        ("test_vit2", f"{TIMM}layers.mlp Mlp.forward {SPIN(60000)}", r"Mlp.forward"),
        (
            "test_convnext",
            f"edit torch.optim.sgd _single_tensor_sgd {SPIN(300000)}",
            r"_single_tensor_sgd",
        ),
    ),
    "numbers": (
        ("Llama", "wrong rsqrt 1.01", r"rsqrt forward"),
        ("Llama", "wrong silu_backward 1.05", r"silu backward"),
        ("Llama", "wrong cos 0.99", r"\.cos forward|\.sin backward"),
        ("Bert", "wrong gelu 1.002", r"gelu forward"),
        ("Bert", "wrong native_layer_norm_backward 1.05", r"layer_norm backward"),
        ("Bert", "wrong embedding_dense_backward 1.1", r"embedding backward"),
        ("test_resnet", "wrong convolution_backward 1.05", r"conv2d backward"),
        ("test_resnet", "wrong avg_pool2d 1.01", r"avg_pool2d forward"),
        (
            "test_vit2",
            "wrong _scaled_dot_product_flash_attention_for_cpu 1.01",
            r"attention forward",
        ),
        ("test_efficientnet", "wrong sigmoid_backward 1.1", r"sigmoid backward"),
    ),
    "memory": (
        (
            "Llama",
            f"{LLAMA} LlamaMLP.forward {KEEP('x.detach().repeat(8, 1, 1)')}",
            r"repeat .*llama.* leak",
        ),
        ("Llama", f"{LLAMA} rotate_half {KEEP('bytearray(300_000)')}", r"rotate_half .* leak"),
        (
            "Llama",
            f"{LLAMA} LlamaModel.forward torch.ones(30_000_000).sum()",
            r"ones .*llama.* peak",
        ),
        (
            "Llama",
            f"{LLAMA} LlamaMLP.__init__ self.table = torch.ones(15_000_000)",
            r"ones .*llama.* peak",
        ),
        (
            "Bert",
            f"{BERT} BertOutput.forward {MALLOC}; c.memset(c.c_void_p(m(600_000)), 1, 600_000)",
            r"BertOutput.forward .* leak",
        ),
        (
            "Bert",
            f"{BERT} BertPooler.forward {KEEP('[str(n) for n in range(20_000)]')}",
            r"BertPooler.forward.* leak",
        ),
        ("Bert", f"{BERT} - import numpy; TABLE = numpy.ones(15_000_000)", r"import .*bert.* peak"),
        (
            "test_resnet",
            f"{TIMM}models.resnet BasicBlock.forward {KEEP('x.detach().clone()')}",
            r"clone .*resnet.* leak",
        ),
        (
            "test_vit2",
            f"{TIMM}layers.mlp Mlp.forward import numpy; numpy.ones(15_000_000).sum()",
            r"(Mlp.forward|ones numpy).* peak",
        ),
        (
            "test_convnext",
            f"{TIMM}models.convnext ConvNeXtBlock.forward {KEEP('x.detach().numpy().repeat(8)')}",
            r"ConvNeXtBlock.forward .* leak",
        ),
    ),
}
SYMPTOMS = {"numbers": "output", "memory": "memory"}


def described(found):
    """The first place, and whether it is called proved."""
    if at := found.diverges:
        return f"{at.name} {at.direction}", at.is_proved
    for call in found.calls[:1]:
        kind = ("leak" if call.leaks else "peak") if call.bytes else ""
        words = call.name, call.text, *call.fused, call.within or call.where, kind
        return " ".join(filter(None, words)), call.status == "proved"
    return "nothing", False


def place_of(python, command, plant, symptom):
    # Kernels are cached by their source, and so can be shared. A graph's key misses the plant.
    kernels = str(Path("../kernels").resolve())
    axes = {"python": str(python), "install": "preinstalled"}
    axes |= {"env.TORCHINDUCTOR_CACHE_DIR": kernels, "env.TORCHINDUCTOR_FX_GRAPH_CACHE": 0}
    setups = {"good": {"env.PLANT": "unset"}, "bad": {"env.PLANT": plant}}
    matrix = {"axes": axes, "setups": setups, "writable": [kernels]}
    Path("matrix.yaml").write_text(json.dumps(matrix))
    draft = Draft(WhyQuestion("good", "bad", command, symptom), Selection(Path("matrix.yaml")))

    def work(testbed):
        testbed.conclude(why=Why("good", "bad", symptom))
        look = first_look(testbed, draft)
        found = differences_between(*look.sides, testbed.on_gpu)
        testbed.cells.set_ends(found.sides, found.implied_in)
        gap = Gap(testbed.benchmarks[0], symptom, None, None, None, "slower", False)
        if symptom == "time" and not (gap := look.gap):
            gap = (ends := slowdown_between(testbed, found)) and ends.gaps[0]
        if gap:
            testbed.conclude(gaps=(gap,))
            locate(tracer_for(testbed, subject_of(testbed, found, look, gap)))

    search = SearchOptions(draft.selection(), replace(Overrides(), check=(symptom,)))
    return run_search("why", draft.question, search, Silent(), work).answer


def main(folder, python, kind, first="1", last="10"):
    folder, cases = Path(folder).absolute(), CASES[kind][int(first) - 1 : int(last)]
    if not (planted := folder / "venv/bin/python").exists():
        with_the_plant(os.path.abspath(python), folder / "venv")  # noqa: PTH100
    (job := folder / kind).mkdir(exist_ok=True)
    shutil.copy(PLANTED / "train.py", job)
    os.chdir(job)
    right = wrongly_proved = 0
    for number, (model, plant, place) in enumerate(cases, int(first)):
        words = {"numbers": "4", "compiled": "100000 compile"}.get(kind, "100000")
        began = time.monotonic()
        answer = place_of(
            planted, f"python train.py {model} {words}", plant, SYMPTOMS.get(kind, "time")
        )
        named, is_proved = (
            described(answer.explanation) if answer.explanation else ("no gap", False)
        )
        right += (is_right := bool(re.search(place, named)))
        wrongly_proved += is_proved and not is_right
        verdict = ("right" if is_right else "WRONG") + ", proved" * is_proved
        print(
            f"{number:2} {model}, {plant}: {named} is {verdict}, {time.monotonic() - began:.0f} s"
        )
        lines = call_lines(answer.explanation) if answer.explanation else ()
        print(*(f"     {line}\n" for line in lines), sep="", end="", flush=True)
    print(f"The right place came first in {right} of {len(cases)}.")
    print(f"A wrong one was called proved in {wrongly_proved}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

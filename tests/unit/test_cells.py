"""Expansion, what can't work, and labels against fingerprints."""

import pytest

from orchestrator.model.cell import Request
from orchestrator.model.device import Gpu
from orchestrator.spec import labels
from orchestrator.spec.compat import Circumstances, assess
from orchestrator.spec.expand import expand, idle_axes, narrow
from orchestrator.spec.images import cuda_image
from orchestrator.spec.parse import parse_matrix

H100 = Gpu(0, "GPU-1", "H100", (9, 0), "580.178")
GEFORCE = Gpu(0, "GPU-2", "NVIDIA GeForce RTX 4090", (8, 9), "550.54")
V100 = Gpu(0, "GPU-3", "Tesla V100-SXM2-16GB", (7, 0), "580.65")
NVCR = {"torch": None, "install": "preinstalled"}


def cells_of(text, runtime="docker"):
    return expand(parse_matrix(text.encode(), "matrix.yaml"), runtime)


def values(cells):
    return [tuple(cell.axes.values()) for cell in cells]


def test_the_product_less_exclusions_plus_inclusions():
    cells = cells_of("""
        axes: {torch: [2.6.0, 2.7.0], set.tf32: [default, on]}
        exclude: [{torch: 2.6.0, set.tf32: on}]
        include: [{cudnn: 9.10}]""")
    assert values(cells) == [
        ("2.6.0", "default", "bundled"),
        ("2.7.0", "default", "bundled"),
        ("2.7.0", "on", "bundled"),
        ("2.6.0", "default", "9.10"),
    ]
    assert len({cell.request for cell in cells}) == 3
    assert values(narrow(cells, ["torch=2.7.0,set.tf32=on"])) == [("2.7.0", "on", "bundled")]


def test_build_flags_on_a_wheel_collapse_to_one_cell():
    cells = cells_of("axes: {install: [wheel, source], build.USE_NINJA: [unset, OFF]}")
    assert values(cells) == [("wheel", None), ("source", "unset"), ("source", "OFF")]
    assert "nothing is compiled" in idle_axes(cells_of("axes: {build.X: [a, b]}"))[0]


def test_an_nvcr_base_keeps_its_torch_unless_one_is_named():
    good, bad = cells_of("setups: {good: {base: 'nvcr:22.05'}, bad: {base: cuda, torch: 2.1.2}}")
    assert good.axes == {"base": "nvcr:22.05", "torch": None, "install": "preinstalled"}
    assert bad.axes == {"base": "cuda", "torch": "2.1.2", "install": "wheel"}


def arch(text):
    return {"install": "source", "build": (("TORCH_CUDA_ARCH_LIST", text),)}


@pytest.mark.parametrize(
    ("fields", "gpu", "reason", "nearest"),
    [
        ({"cuda": "11.7"}, None, "no wheel for CUDA 11.7", "cuda"),
        ({"cuda": "13.0.2"}, None, "can't load CUDA 13.0.2", "cuda"),
        ({"cuda": "12.7"}, None, "there is no CUDA 12.7", "cuda"),
        ({"cuda": "12.6.9"}, None, "there is no CUDA 12.6.9", "cuda"),
        ({"torch": "latest", "cuda": "11.8"}, None, "can't load CUDA 11.8", "torch"),
        ({"torch": "latest", "cuda": "12.8"}, None, "can't load CUDA 12.8", "torch"),
        ({"cublas": "13.1"}, None, "can't load cuBLAS 13.1", "cublas"),
        ({"nccl": "2.27", "cuda": "cpu"}, None, "has no NCCL", "nccl"),
        ({"python": "3.8"}, None, "wheels for Python 3.9", "python"),
        ({"cudnn": "8.9"}, None, "linked to cuDNN 9", "cudnn"),
        ({"torch": "2.6.9"}, None, "never released", "torch"),
        ({"cuda": "cpu", "cudnn": "9.10"}, None, "no cuDNN to swap", "cudnn"),
        ({"torch": "1.10.2", "python": "3.8", "cudnn": "7.6"}, None, "statically", "cudnn"),
        ({"torch": "1.13.1", "python": "3.9"}, H100, "no code for this GPU", "torch"),
        ({"cuda": "cpu"}, H100, "can't use the GPU", "cuda"),
        ({"torch": "2.11.0"}, Gpu(0, "", "", (9, 0), "535.1"), "needs driver 580", "cuda"),
        (arch("8.0"), H100, "doesn't run on this GPU", "build.TORCH_CUDA_ARCH_LIST"),
        ({**arch("12.0"), "cuda": "12.6"}, None, "can't compile", "build.TORCH_CUDA_ARCH_LIST"),
        ({"torch": "latest"}, GEFORCE, "needs driver 580", "torch"),
        ({"torch": "nightly"}, V100, "no code for this GPU", "torch"),
        ({"torch": "nightly"}, GEFORCE, "needs driver 580", "torch"),
        ({"torch": "latest", "python": "3.10"}, None, "Python 3.11 to", "python"),
        ({"torch": "nightly", "python": "3.10"}, None, "Python 3.11 to", "python"),
        ({**NVCR, "base": "nvcr:25.09"}, GEFORCE, "needs driver 580", "base"),
        ({**NVCR, "base": "nvcr:26.01"}, V100, "no code for this GPU", "base"),
        ({**NVCR, "base": "nvcr:latest"}, V100, "no code for this GPU", "base"),
        ({"base": "nvcr:22.12"}, None, "Python 3.9 to 3.13, not 3.8", "python"),
        ({"install": "source", "torch": "1.13.1", "cuda": "12.1"}, None, "to 11.8, not", "cuda"),
        ({"install": "source", "torch": "2.4.1", "cuda": "12.9"}, None, "to 12.8, not", "cuda"),
        ({"install": "source", "torch": "2.6.0", "cuda": "13.0"}, None, "to 12.9, not", "cuda"),
        ({"install": "source", "python": "3.8"}, None, "compiles for Python 3.9", "python"),
        ({"install": "source", "torch": "1.12.1", "python": "3.9"}, None, "deleted its", "cuda"),
    ],
)
def test_what_cannot_work_is_skipped_with_the_nearest_that_can(fields, gpu, reason, nearest):
    found = assess(
        Request("docker", **{"torch": "2.7.0", "base": "cuda", **fields}), Circumstances(gpu)
    )
    assert reason in found.reason
    assert list(found.nearest) == [nearest]


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"torch": "3.4.0"}, "tried as it is"),
        ({"torch": "2.11.0", "cudnn": "9.14"}, "version check is off"),
        ({"torch": None, "install": "preinstalled", "base": "nvcr:31.01"}, "tried as it is"),
    ],
)
def test_what_is_only_doubtful_is_tried_with_a_note(fields, note):
    found = assess(Request("docker", **{"base": "cuda", **fields}), Circumstances(H100))
    assert found.reason is None
    assert note in found.notes[0]


def test_a_data_centre_card_may_use_nvcrs_own_driver():
    gpu = Gpu(0, "GPU-1", "NVIDIA A100-SXM4-80GB", (8, 0), "535.104")
    assert assess(Request("docker", **NVCR, base="nvcr:25.09"), Circumstances(gpu)).reason is None


def test_a_matrix_that_names_no_torch_is_told_which_its_python_gets():
    found = assess(Request("venv", python="3.10"), Circumstances(names_torch=False))
    assert found.reason is None
    assert found.notes[0].startswith("torch 2.14.1 is the latest for Python 3.10")


def test_cuda_images():
    assert cuda_image("10.2", False) == "ubuntu:22.04"
    assert cuda_image("12.6", False) == "nvidia/cuda:12.6.3-runtime-ubuntu22.04"
    assert cuda_image("11.8", True) == "nvidia/cuda:11.8.0-devel-ubuntu22.04"


OURS = "/venv/nvidia/cudnn/lib/libcudnn.so.9"
SEEN = {"torch": "2.7.0+cu126", "cuda": "12.6", "cudnn": "9.10.2", "libraries": [OURS]}


@pytest.mark.parametrize(
    ("seen", "problem"),
    [
        ({}, None),
        ({"libraries": [OURS, "/usr/lib/libcudnn_ops.so.9.10.2"]}, None),
        ({"libraries": [OURS, "/usr/lib/libcudnn_ops.so.9.1.0"]}, "parts of cuDNN"),
        ({"cudnn": "9.5.1"}, "but 9.5.1 loaded"),
        ({"cudnn": "9.1.0"}, "but 9.1.0 loaded"),
        ({"torch": "2.6.0"}, "but 2.6.0 loaded"),
        ({"cuda": None}, "is CPU-only"),
        ({"cuda": "12.8"}, "built for CUDA 12.8"),
    ],
)
def test_only_the_fingerprint_is_believed(seen, problem):
    request = Request("venv", torch="2.7.0", cuda="12.6", cudnn="9.10")
    found = labels.mismatch(request, {"torch": "2.7.0", "cudnn": "9.10.2.21"}, SEEN | seen)
    assert problem in found if problem else found is None


@pytest.mark.parametrize(("lost", "word"), [("cuda", "lost CUDA"), ("cudnn", "lost cuDNN")])
def test_a_source_build_that_lost_a_library_fails(lost, word):
    resolved = {"torch": "a" * 40, "cuda": "12.6", "cudnn": "9.10.2.21"}
    assert word in labels.mismatch(Request("venv", "source", "main"), resolved, SEEN | {lost: None})

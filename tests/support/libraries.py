"""Real shared libraries, and a stand-in for torch that finds them as the real one does."""

import subprocess

from .packages import torch_files

CUBLAS = "nvidia/cublas/lib/libcublas.so.12"
CUFFT = "nvidia/cufft/lib/libcufft.so.11"
_TORCH = """
import ctypes, pathlib
from . import version
__version__ = version.__version__
COST = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libtorch.so"))).cost()
"""


def library(path, source, *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", path, *options]
    subprocess.run([*command, f"-Wl,-soname,{path.name}"], input=source, text=True, check=True)
    return path


def cublas(path, version, cost):
    parts = ", ".join(version.split(".")[:3])
    getter = f"int cublasGetProperty(int n, int *v) {{ *v = (int[]){{{parts}}}[n]; return 0; }}"
    return library(path, f"{getter} int gemm() {{ return {cost}; }}")


def add_cuda(index, folder, release, own_cublas, own_cufft):
    """Each library is its version and its cost."""
    gemm = cublas(folder / CUBLAS, *own_cublas).read_bytes()
    fft = library(folder / CUFFT, f"int fft() {{ return {own_cufft[1]}; }}").read_bytes()
    index.add("nvidia-cublas-cu12", own_cublas[0], {CUBLAS: gemm})
    index.add("nvidia-cufft-cu12", own_cufft[0], {CUFFT: fft})
    pins = {"cublas": own_cublas[0], "cufft": own_cufft[0]}
    lines = [f"nvidia-{n}-cu12=={v}.*; extra == '{n}'" for n, v in pins.items()]
    index.add("cuda-toolkit", release, requires=lines)
    return [f"nvidia-{name}-cu12=={version}" for name, version in pins.items()]


def add_torch_on_cuda(index, folder, pins):
    """2.7.0, whose cost is that of its cuBLAS times that of its cuFFT."""
    paths = "$ORIGIN/../nvidia/cublas/lib:$ORIGIN/../nvidia/cufft/lib"
    options = folder / CUBLAS, folder / CUFFT, f"-Wl,--disable-new-dtags,-rpath,{paths}"
    source = "int gemm(), fft(); int cost() { return gemm() * fft(); }"
    own = library(folder / "libtorch.so", source, *options).read_bytes()
    files = {"torch/__init__.py": _TORCH, "torch/libtorch.so": own}
    index.add("torch", "2.7.0", torch_files("2.7.0", cuda="12.6") | files, pins)

"""Reading and writing torch's speed-related switches, as the `set.*` axes name them."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Mapping

_FLAGS = {
    "tf32": "backends.cuda.matmul.allow_tf32",
    "cudnn_tf32": "backends.cudnn.allow_tf32",
    "cudnn_benchmark": "backends.cudnn.benchmark",
    "cudnn_enabled": "backends.cudnn.enabled",
    "mkldnn": "backends.mkldnn.enabled",
}
# Once a program has used these newer switches, reading the older ones can raise.
_PRECISIONS = {
    "tf32": "backends.cuda.matmul.fp32_precision",
    "cudnn_tf32": "backends.cudnn.conv.fp32_precision",
}
_SDPA_BACKENDS = {"flash": "flash", "efficient": "mem_efficient", "math": "math", "cudnn": "cudnn"}
_NAMES = (*_FLAGS, "deterministic", "threads", "sdpa", "grad", "dtype")


class Unsupported(Exception):
    """This torch has no such switch."""


def _lookup(torch: Any, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), torch)


def _sdpa_backends(torch: Any) -> dict[str, str]:
    cuda = torch.backends.cuda
    return {name: own for name, own in _SDPA_BACKENDS.items() if hasattr(cuda, f"enable_{own}_sdp")}


def _read_one(torch: Any, name: str) -> str:
    if name == "threads":
        return str(torch.get_num_threads())
    if name == "dtype":
        return str(torch.get_default_dtype()).rpartition(".")[2]
    if name == "sdpa":
        backends = _sdpa_backends(torch).items()
        cuda = torch.backends.cuda
        return "+".join(label for label, own in backends if getattr(cuda, f"{own}_sdp_enabled")())
    if name == "deterministic":
        on = torch.are_deterministic_algorithms_enabled()
    elif name == "grad":
        on = torch.is_grad_enabled()
    else:
        try:
            on = _lookup(torch, _FLAGS[name])
        except RuntimeError:
            on = _lookup(torch, _PRECISIONS[name]) == "tf32"
    return "on" if on else "off"


def read(torch: Any) -> dict[str, str]:
    """The switches that this torch has, as they stand."""
    found = {}
    for name in _NAMES:
        try:
            found[name] = _read_one(torch, name)
        except (AttributeError, RuntimeError, KeyError):
            continue
    return {name: value for name, value in found.items() if value}


def _write_one(torch: Any, name: str, value: str) -> None:
    if name == "threads":
        torch.set_num_threads(int(value))
    elif name == "dtype":
        torch.set_default_dtype(getattr(torch, value))
    elif name == "grad":
        torch.set_grad_enabled(value == "on")
    elif name == "deterministic":
        torch.use_deterministic_algorithms(value == "on")
    elif name == "sdpa":
        backends, wanted = _sdpa_backends(torch), set(value.split("+"))
        if not wanted <= set(backends):
            raise Unsupported(f"torch {torch.__version__} has no {value} attention back end")
        for label, own in backends.items():
            getattr(torch.backends.cuda, f"enable_{own}_sdp")(label in wanted)
    else:
        owner, _, attribute = _FLAGS[name].rpartition(".")
        setattr(_lookup(torch, owner), attribute, value == "on")


def skip_cudnn_check_if_asked(torch: Any) -> None:
    """Releases before 2.1 ignore the variable, but skip the check once it has an answer."""
    if os.environ.get("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK") == "1":
        with contextlib.suppress(AttributeError):
            vars(torch.backends.cudnn.m)["__cudnn_version"] = torch._C._cudnn.getVersionInt()


def write(torch: Any, wanted: Mapping[str, str]) -> None:
    """Change what differs, and make sure that it took."""
    current = read(torch)
    for name, value in wanted.items():
        if name not in current:
            raise Unsupported(f"torch {torch.__version__} has no switch for set.{name}")
        if current[name] == value:
            continue
        _write_one(torch, name, value)
        if (got := _read_one(torch, name)) != value:
            raise RuntimeError(
                f"set.{name}={value} did not take: torch still reports {got}. "
                "A variable such as TORCH_ALLOW_TF32_CUBLAS_OVERRIDE may be forcing it"
            )

"""The shared libraries that a process has loaded, and how two copies of one are told apart."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import re
from pathlib import Path
from typing import Any

# The files of one library, which work only in one version. The first is always there.
PARTS = {
    "cudnn": ("cudnn", "cudnn_*"),
    "cublas": ("cublas", "cublasLt"),
    "nvrtc": ("nvrtc", "nvrtc-builtins"),
    "mkl": ("mkl_core", "mkl_*"),
}
_FILE = re.compile(r"lib(.+?)\.so(\.[\w.]+)?")
_OF_CUDA = re.compile(r"/(nvidia|cusparselt)/|/lib(cu|nccl)")
_SAMPLE = 1 << 16  # bytes at each end, which hold its build id and its table of sections


class _Loaded(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("path", ctypes.c_char_p))


def name_of(path: str) -> str:
    """NAME, of libNAME.so.1."""
    match = _FILE.fullmatch(Path(path).name)
    return match[1] if match else ""


def digest_of(path: str | Path) -> str:
    """A library may have a gigabyte."""
    with Path(path).open("rb") as file:
        start, size = file.read(_SAMPLE), file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLE, 0))
        return hashlib.sha256(b"%d" % size + start + file.read()).hexdigest()[:12]


def _as_opened() -> list[str]:
    """The kernel lists the files behind the links, whose names no program asks for."""
    paths = []

    def note(loaded: Any, *_: Any) -> int:
        paths.append(os.fsdecode(loaded.contents.path or b""))
        return 0

    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Loaded), ctypes.c_size_t, ctypes.c_void_p)
    ctypes.PyDLL(None).dl_iterate_phdr(kind(note), None)
    return [os.path.normpath(path) for path in paths if name_of(path)]


def loaded() -> dict[str, list[str]]:
    """By path: the file behind it, and a digest. Of what Python packages hold, only CUDA's."""
    found = {}
    for path in sorted(_as_opened()):
        real = os.path.realpath(path)
        if "-packages/" not in real or _OF_CUDA.search(real):
            with contextlib.suppress(OSError):
                found[path] = [real, digest_of(real)]
    return found

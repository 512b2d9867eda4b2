"""What a process loaded and had set, as flat facts too, and which facts matter most to speed."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from ..worker.protocol import Fingerprint as Fingerprint

ChangedFacts = Mapping[str, tuple[str | None, str | None]]  # by fact, the old and the new value


VERSIONS = (
    *("torch", "commit", "cuda", "cudnn", "cublas", "nccl"),
    *("python", "system", "gpu", "driver", "cpu"),
)
_LIKELIEST_FIRST = (
    *("build.BUILD_TYPE", "set.*", "env.*", "gpu", "driver", "cpu", "cudnn", "cublas", "torch"),
    *("lib.mkl", "lib.*blas", "lib.*omp", "lib.iomp5", "lib.*malloc", "lib.cu*", "triton"),
    *("conda.mkl", "conda.*blas", "conda.*openmp", "conda.libgomp", "conda.cudnn", "conda.libcu*"),
    *("cuda", "build.has_*", "build.cpu_capability", "build.onednn", "build.mkl", "build.magma"),
    *("build.compiler", "build.arch_list", "build.cxx11_abi", "build.*FLAGS", "pip.triton"),
    *("python", "system", "nccl"),
)
_RANKS = (*_LIKELIEST_FIRST, "build.*", "*")
_KNOWN_FOR_SPEED = re.compile(  # of variables
    r"TF32|_THREADS|ALLOC|BLOCKING|WORKSPACE|LD_(PRELOAD|LIBRARY)|CPU_(CAPABILITY|ISA)|\.(K|G?O)MP_"
    r"|\.MKL_|CUDNN_(V8|SDPA)|NVTE_|DYNAMO|INDUCTOR|COMPILE"
)
_LABEL = re.compile(
    r"env\.\w*(VERSION|_HOME|_ROOT|_URL|BUILD_(NUMBER|ID|REF)|_SHA256|GPG_KEY|REQUIRE_\w+|ARCH_LIST|_PACKAGE\w*)$"
)
_ONLY_FOR_A_GPU = re.compile(
    r"cudnn|cublas|cuda|lib\.cu|nccl|driver|tf32|arch_list|nvidia|nvcc|magma", re.I
)


def flattened(fingerprint: Fingerprint) -> dict[str, str]:
    facts = {name: fingerprint.get(name) for name in VERSIONS}
    facts["build.arch_list"] = " ".join(fingerprint.get("arch_list", ()))
    groups = {
        "env": fingerprint.get("variables", {}),
        "build": fingerprint.get("build", {}),
        "pip": fingerprint.get("packages", {}),
        "conda": fingerprint.get("conda", {}),
        "files": fingerprint.get("contents", {}),
    }
    for prefix, group in groups.items():
        facts.update({f"{prefix}.{name}": value for name, value in group.items()})
    return {name: str(value) for name, value in facts.items() if value}


def changed_facts(
    old: Mapping[str, str], new: Mapping[str, str]
) -> dict[str, tuple[str | None, str | None]]:
    pairs = {fact: (old.get(fact), new.get(fact)) for fact in {**old, **new}}
    return {fact: pair for fact, pair in pairs.items() if pair[0] != pair[1]}


def _has_no_bearing(fact: str, on_gpu: bool) -> bool:
    return bool(_LABEL.match(fact) or (not on_gpu and _ONLY_FOR_A_GPU.search(fact)))


def is_an_unknown_variable(fact: str) -> bool:
    return fact.startswith("env.") and not _KNOWN_FOR_SPEED.search(fact)


def rank(fact: str, on_gpu: bool) -> tuple[bool, int, bool]:
    """Of a fact or an axis. The likeliest cause of a change in speed has the lowest."""
    place = next(i for i, pattern in enumerate(_RANKS) if fnmatchcase(fact, pattern))
    return _has_no_bearing(fact, on_gpu), place, is_an_unknown_variable(fact)


def ranked(changed: ChangedFacts, on_gpu: bool) -> dict[str, tuple[str | None, str | None]]:
    return {fact: changed[fact] for fact in sorted(changed, key=lambda fact: rank(fact, on_gpu))}


def could_matter(fact: str, on_gpu: bool) -> bool:
    is_listed = any(fnmatchcase(fact, pattern) for pattern in _LIKELIEST_FIRST)
    return is_listed and not _has_no_bearing(fact, on_gpu)

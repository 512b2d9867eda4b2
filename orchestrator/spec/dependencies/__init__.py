"""What a project's own files say that it needs. Pure: plan/requirements.py reads the files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ...model.errors import suggest
from ...model.project import CondaEnvironment
from ...model.text import listed

# A torch wheel brings these. Other packages of NVIDIA's, such as DALI, are the user's own.
COMES_WITH_TORCH = re.compile(
    r"(pytorch-)?triton|cuda-(toolkit|bindings)|nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn"
    r"|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)
# Each release of these fits one torch.
BUILT_FOR_ONE_TORCH = ("torchvision", "torchaudio", "torchtext", "torchcodec", "xformers")
# A lock's versions of these give way where its torch is replaced.
GIVES_WAY_TO_TORCH = (*BUILT_FOR_ONE_TORCH, "sympy", "mpmath", "typing-extensions", "fsspec")

_FILE = re.compile(
    r"(?i)(?!ruamel\.yaml$)([^\s@=<>]+\.(txt|in|toml|lock|ya?ml)|setup\.(py|cfg)|Pipfile)"
)


@dataclass(frozen=True)
class Declared:
    lines: tuple[str, ...] = ()  # as a requirements file has them
    python: str | None = None
    cuda: str | None = None  # that its torch was built for
    notes: tuple[str, ...] = ()
    conda: CondaEnvironment | None = None


def is_a_files_name(text: str) -> bool:
    """Indexes have packages with names such as pyproject.toml, which nobody means."""
    return bool(_FILE.fullmatch(file_and_extras(text)[0])) and "://" not in text


def file_and_extras(text: str) -> tuple[str, tuple[str, ...]]:
    """Of uv.lock[cu128,dev]."""
    match = re.fullmatch(r"(.+)\[([\w., -]*)\]", text)
    return (match[1], tuple(re.findall(r"[\w.-]+", match[2]))) if match else (text, ())


def note_on_extras(offered: Mapping[str, Iterable[str]], chosen: Sequence[str]) -> tuple[str, ...]:
    """`offered` has the packages of each extra and group. Raises ValueError for an unknown one."""
    names = {canonicalize_name(name): name for name in offered}
    for name in (name for name in chosen if canonicalize_name(name) not in names):
        raise ValueError(f'it has no extra or group "{name}"; {suggest(name, list(offered))}')
    left = [names[n] for n in names.keys() - set(map(canonicalize_name, chosen))]
    own = (f"[{name}] ({listed(sorted(set(offered[name])), most=12)})" for name in sorted(left))
    return (
        (f"left out, unless you write the extra after the file's name: {'; '.join(own)}",)
        if left
        else ()
    )


def requirement_in(line: str) -> Requirement | None:
    try:
        return Requirement(line.partition(" --hash")[0].strip())
    except InvalidRequirement:
        return None


def name_in(line: str) -> str | None:
    requirement = requirement_in(line)
    return canonicalize_name(requirement.name) if requirement else None


def exact_pins(lines: Iterable[str]) -> dict[str, str]:
    """Those that hold on Linux, and for one Python as for another."""
    pins: dict[str, set[str]] = {}
    for each in filter(None, map(requirement_in, lines)):
        exact = {s.version for s in each.specifier if s.operator in ("==", "===")}
        if not each.marker or "python" in str(each.marker) or each.marker.evaluate({"extra": ""}):
            pins.setdefault(canonicalize_name(each.name), set()).update(exact)
    return {n: min(own) for n, own in pins.items() if len(own) == 1 and "*" not in min(own)}

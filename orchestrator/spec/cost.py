"""A rough cost for building, so that nobody starts a day's work by accident."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from ..model.axis_kinds import LIBRARIES, NONE
from ..model.cell import Request
from ..model.text import digest
from .arch import parse_arch_list
from .expected import expect
from .source_limits import is_off
from .values import is_nvcr, is_path, numbers, parse_torch

GB_OF_A_TORCH = 2.9  # with its CUDA libraries
_GB_A_SECOND = 0.03  # downloaded and unpacked
_EXTENSION_SECONDS = 60
_BYTES_A_JOB = 4 << 30  # nvcc on torch's larger kernels

# In core-hours. The first two fit a measured build. The rest are judged by the parts' sizes.
_CORE_OF_TORCH = 3.6
_UNOPTIMIZED = 0.6  # of an optimized build's time
_CPU_PARTS = {"USE_MKLDNN": 1.0, "USE_DISTRIBUTED": 0.6, "USE_FBGEMM": 0.3, "USE_XNNPACK": 0.3}
_TESTS = 2.0
_CUDA_AN_ARCHITECTURE = 8.0
_CUDA_PARTS = {"USE_FLASH_ATTENTION": 5.0, "USE_MEM_EFF_ATTENTION": 2.0}
_ANOTHER_COMMIT = 0.2  # of a whole build, until one has been timed
_FASTEST_PACE = 900  # seconds for a core-hour. A build that beat it came from ccache
_TREE_GB = {False: 5.0, True: 20.0}  # by whether it has CUDA


@dataclass(frozen=True)
class Cost:
    downloads: dict[str, float]  # what -> GB
    disk_gb: float
    seconds: float


@dataclass(frozen=True)
class PastCompile:
    flags: str  # a digest of the request, less its commit
    seconds: float
    core_hours: float  # that it was expected to take
    jobs: int
    incremental: bool


@dataclass(frozen=True)
class Capacity:
    """The machine that builds, and what its earlier compiles of torch took."""

    cores: int
    memory_bytes: int
    for_gpu: bool = False
    has_source: bool = False  # torch's repository is already here
    history: Sequence[PastCompile] = ()


def compile_jobs(cores: int, memory_bytes: int, builds_at_once: int = 1) -> int:
    return max(1, min(cores, memory_bytes // _BYTES_A_JOB) // builds_at_once)


def _has_cuda(request: Request, capacity: Capacity) -> bool:
    cuda = expect(request).cuda
    with_toolkit = cuda != "cpu" if cuda else capacity.for_gpu or request.base == "cuda"
    return with_toolkit and not is_off(dict(request.build).get("USE_CUDA"))


def _core_hours(request: Request, capacity: Capacity) -> float:
    flags = dict(request.build)

    def parts(hours: dict[str, float]) -> float:
        return sum(each for name, each in hours.items() if not is_off(flags.get(name)))

    total = _CORE_OF_TORCH + parts(_CPU_PARTS)
    if not is_off(flags.get("BUILD_TEST", "0")):
        total += _TESTS
    if flags.get("CMAKE_BUILD_TYPE") == "Debug" or not is_off(flags.get("DEBUG", "0")):
        total *= _UNOPTIMIZED
    if _has_cuda(request, capacity):
        architectures = parse_arch_list(flags.get("TORCH_CUDA_ARCH_LIST", ""))
        total += max(len(architectures or ()), 1) * (_CUDA_AN_ARCHITECTURE + parts(_CUDA_PARTS))
    return total


def _jobs(request: Request, capacity: Capacity) -> int:
    asked = numbers(dict(request.build).get("MAX_JOBS", ""))
    most = asked[0] if asked else compile_jobs(capacity.cores, capacity.memory_bytes)
    return max(1, min(most, capacity.cores))


def _flags(request: Request) -> str:
    build = tuple(pair for pair in request.build if pair[0] != "MAX_JOBS")
    value = parse_torch(request.torch or "")
    release = value.text if value.kind == "release" else None  # releases lie far apart
    return digest(repr(replace(request, torch=release, build=build, pip=(), source=())))


def past_compile(
    request: Request, capacity: Capacity, seconds: float, incremental: bool
) -> PastCompile:
    hours, jobs = _core_hours(request, capacity), _jobs(request, capacity)
    return PastCompile(_flags(request), seconds, hours, jobs, incremental)


def compile_seconds(request: Request, capacity: Capacity, has_tree: bool = False) -> float:
    history = capacity.history
    # ccache can only shorten a whole build, so the slowest tells most about the machine.
    paces = [c.seconds * c.jobs / c.core_hours for c in history if not c.incremental]
    pace = max((pace for pace in paces if pace > _FASTEST_PACE), default=3600)
    whole = pace * _core_hours(request, capacity) / _jobs(request, capacity)
    alike = [past for past in history if past.flags == _flags(request)]
    if steps := [past.seconds for past in alike if past.incremental]:
        return median(steps)
    return whole * _ANOTHER_COMMIT if alike or has_tree else whole


def _downloads(request: Request, capacity: Capacity) -> dict[str, float]:
    cuda = expect(request).cuda
    found = {}
    if is_nvcr(request.base):
        found[f"the {request.base} image"] = 12.0
    elif request.base == "cuda" and cuda != "cpu" and request.torch != NONE:
        flavour, size = ("devel", 4.5) if request.compiles else ("runtime", 1.5)
        found[f"the nvidia/cuda {cuda or ''} {flavour} image".replace("  ", " ")] = size
    if request.compiles_torch:
        found.update({} if capacity.has_source else {"torch's repository": 4.0})
    elif request.names_a_torch and not is_path(str(request.torch)):
        variant = "" if cuda is None else " (CPU)" if cuda == "cpu" else f" (CUDA {cuda})"
        found[f"torch {request.torch}{variant}"] = 0.2 if cuda == "cpu" else GB_OF_A_TORCH
    for axis, value in request.libraries.items():
        if axis in LIBRARIES and numbers(value):
            found[f"{LIBRARIES[axis]} {value}"] = 0.6 if axis.startswith("cu") else 0.25
    if swapped := expect(request).swapped_cuda:
        found[f"the libraries of CUDA {swapped}"] = 1.5
    return found


def estimate(requests: Iterable[Request], capacity: Capacity) -> Cost:
    """With nothing downloaded. Whatever several environments share counts once."""
    downloads: dict[str, float] = {}
    trees: dict[str, float] = {}
    compiled: set[tuple[str, str | None]] = set()
    seconds = 0.0
    for request in requests:
        downloads.update(_downloads(request, capacity))
        seconds += _EXTENSION_SECONDS * len(request.source)
        if request.compiles_torch and (_flags(request), request.torch) not in compiled:
            compiled.add((_flags(request), request.torch))
            seconds += compile_seconds(request, capacity, _flags(request) in trees)
            trees[_flags(request)] = _TREE_GB[_has_cuda(request, capacity)]
    fetched = sum(downloads.values())
    return Cost(downloads, 2 * fetched + sum(trees.values()), fetched / _GB_A_SECOND + seconds)

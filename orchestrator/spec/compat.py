"""Which requests can't work, why, and the nearest that can. What the tables don't know is tried."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ..model.axis_kinds import BUNDLED, DEFAULT, LIBRARIES, LISTED, NONE
from ..model.build_tools import BuildTools, CommitNeeds
from ..model.cell import Request
from ..model.device import Gpu
from ..model.runtimes import uses_images
from . import source_limits, tables
from .arch import Target, dotted, parse_arch_list, runs_on
from .expected import Expected, expect
from .values import (
    cuda_version,
    has_prefix,
    is_nvcr,
    is_path,
    numbers,
    nvcr_release,
    parse_torch,
    variant_tag,
)

ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
_OLDEST_PYTHON = "3.8"
_LOADS_CUDAS_PACKAGES = (2, 0)  # and Triton
_MOVING = ("latest", "nightly")
# NVIDIA's forward-compatible driver refuses these: it is for data-centre cards.
_DESKTOP_GPU = re.compile(r"GeForce|TITAN|Quadro|RTX(?!.*Server)", re.IGNORECASE)


@dataclass(frozen=True)
class Assessment:
    reason: str | None = None
    nearest: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Circumstances:
    gpu: Gpu | None = None
    default_python: str = "3.11"
    build_tools: BuildTools = field(default_factory=BuildTools)
    names_torch: bool = True  # or else `latest` is only the default, and any release will do


@dataclass(frozen=True)
class _Case:
    request: Request
    expected: Expected
    given: Circumstances
    python: str | None  # None where a base or an interpreter decides

    @property
    def gpu(self) -> Gpu | None:
        return self.given.gpu

    @property
    def arch(self) -> int | None:
        return self.gpu.capability[0] * 10 + self.gpu.capability[1] if self.gpu else None

    @property
    def cuda(self) -> str | None:
        cuda = self.expected.cuda
        if cuda is None and self.request.compiles_torch and not self.request.base:
            return source_limits.choose_toolkit(self.given.build_tools.toolkits, self.needs.version)
        return None if cuda == "cpu" else cuda

    @property
    def official_wheel(self) -> tables.TorchRelease | None:
        kind = parse_torch(self.request.torch or "").kind
        return (
            self.expected.release if (self.request.install, kind) == ("wheel", "release") else None
        )

    @property
    def stands_for(self) -> tables.TorchRelease | None:
        """The release whose needs `latest` or `nightly` is judged by."""
        if not self.request.torch or parse_torch(self.request.torch).kind not in _MOVING:
            return None
        if self.given.names_torch or not self.python:
            return tables.newest_release()
        fitting = [
            r for r in tables.releases().values() if self.python in tables.VersionRange(*r.python)
        ]
        return fitting[-1] if fitting else tables.newest_release()

    @property
    def needs(self) -> CommitNeeds:
        known = self.given.build_tools.commits.get(self.request.torch or "")
        return known or CommitNeeds(self.expected.torch)

    @property
    def torch_name(self) -> str:
        if self.expected.torch:
            return f"torch {self.expected.torch}"
        version = self.needs.version or (self.stands_for and self.stands_for.last)
        at_least = " or later" if self.request.torch == "nightly" and not self.needs.version else ""
        return f"torch {self.request.torch}" + (f" ({version}{at_least})" if version else "")


def _no_such_torch(case: _Case) -> str | None:
    request, release = case.request, case.expected.release
    if request.torch is None:
        empty = request.base == "cuda" and not is_path(request.python) and request.source
        return "nvidia/cuda images have no torch preinstalled" if empty else None
    value = parse_torch(request.torch)
    if request.install == "wheel" and value.kind == "ref":
        return f"no wheel exists for the git ref {value.text}"
    if request.compiles_torch and value.kind == "wheel":
        return "a wheel file can't be built from source"
    is_another = request.cuda != DEFAULT and cuda_version(request.cuda) != value.variant
    if value.variant and is_another and not case.expected.swapped_cuda:
        return f"torch {request.torch} contradicts cuda {request.cuda}"
    if not case.official_wheel or not release:
        return None
    if numbers(value.text) > numbers(release.last) and release is not tables.newest_release():
        return f"torch {value.text} was never released: {release.minor} ends at {release.last}"
    if case.cuda and case.cuda not in (*release.variants, *release.maybe):
        return (
            f"torch {value.text} has no wheel for CUDA {case.cuda}, "
            f"only for {', '.join(release.variants)}"
        )
    return None


def _cuda_cannot_swap(case: _Case) -> str | None:
    request, expected = case.request, case.expected
    if case.stands_for and request.install == "wheel" and not request.torch.startswith("nightly"):  # type: ignore[union-attr]
        expected = expect(request, case.stands_for.last)
        known = (*case.stands_for.variants, *case.stands_for.maybe, "cpu")
        if (
            not expected.swapped_cuda
            and expected.cuda not in (None, *known)
            and numbers(str(expected.cuda)) < numbers(case.stands_for.default)
        ):
            return f"{case.torch_name} has no wheel for CUDA {expected.cuda}"
    if not (wanted := expected.swapped_cuda):
        return None
    last = next((r for r in tables.cuda_packages() if has_prefix(r, cuda_version(wanted))), "")
    is_past = numbers(wanted)[0] < numbers(tables.cuda_packages()[-1])[0]
    if is_past and numbers(wanted) > numbers(last):
        return f"there is no CUDA {wanted}"
    if expected.cuda == "cpu":
        return "a CPU-only torch has no library of CUDA's to swap"
    own = (
        [expected.cuda] if expected.cuda else expected.release.variants if expected.release else ()
    )
    if own and not any(numbers(each)[0] == numbers(wanted)[0] for each in own):
        name = case.torch_name if request.torch else request.base
        return f"{name} is built for CUDA {', '.join(own)}, and can't load CUDA {wanted}"
    if expected.release and numbers(expected.release.minor) < _LOADS_CUDAS_PACKAGES:
        return f"{case.torch_name} holds its own copies of CUDA's libraries"
    return None


def _library_cannot_swap(case: _Case) -> str | None:
    expected, request = case.expected, case.request
    for axis in ("cublas", "nccl", "triton"):
        if (value := request.libraries.get(axis)) is None:
            continue
        if expected.cuda == "cpu" and axis != "triton":
            return f"a CPU-only torch has no {LIBRARIES[axis]} to swap"
        if case.official_wheel and numbers(case.official_wheel.minor) < _LOADS_CUDAS_PACKAGES:
            return f"{case.torch_name} holds its own {LIBRARIES[axis]}, or uses none"
        cuda = case.cuda or (case.stands_for.default if case.stands_for else "")
        if axis == "cublas" and cuda and numbers(value)[:1] not in ((), numbers(cuda)[:1]):
            return f"{case.torch_name} is built for CUDA {cuda}, and can't load cuBLAS {value}"
    return None


def _python_out_of_range(case: _Case) -> str | None:
    if case.python is None:
        return None
    if case.python not in tables.VersionRange(_OLDEST_PYTHON):
        return f"benchmarks need Python {_OLDEST_PYTHON} or later"
    if case.request.compiles_torch:
        span = source_limits.python_span(case.needs)
        if span and case.python not in span:
            return f"{case.torch_name} compiles for Python {span}, not {case.python}"
        return None
    # A dated nightly may be older than the tables' newest release. Its index will tell.
    is_dated = str(case.request.torch).startswith("nightly:")
    release = case.official_wheel or (None if is_dated else case.stands_for)
    if release and case.python not in (span := tables.VersionRange(*release.python)):
        newer_than_known = (
            release is tables.newest_release() and case.python in tables.VersionRange(span.first)
        )
        if not newer_than_known:
            return f"{case.torch_name} has wheels for Python {span}, not {case.python}"
    return None


def _wrong_toolkit(case: _Case) -> str | None:
    request, cuda = case.request, case.cuda
    if not request.compiles or not cuda:
        return None
    image = tables.nvcr_images().get(nvcr_release(request.base) or "")
    if image and request.cuda != DEFAULT and cuda_version(request.cuda) not in (image.cuda, "cpu"):
        return f"{request.base} compiles with its own CUDA {image.cuda}, not {request.cuda}"
    known = tables.toolkits()
    if cuda not in known and numbers(cuda) < max(map(numbers, known)):
        return f"there is no CUDA {cuda}"
    if request.base == "cuda" and cuda in known and not known[cuda].image:
        return f"NVIDIA has deleted its CUDA {cuda} images; name a base that has the toolkit"
    span = source_limits.toolkit_span(case.needs.version or "")
    if request.compiles_torch and span and cuda not in span:
        return f"{case.torch_name} compiles with CUDA {span}, not {cuda}"
    return None


def _gcc(case: _Case) -> str | None:
    request, named = case.request, dict(case.request.build).get("CXX", "")
    if not uses_images(request.runtime):
        return case.given.build_tools.gcc.get(named)
    if named:
        return next(iter(re.findall(r"g\+\+-(\d+)$", named)), None)
    toolkit = tables.toolkits().get(case.cuda or "")
    return tables.ubuntu_gcc(toolkit.ubuntu) if toolkit and request.base == "cuda" else None


def _wrong_compiler(case: _Case) -> str | None:
    if not case.request.compiles_torch or not (gcc := _gcc(case)):
        return None
    # nvcc may have been given a compiler of its own, or told not to mind.
    is_told = re.search(
        r"CUDAHOSTCXX|CUDA_HOST_COMPILER|allow-unsupported|ccbin", str(case.request.build)
    )
    cuda = None if is_told else case.cuda
    return source_limits.compiler_problem(case.torch_name, case.needs, gcc, cuda)


def _cudnn_cannot_swap(case: _Case) -> str | None:
    request, expected = case.request, case.expected
    if request.cudnn == BUNDLED:
        return None
    if expected.cuda == "cpu":
        return "a CPU-only torch has no cuDNN to swap"
    if case.official_wheel and expected.cuda in case.official_wheel.static:
        return f"the torch {expected.torch} wheel for CUDA {expected.cuda} links cuDNN statically"
    if not (wanted := numbers(request.cudnn)) or is_path(request.cudnn):
        return None
    if request.compiles_torch:
        if wanted >= (9,) and expected.torch and numbers(expected.torch) < (2, 3):
            return f"cuDNN 9 needs torch 2.3 or later, not {expected.torch}"
    elif expected.bundled_cudnn and wanted[0] != (major := numbers(expected.bundled_cudnn)[0]):
        return f"torch {expected.torch} is linked to cuDNN {major}, and can't load {request.cudnn}"
    span = tables.published_cudnn(case.cuda) if case.cuda else None
    if case.cuda and (request.cudnn not in span if span else numbers(case.cuda) < (11,)):
        offered = f" ({span} are)" if span else ""
        return (
            f"cuDNN {request.cudnn} is not published as a package for CUDA {case.cuda}{offered}; "
            "give the folder of its libraries instead"
        )
    if case.arch and case.arch < 75 and wanted >= (9, 11):
        return f"cuDNN 9.11 and later don't support this GPU (sm_{case.arch})"
    return None


def _bad_arch_list(case: _Case) -> str | None:
    text = dict(case.request.build).get(ARCH_LIST)
    try:
        targets = parse_arch_list(text) if text else None
    except ValueError as error:
        return f"build.{ARCH_LIST}: {error}"
    for target in targets or ():
        span = tables.toolkits_for_arch(target.arch)
        if case.cuda and span and case.cuda not in span:
            return f"CUDA {case.cuda} can't compile for {dotted(target.arch)}, which needs {span}"
    if targets and case.arch and not runs_on(targets, case.arch):
        return f"code for {text} doesn't run on this GPU ({dotted(case.arch)})"
    return None


def _wrong_for_this_gpu(case: _Case) -> str | None:
    if not case.gpu or not case.arch:
        return None
    if case.expected.cuda == "cpu":
        return "a CPU-only torch can't use the GPU; pass --device cpu to compare on the CPU"
    request, release = case.request, case.official_wheel
    if request.install == "wheel":
        release = release or case.stands_for
    cuda = case.cuda or (release.default if release else None)
    if not cuda and is_nvcr(request.base) and request.install != "wheel":
        image = tables.nvcr_at_least(nvcr_release(request.base) or "99")
        cuda = image.cuda if image else None
    if not cuda:
        return None
    uses = f"{case.torch_name} uses " if case.stands_for and not case.cuda else ""
    subject = f"{uses}CUDA {cuda}, which" if uses else f"CUDA {cuda}"
    floor = tables.driver_floor(cuda)
    has_own_driver = is_nvcr(request.base) and not _DESKTOP_GPU.search(case.gpu.name)
    if floor and numbers(case.gpu.driver) < numbers(floor) and not has_own_driver:
        return f"{subject} needs driver {floor} or later, and this one is {case.gpu.driver}"
    if release and release.arch and cuda == release.default:
        is_newer = request.torch == "nightly" and case.arch > max(release.arch)
        if is_newer or runs_on(map(Target, release.arch), case.arch):
            return None
        return f"the {case.torch_name} wheel has no code for this GPU (sm_{case.arch})"
    # Code for the first of a generation runs on the rest of it.
    span = tables.toolkits_for_arch(75 if case.arch == 75 else case.arch // 10 * 10)
    # PTX, which NVIDIA's own builds have, serves newer GPUs. Nothing serves older ones.
    has_ptx = "+PTX" in dict(request.build).get(ARCH_LIST, "") or request.install == "preinstalled"
    if span and cuda not in span and (not has_ptx or cuda in tables.VersionRange(span.first)):
        return f"{subject} has no code for this GPU (sm_{case.arch}), which needs {span}"
    return None


_RULES: tuple[Callable[[_Case], str | None], ...] = (
    _no_such_torch,
    _cuda_cannot_swap,
    _library_cannot_swap,
    _python_out_of_range,
    _wrong_toolkit,
    _wrong_compiler,
    _cudnn_cannot_swap,
    _bad_arch_list,
    _wrong_for_this_gpu,
)


def _case(request: Request, given: Circumstances) -> _Case:
    python: str | None = request.python
    if is_path(request.python):
        python = given.build_tools.pythons.get(request.python)
    elif python == DEFAULT and request.install == "preinstalled":
        python = None
    elif python == DEFAULT and request.base in (None, "cuda"):
        python = given.default_python
    elif python == DEFAULT:
        image = tables.nvcr_images().get(nvcr_release(request.base) or "")
        python = image.python if image else None
    return _Case(request, expect(request), given, python)


def _reason(case: _Case) -> str | None:
    return next(filter(None, (rule(case) for rule in _RULES)), None)


def _by_nearness(choices: list[str], to: str | None) -> list[str]:
    def position(version: str) -> int:
        major, minor, *_ = (*numbers(version), 0, 0)
        return major * 30 + minor

    return sorted(choices, key=lambda choice: abs(position(choice) - position(to or "")))


def _changes(case: _Case) -> Iterator[tuple[str, str]]:
    """Single changes to try, the least intrusive first."""
    request, release = case.request, case.expected.release
    yield from ((axis, BUNDLED) for axis in request.libraries if axis in LIBRARIES)
    if swapped := case.expected.swapped_cuda:
        own = (r for r in tables.cuda_packages() if numbers(r)[0] == numbers(swapped)[0])
        yield from (("cuda", cuda) for cuda in _by_nearness(list(own), swapped)[:1])
        variants = release.variants if release and request.install == "wheel" else ()
        yield from (("torch", f"{case.expected.torch}+{variant_tag(v)}") for v in variants)
    if case.stands_for and request.torch == "latest" and request.cuda != DEFAULT:
        yield from (("torch", known.last) for known in reversed(tables.releases().values()))
    if case.arch and ARCH_LIST in dict(request.build):
        yield f"build.{ARCH_LIST}", dotted(case.arch)
    elif ARCH_LIST in dict(request.build):
        yield f"build.{ARCH_LIST}", "unset"
    pythons = [f"3.{minor}" for minor in range(8, 16)]
    yield from (("python", python) for python in _by_nearness(pythons, case.python))
    release = release or case.stands_for
    toolkits = release.variants if release and not request.compiles else tables.toolkits()
    if request.torch or request.compiles:
        yield from (("cuda", cuda) for cuda in _by_nearness(list(toolkits), case.cuda))
    if release and request.install == "wheel":
        versions = [known.last for known in tables.releases().values()]
        yield from (("torch", torch) for torch in _by_nearness(versions, release.last))
    if is_nvcr(request.base) and request.install == "preinstalled":
        images = _by_nearness(list(tables.nvcr_images()), nvcr_release(request.base) or "99")
        yield from (("base", f"nvcr:{image}") for image in images)
    if not case.stands_for:
        yield from (("install", install) for install in ("wheel", "source") if request.torch)


def _changed(request: Request, axis: str, value: str) -> Request:
    if not axis.startswith("build."):
        return replace(request, **{axis: value})  # type: ignore[arg-type]
    build = {**dict(request.build), ARCH_LIST: value}
    return replace(request, build=tuple(pair for pair in build.items() if pair[1] != "unset"))


def _notes(case: _Case) -> Iterator[str]:
    request, expected = case.request, case.expected
    value = parse_torch(request.torch or "latest")
    if value.kind == "release" and not expected.release:
        yield f"torch {value.text} is outside the compatibility tables, so it is tried as it is"
    if case.stands_for and case.stands_for is not tables.newest_release():
        yield (
            f"torch {case.stands_for.last} is the latest for Python {case.python}; "
            f"newer Pythons get {tables.newest_release().last}"
        )
    if case.official_wheel and case.cuda in case.official_wheel.maybe:
        yield f"torch {value.text} may have no wheel for CUDA {case.cuda}; it is tried"
    if case.cuda and case.cuda not in tables.toolkits():
        yield f"CUDA {case.cuda} is newer than the compatibility tables, so it is tried as it is"
    release = nvcr_release(request.base)
    if release and numbers(release) > max(map(numbers, tables.nvcr_images())):
        yield f"nvcr:{release} is newer than the compatibility tables, so it is tried as it is"
    toolkit = tables.toolkits().get(case.cuda or "")
    if case.gpu and toolkit and numbers(case.gpu.driver) < numbers(toolkit.driver):
        yield (
            f"driver {case.gpu.driver} is older than CUDA {case.cuda} ({toolkit.driver}): "
            "it may not compile that version's PTX"
        )
    bundled, wanted = numbers(expected.bundled_cudnn or ""), numbers(request.cudnn)
    if not request.compiles_torch and len(wanted) > 1 and wanted[:2] < bundled[:2]:
        yield downgrade_note(request.cudnn, str(expected.bundled_cudnn))
    if request.compiles_torch:
        yield from filter(
            None, (tables.idle_flag(name, expected.torch) for name, _ in request.build)
        )


def downgrade_note(loaded: str, built_for: str) -> str:
    old, new = (".".join(version.split(".")[:2]) for version in (loaded, built_for))
    return f"cuDNN {old} is older than the {new} that torch was built for: its version check is off"


def assess(request: Request, given: Circumstances) -> Assessment:
    if request.torch in (NONE, LISTED) or request.install == "overlay":
        return Assessment()  # only the build can tell what it comes to
    case = _case(request, given)
    reason = _reason(case)
    if reason is None:
        return Assessment(notes=tuple(_notes(case)))
    for axis, value in _changes(case):
        if _reason(_case(_changed(request, axis, value), given)) is None:
            return Assessment(reason, {axis: value})
    return Assessment(reason)


def problem_once_pinned(request: Request, given: Circumstances) -> str | None:
    """What the plan couldn't know of a ref or of `latest`, before it is compiled or fetched."""
    case = _case(request, given)
    compiling = (_python_out_of_range, _wrong_toolkit, _wrong_compiler)
    rules = (*(compiling if request.compiles_torch else ()), _wrong_for_this_gpu)
    return next(filter(None, (rule(case) for rule in rules)), None)

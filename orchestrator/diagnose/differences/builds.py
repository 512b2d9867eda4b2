"""How two torches were built, as the axis values that would make one like the other. Pure."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...model.axis_kinds import UNSET
from ...model.fingerprint import Fingerprint, changed_facts, could_matter, flattened
from ...report.wording import fact_text
from ...spec.source_limits import is_off
from .difference import Builds, Difference, Side, Sides

# These say where things are or how fast to compile. A build needs them, and its code is the same.
_PLUMBING = re.compile(
    r"build\.(MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL|\w*(PATH|_DIR|_ROOT|_HOME|_LAUNCHER)"
    r"|USE_SYSTEM_\w+|BUILD_CUSTOM_PROTOBUF)"
)
_SWITCHES = ("MKLDNN", "NNPACK", "OPENMP", "GFLAGS", "GLOG")  # named in the build settings
_DEFINITIONS = ("FBGEMM", "XNNPACK", "KINETO", "PYTORCH_QNNPACK")  # only in the compiler's flags
_GPU_SWITCHES = ("CUDNN", "CUSPARSELT", "NCCL")
_GPU_PACKAGES = re.compile(r"triton|nvidia-(cublas|nccl)(-cu\d+)?")
_VERSIONS_WITH_NO_AXIS = ("build.compiler", "build.mkl", "build.magma", "cuda", "cudnn")
_OF_A_BUILD = ("build.compiler", "build.mkl", "build.magma", "build.arch_list", "build.CXX_FLAGS")


def build_flags(seen: Fingerprint, on_gpu: bool) -> Iterator[tuple[str, str]]:
    """The build variables that give a torch like this one."""
    build = seen.get("build", {})
    if "BUILD_TYPE" in build:
        yield "CMAKE_BUILD_TYPE", build["BUILD_TYPE"]
    if "cxx11_abi" in build:
        yield "_GLIBCXX_USE_CXX11_ABI", str(int(build["cxx11_abi"] == "True"))
    for part in (*_SWITCHES, *(_GPU_SWITCHES if on_gpu else ())):
        if (state := build.get(f"USE_{part}")) is not None:
            yield f"USE_{part}", "0" if not state or is_off(state) else "1"
    for part in _DEFINITIONS if "CXX_FLAGS" in build else ():
        yield f"USE_{part}", str(int(f"-DUSE_{part}" in build["CXX_FLAGS"].split()))


def like_the_wheel(
    wheel: Fingerprint,
    source: Fingerprint,
    cell: Mapping[str, str],
    on_gpu: bool,
    has_compiler: Callable[[str], bool],
) -> dict[str, str]:
    """By axis. `cell` is the source build's, whose own flags the wheel never had."""
    values = {a: UNSET for a in cell if a.startswith("build.") and not _PLUMBING.fullmatch(a)}
    own = dict(build_flags(source, on_gpu))
    for name, value in build_flags(wheel, on_gpu):
        if own.get(name, value) != value:
            values[f"build.{name}"] = value
        elif name in own:
            values.pop(f"build.{name}", None)
    compilers = [each.get("build", {}).get("compiler", "") for each in (wheel, source)]
    gcc, own_gcc = (re.findall(r"GCC (\d+)", compiler) for compiler in compilers)
    if gcc and gcc != own_gcc and has_compiler(f"g++-{gcc[0]}"):
        values["build.CXX"] = f"g++-{gcc[0]}"
    for name, version in wheel.get("packages", {}).items() if on_gpu else ():
        if _GPU_PACKAGES.fullmatch(name) and source.get("packages", {}).get(name) != version:
            values[f"pip.{name}"] = version
    return values


def untested(
    wheel: Fingerprint, source: Fingerprint, values: Mapping[str, str], on_gpu: bool
) -> dict[str, tuple[str | None, str | None]]:
    """Differences that no axis of the search undoes, so that they go with `install`."""
    changed = _changed(wheel, source, _VERSIONS_WITH_NO_AXIS, on_gpu)
    return {
        f: p for f, p in changed.items() if not (f == "build.compiler" and "build.CXX" in values)
    }


def _changed(
    old: Fingerprint, new: Fingerprint, facts: Sequence[str], on_gpu: bool
) -> dict[str, tuple[str | None, str | None]]:
    changed = changed_facts(flattened(old), flattened(new))
    return {fact: changed[fact] for fact in facts if fact in changed and could_matter(fact, on_gpu)}


def builds_of(good: Side, bad: Side, are_the_users: Sides, on_gpu: bool) -> Builds:
    seen = good.fingerprint, bad.fingerprint
    flags = changed_facts(*(dict(build_flags(each, on_gpu)) for each in seen))
    commits = [each.get("commit") or "" for each in seen]
    commit = commits[are_the_users[1]]
    return Builds(
        commit=commit if re.fullmatch(r"[0-9a-f]{7,40}", commit) else None,
        have_one_commit=commits[0] == commits[1] != "",
        settings=tuple(Difference.of(f"build.{n}", pair) for n, pair in flags.items() if all(pair)),
        others=tuple(fact_text(*item) for item in _changed(*seen, _OF_A_BUILD, on_gpu).items()),
    )

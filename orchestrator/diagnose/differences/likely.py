"""Ranks the differences by what one profile of each side says against them. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...model.answer import Explanation, Likely
from ...model.fingerprint import could_matter, is_an_unknown_variable, rank
from ...worker.results import Profile
from ..calls.profiled import growth_in_work, profiled_calls
from ..calls.python_calls import first_new_call
from ..calls.works import work_diff
from .difference import Differences, Side

# By the names of their kernels and operators: the library, and the axes that choose it.
_LIBRARIES = (
    ("cudnn", "cuDNN", r"cudnn|pip\.nvidia-cudnn.*|set\.cudnn_.*|env\.\w*CUDNN\w*"),
    ("gemm|nvjet|cublas", "cuBLAS", r"cublas|pip\.nvidia-cublas.*|env\.\w*CUBLAS\w*"),
    ("tf32|sgemm", "float32 arithmetic", r"set\.\w*tf32|env\.\w*TF32\w*"),
    ("nccl", "NCCL", r"nccl|pip\.nvidia-nccl.*|env\.NCCL_\w+"),
    ("^triton_", "the compiler", r"(pip\.(pytorch-)?)?triton|env\.(TORCHINDUCTOR|TRITON)_\w+"),
    ("mkldnn|onednn", "oneDNN", r"set\.mkldnn|env\.(ONE)?DNNL?_\w+"),
    ("fft", "the FFT library", r"(lib\.|pip\.nvidia-)cufft.*"),
    ("transformer_engine|nvte", "TransformerEngine", r"pip\.transformer-engine.*|env\.NVTE_\w+"),
    ("attention|flash|fmha", "attention", r"set\.sdpa"),
)
_FIND_LIBRARIES = ("env.LD_LIBRARY_PATH", "env.LD_PRELOAD")
_TELLING = 0.25  # of the change
# A library outranks torch, which has a part in all of its kernels. So does what calls torch.
_FOR_A_LIBRARY, _FOR_OTHER_CALLS, _FOR_TORCH = 1.0, 1.0, 0.6
_FOR_BEING_READ, _FOR_ITS_KIND = 0.5, {"project": 0.22, "torch": 0.2}
_FOR_A_USUAL_SUSPECT = 0.1


class _Clue(NamedTuple):
    axis: str
    weight: float
    words: str


def _by_kernels(
    found: Differences, sides: Sequence[Side], seen: Sequence[Profile], lost: float
) -> Iterator[_Clue]:
    good, slow = seen
    on_the_gpu = slow.kernels and growth_in_work(good, slow) > lost / 2
    works = work_diff(*(side.kernels if on_the_gpu else side.operators for side in seen))
    moved = {work.name: abs(work.seconds[1] - work.seconds[0]) for work in works}
    has_another_cudnn = len({side.fingerprint.get("cudnn") for side in sides}) > 1
    for pattern, library, axes in _LIBRARIES:
        own = sum(seconds for name, seconds in moved.items() if re.search(pattern, name, re.I))
        if own < _TELLING * max(sum(moved.values()), lost):
            continue
        what = "kernels" if on_the_gpu else "operators"
        for each in found.named:
            finds_it = library == "cuDNN" and has_another_cudnn and each.axis in _FIND_LIBRARIES
            if finds_it or re.fullmatch(axes, each.axis):
                words = f"the {what} that changed are those of {library}"
                yield _Clue(each.axis, _FOR_A_LIBRARY + own / sum(moved.values()), words)
    if (share := sum(call.share for call in profiled_calls(good, slow, lost))) >= _TELLING:
        yield _Clue("torch", _FOR_TORCH * min(share, 1), "the time is lost within torch")


def _owners(found: Differences, sides: Sequence[Side]) -> Callable[[str], str]:
    """From a file or a module to the axis that would swap it."""
    owners = {
        module.removesuffix(".py"): each.axis
        for each in found.named
        for side in sides
        for name, package in side.packages.items()
        if name == each.axis or f"pip.{name}" in each.values
        for module in package.modules
    }
    packages = (each for side in sides for each in side.packages.values())
    installed = {module.removesuffix(".py") for each in packages for module in each.modules}

    def owner_of(place: str) -> str:
        top = re.split(r"[/:]", place)[0].removesuffix(".py")
        return owners.get(top, "" if top in installed else "project")

    return owner_of


def _by_the_place(
    owner_of: Callable[[str], str], place: Explanation, bad: Profile
) -> Iterator[_Clue]:
    """Of a failure, a changed output or more memory."""
    for number, package in enumerate(bad.raised.packages if bad.raised else ()):
        yield _Clue(owner_of(package), 1 / (number + 1), "the exception comes from it")
    if (at := place.diverges) and at.reason in ("result", "random numbers"):
        yield _Clue("torch", _FOR_TORCH, "one of its calls gives another result")
    elif at:
        yield _Clue(
            owner_of(at.within or at.where or ""), _FOR_OTHER_CALLS, "it makes other calls to torch"
        )
    for call in place.calls[:1]:
        if call.bytes:
            yield _Clue(
                owner_of(call.within or call.where or ""),
                call.share,
                "its code holds the new memory",
            )


def _by_code(
    owner_of: Callable[[str], str], seen: Sequence[Profile], lost: float
) -> Iterator[_Clue]:
    if caller := first_new_call(seen[0].functions, seen[1].functions, _TELLING * lost):
        yield _Clue(
            owner_of(caller.file), _FOR_OTHER_CALLS, "it makes a new call that holds the time"
        )
    growth, calls = defaultdict[str, float](float), [Counter[tuple[str, ...]]() for _ in seen]
    for sign, profile, own in zip((-1, 1), seen, calls, strict=True):
        for function in profile.functions:
            growth[owner_of(function.file)] += sign * function.seconds / lost
        for call in profile.torch_calls or ():
            dtypes = sorted({tensor.dtype for tensor in call.all_tensors})
            own[(owner_of(call.within or ""), call.name, *dtypes)] += round(call.times)
    for axis, share in growth.items():
        if share >= _TELLING:
            yield _Clue(axis, min(share, 1), "its own code holds the new time")
    for axis in {key[0] for key in calls[1]} if all(calls) else ():
        new = sum(n for key, n in calls[1].items() if key[0] == axis and key not in calls[0])
        if new >= _TELLING * calls[1].total():
            yield _Clue(axis, _FOR_OTHER_CALLS, "it makes other calls to torch")


def _without_a_profile(found: Differences, sides: Sequence[Side], on_gpu: bool) -> Iterator[_Clue]:
    read = {f"env.{name}" for side in sides for name in side.variables_read}
    for axis in (each.axis for each in found.named):
        if len(found.named) == 1 and found.untested:
            yield _Clue(axis, _FOR_A_USUAL_SUSPECT, "nothing else can be switched by itself")
        elif len(found.named) == 1:
            yield _Clue(axis, 1.0, "it is the only known difference in what the script uses")
        if axis in read:
            yield _Clue(axis, _FOR_BEING_READ, "the program reads it")
        if axis in _FOR_ITS_KIND or (
            could_matter(axis, on_gpu) and not is_an_unknown_variable(axis)
        ):
            weight = _FOR_ITS_KIND.get(axis, _FOR_A_USUAL_SUSPECT)
            yield _Clue(axis, weight, "it often bears on speed")


def likely_causes(
    found: Differences,
    sides: Sequence[Side],
    seen: Sequence[Profile],
    lost: float,
    on_gpu: bool,
    place: Explanation | None = None,
) -> tuple[list[Likely], bool]:
    """The best first, and whether it stands out. `lost` is in seconds of a profile's step."""
    clues = list(_without_a_profile(found, sides, on_gpu))
    if seen and lost > 0:
        clues = [
            *_by_kernels(found, sides, seen, lost),
            *_by_code(_owners(found, sides), seen, lost),
            *clues,
        ]
    elif seen and place:
        clues = [*_by_the_place(_owners(found, sides), place, seen[1]), *clues]
    weights, words = defaultdict[str, float](float), dict[str, str]()
    for clue in (clue for clue in clues if clue.axis in found.by_axis):
        weights[clue.axis] += clue.weight
        words.setdefault(clue.axis, clue.words)
    best = sorted(weights, key=lambda axis: (-weights[axis], rank(axis, on_gpu)))
    likely = [Likely(a, found.by_axis[a].good, found.by_axis[a].bad, words[a]) for a in best]
    return likely, len(best) == 1 or (len(best) > 1 and weights[best[0]] > weights[best[1]])

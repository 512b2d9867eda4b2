"""What the tables say that a request will come to, before anything is fetched."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..model.axis_kinds import DEFAULT
from ..model.cell import Request
from . import tables
from .values import cuda_version, is_nvcr, numbers, nvcr_release, parse_torch


@dataclass(frozen=True)
class Expected:
    """None is "not known"."""

    torch: str | None
    release: tables.TorchRelease | None
    cuda: str | None  # a version, or "cpu"
    bundled_cudnn: str | None
    swapped_cuda: str | None = None  # the release whose libraries take the place of the torch's


def nearest_variant(variants: Iterable[str], cuda: str) -> str | None:
    """Within its major version: the last one up to it, or else the first after it."""
    own = sorted((v for v in variants if numbers(v)[:1] == numbers(cuda)[:1]), key=numbers)
    earlier = [variant for variant in own if numbers(variant) <= numbers(cuda)]
    return earlier[-1] if earlier else next(iter(own), None)


def _swapped_cuda(request: Request, release: tables.TorchRelease | None) -> str | None:
    """Any release that is not the name of one of the torch's own variants."""
    cuda, named = cuda_version(request.cuda), parse_torch(request.torch or "").variant
    if request.compiles or not numbers(cuda) or not tables.has_cuda_packages(cuda):
        return None
    if len(numbers(request.cuda)) == 3:
        return request.cuda
    own = [named] if named else [*release.variants, *release.maybe] if release else [cuda]
    return None if cuda in own else cuda


def expect(request: Request, torch: str | None = None) -> Expected:
    """`torch` is the exact version, once a moving value or a ref has been resolved."""
    image = tables.nvcr_images().get(nvcr_release(request.base) or "")
    cuda = None if request.cuda == DEFAULT else cuda_version(request.cuda)
    if request.torch is None:
        swapped = _swapped_cuda(request, None)
        if image is None:
            return Expected(None, None, None if swapped else cuda, None, swapped)
        return Expected(image.torch or None, None, image.cuda, image.cudnn or None, swapped)
    value = parse_torch(request.torch)
    torch = torch or (value.text if value.kind == "release" else None)
    release = tables.release_of(torch) if torch else None
    if release and len(numbers(str(torch))) == 2:
        torch = release.last
    if swapped := _swapped_cuda(request, release):  # under one wheel, whatever the release
        own = [release.default] if release else []
        cuda = nearest_variant(own, swapped) if not value.variant else None
        cuda = (
            cuda or value.variant or nearest_variant(release.variants if release else (), swapped)
        )
    cuda = cuda or value.variant
    if request.compiles_torch:
        cuda = cuda or _default_toolkit(request, release, image)
    elif release and value.kind in ("release", "latest"):
        cuda = cuda or release.default
    if not release or cuda == "cpu" or value.kind == "wheel":
        return Expected(torch, release, cuda, None, swapped)
    variant = nearest_variant(release.variants, cuda) if cuda and request.compiles_torch else cuda
    return Expected(torch, release, cuda, release.variants.get(variant or ""), swapped)


def _default_toolkit(
    request: Request, release: tables.TorchRelease | None, image: tables.NvcrImage | None
) -> str | None:
    if is_nvcr(request.base):
        return image.cuda if image else None
    # Only our own choice of base lets us follow the wheel; elsewhere the toolkit is a given.
    return release.default if release and request.base == "cuda" else None


def default_python(
    requests: list[Request], running: str, installed: Collection[str] = (), names_torch: bool = True
) -> str:
    """The running Python, or else the nearest that every torch here has a wheel for.

    One that is `installed` comes before one that would have to be fetched.
    """
    ours = [request for request in requests if request.python == DEFAULT]
    spans = [tables.VersionRange(*release.python) for r in ours if (release := expect(r).release)]
    if names_torch and any(request.torch in ("latest", "nightly") for request in ours):
        spans.append(tables.VersionRange(tables.newest_release().python[0]))
    minor = numbers(running)[1]
    nearest = [f"3.{n}" for n in sorted(range(8, minor + 4), key=lambda n: abs(n - minor))]
    fitting = [version for version in nearest if all(version in span for span in spans)]
    return min(fitting, key=lambda v: v != running and v not in installed, default=running)

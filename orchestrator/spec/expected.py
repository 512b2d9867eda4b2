"""What the tables say that a request will come to, before anything is fetched."""

from collections.abc import Collection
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


def expect(request: Request, torch: str | None = None) -> Expected:
    """`torch` is the exact version, once a moving value or a ref has been resolved."""
    image = tables.nvcr_images().get(nvcr_release(request.base) or "")
    cuda = None if request.cuda == DEFAULT else cuda_version(request.cuda)
    if request.torch is None:
        if image is None:
            return Expected(None, None, cuda, None)
        return Expected(image.torch or None, None, image.cuda, image.cudnn or None)
    value = parse_torch(request.torch)
    torch = torch or (value.text if value.kind == "release" else None)
    release = tables.release_of(torch) if torch else None
    if release and len(numbers(str(torch))) == 2:
        torch = release.last
    cuda = cuda or value.variant
    if request.compiles_torch:
        cuda = cuda or _default_toolkit(request, release, image)
    elif release and value.kind in ("release", "latest"):
        cuda = cuda or release.default
    if not release or cuda == "cpu" or value.kind == "wheel":
        return Expected(torch, release, cuda, None)
    return Expected(torch, release, cuda, release.variants.get(cuda or ""))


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

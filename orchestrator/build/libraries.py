"""The libraries that a cell has in place of its torch's own -> exact versions and files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..model.axis_kinds import BUNDLED, LIBRARIES
from ..model.cell import Request
from ..model.errors import MatrixError
from ..model.project import Project
from ..model.recipe import Attachment, Base
from ..resolve import local, versions
from ..resolve.index import Indexes
from ..resolve.sources import Source
from ..spec import tables, wheel_pins
from ..spec.expected import expect
from ..spec.source_limits import is_off
from ..spec.values import image_in, is_nvcr, is_path, numbers, package_of
from ..worker.libraries import digest_of, name_of
from .lending import Lender, files_under

TRITONS = ("triton", "pytorch-triton")


@dataclass
class Libraries:
    cudnn: str | tuple[Attachment, ...] | None = None
    cuda_release: str | None = None  # all of whose libraries it has
    requirements: list[str] = field(default_factory=list)  # to install with no resolver
    files: dict[str, Attachment] = field(default_factory=dict)  # by their names in the step
    hidden: list[str] = field(default_factory=list)  # the packages that those replace
    triton: tuple[str | None, versions.TorchIndex | None] = None, None  # of a source build
    resolved: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LibraryPinner:
    request: Request
    torch: str | None  # its version
    source: Source | None  # of torch
    cuda: str | None
    base: Base
    project: Project
    indexes: Indexes
    find_image: Callable[[str], Base]
    lender: Lender

    def _take(self, axis: str, value: str, found: Libraries) -> None:
        """From a folder or an image. The cell's own image has it already."""
        name, image = axis.removeprefix("lib."), image_in(value)
        place: Path | Base = self.find_image(image[0]) if image else self.project.path(value)
        if isinstance(place, Base) and place.id == self.base.id and self.request.start == "image":
            return
        if axis == "triton":
            files = self._triton_in(place)
            found.hidden += TRITONS
        else:
            files = self.lender.library(name, place, image[1] if image else "")
        own = [file for file in files if file.name.startswith("lib/")]
        for part in {name_of(file.name) for file in own}:
            digests = (digest_of(file.path) for file in own if name_of(file.name) == part)
            found.resolved[f"lib.{part}"] = " ".join(sorted(set(digests)))
        if axis == "cudnn":
            found.cudnn = tuple(replace(file, name=Path(file.name).name) for file in own)
        else:
            found.files |= {file.name: file for file in files}

    def _triton_in(self, place: Path | Base) -> tuple[Attachment, ...]:
        if isinstance(place, Base):
            return self.lender.package("triton", place)
        own = (f for f in (place / "triton", place / "python/triton", place) if (f / "_C").is_dir())
        if not (package := next(own, None)):
            raise MatrixError(
                f"{place} holds no compiled Triton; give the folder that it is installed in, "
                "or build a ref with source.triton"
            )
        records = (files_under(r, f"site/{r.name}/") for r in package.parent.glob("triton-*-info"))
        return *files_under(package, "site/triton/"), *next(records, ())

    def _version(self, axis: str, value: str, found: Libraries) -> None:
        if self.cuda == "cpu" and axis != "triton":
            raise MatrixError(
                f"a CPU-only torch has no {LIBRARIES[axis]} to swap; name a cuda version"
            )
        exact = found.resolved[axis] = versions.exact_library(axis, value, self.cuda, self.indexes)
        if axis == "cudnn":
            found.cudnn = exact
        else:
            found.requirements.append(f"{package_of(axis, self.cuda, exact)}=={exact}")
            found.hidden += TRITONS[1:] if axis == "triton" else ()

    def _cudnn_beside_the_wheel(self, pins: Mapping[str, str], cuda: str) -> str:
        own = pins.get(package_of("cudnn", cuda))
        own = own or expect(replace(self.request, cuda=cuda), self.torch).bundled_cudnn
        if not (span := tables.published_cudnn(cuda)):
            raise MatrixError(f"no cuDNN package exists for CUDA {cuda}; give a folder as `cudnn`")
        major = "8" if self.torch and numbers(self.torch) < (2, 4) and "8" in span else "9"
        return own if own and own in span else major

    def _as_its_wheel_has(self, source: Source, cuda: str, found: Libraries) -> None:
        """Where the index has them, and no axis chooses another."""
        request, pins = self.request, wheel_pins.libraries(source.files, source.version, cuda)
        if request.cudnn == BUNDLED and not is_off(dict(request.build).get("USE_CUDNN")):
            self._version("cudnn", self._cudnn_beside_the_wheel(pins, cuda), found)
        chosen: list[str] = [canonicalize_name(name) for name, _ in request.pip]
        chosen += [line.partition("=")[0] for line in found.requirements]
        for name, version in pins.items():
            if name in chosen or "cudnn" in name:
                continue
            if Version(version) not in self.indexes.versions(name):
                found.notes.append(f"it lacks the {name} {version} of this torch's own wheel")
            elif name == "cuda-toolkit":
                found.cuda_release = version
            else:
                found.requirements.append(f"{name}=={version}")

    def _its_triton(self, source: Source, cuda: str, found: Libraries) -> None:
        if self.request.triton == BUNDLED and (own := wheel_pins.triton(source.files, self.torch)):
            commit = "" if source.release else source.files.get(wheel_pins.TRITON_COMMIT_FILE, "")
            requirement, index, note = versions.triton_of(
                own,
                commit.strip(),
                cuda,
                self.base.python,
                self.indexes,
                self.project.mirrors.torch,
            )
            found.triton = requirement, index
            found.notes += filter(None, [note])

    def pin(self, borrowed: bool) -> Libraries:
        """`borrowed`: another interpreter has the cuDNN that it asks for."""
        found = Libraries()
        if release := expect(self.request, self.torch).swapped_cuda:
            found.cuda_release = found.resolved["cuda"] = versions.exact_cuda(release, self.indexes)
        for axis, value in self.request.libraries.items():
            if axis == "cudnn" and is_path(value):  # with its headers, to compile against
                found.cudnn = local.cudnn_folder(self.project.path(value))
            elif is_path(value) or image_in(value):
                self._take(axis, value, found)
            elif axis != "cudnn" or not borrowed:
                self._version(axis, value, found)
        if self.source and self.cuda and self.cuda != "cpu":
            if not is_nvcr(self.request.base):
                self._as_its_wheel_has(self.source, self.cuda, found)
            self._its_triton(self.source, self.cuda, found)
        return found

"""Takes libraries and packages out of a folder or an image, for another environment to use."""

import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from filelock import FileLock

from ..model.errors import MatrixError
from ..model.recipe import Attachment, Base
from ..model.text import digest
from ..resolve.local import attached
from ..runtimes.pool import Runtimes
from ..store.cache import Cache
from ..worker.libraries import PARTS
from .context import dockerfiles, scripts_digest

_OUT = "/tmp/matrix-lent"
_PACKED = f'script=$1; shift; sh -c "$script" sh {_OUT} "$@" >&2 && tar -chf - -C {_OUT} .'


def _script() -> str:
    return (dockerfiles() / "steps/lend.sh").read_text(encoding="utf-8")


def _check(done: subprocess.CompletedProcess[bytes], place: object) -> None:
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MatrixError(f"nothing can be taken from {place}: {said.removeprefix('error: ')}")


def files_under(folder: Path, prefix: str = "") -> tuple[Attachment, ...]:
    walked = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    kept = sorted(path for path in walked if path.is_file() and path.suffix != ".pyc")
    return tuple(attached(path, f"{prefix}{path.relative_to(folder)}") for path in kept)


def _unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        for member in tar:
            name = PurePosixPath(member.name)
            is_inside = not name.is_absolute() and ".." not in name.parts
            if is_inside and (member.isfile() or member.islnk()):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(tar.extractfile(member) or io.BytesIO(), file)


class Lender:
    """Each file is named as dockerfiles/steps/lend.sh lays them out."""

    def __init__(self, runtimes: Runtimes, cache: Cache) -> None:
        self._runtimes, self.cache = runtimes, cache

    def _from_an_image(self, image: Base, asked: Sequence[str]) -> tuple[Attachment, ...]:
        folder = self.cache.folder("lent") / digest([image.id, asked, scripts_digest()], 16)
        with FileLock(self.cache.folder("locks") / folder.name):
            if not folder.exists():
                self._export(image, asked, folder)
        folder.touch()  # for `clean`
        own = files_under(folder)
        return tuple(Attachment(file.name, file.path, folder.name) for file in own)

    def _export(self, image: Base, asked: Sequence[str], folder: Path) -> None:
        engine = self._runtimes.builder().engine
        command = [*engine.command(), "run", "--rm", "--network=none", "--log-driver=none"]
        command += ["--user=0", "--env=NVIDIA_VISIBLE_DEVICES=void", "--entrypoint=sh", image.id]
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            with (archive := Path(work, "tar")).open("wb") as file:
                done = subprocess.run(
                    [*command, "-c", _PACKED, "sh", _script(), *asked],
                    env=engine.variables,
                    stdout=file,
                    stderr=subprocess.PIPE,
                )
            _check(done, image.reference)
            _unpack(archive, Path(work, "files"))
            Path(work, "files").rename(folder)

    def library(self, name: str, place: Path | Base, folder: str = "") -> tuple[Attachment, ...]:
        """`folder` is within an image."""
        parts = PARTS.get(name, (name,))
        if isinstance(place, Base):
            return self._from_an_image(place, ["library", folder, *parts])
        with tempfile.TemporaryDirectory() as out:
            command = ["sh", "-c", _script(), "sh", out, "library", str(place.absolute()), *parts]
            _check(subprocess.run(command, capture_output=True), place)
            # What this machine's own system has is no part of the folder.
            for need in Path(out, "needs").iterdir():
                if not Path(os.path.normpath(need.readlink())).is_relative_to(
                    os.path.normpath(place.absolute())
                ):
                    need.unlink()
            return files_under(Path(out))

    def package(self, name: str, image: Base) -> tuple[Attachment, ...]:
        return self._from_an_image(image, ["package", name])

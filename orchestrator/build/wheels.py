"""Compiled wheels: the folder that they are built from, where they are kept, and what they took."""

import contextlib
import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..model.cell import Request
from ..model.project import Project
from ..model.recipe import Recipe
from ..model.text import digest
from ..spec.cost import Capacity, PastCompile, past_compile
from ..spec.values import is_url
from ..store.cache import Cache
from ..store.files import link_or_copy
from ..worker.headroom import memory_of_the_host, usable_cores

_COMPILES_REMEMBERED = 200
_INCREMENTAL_WHEELS_KEPT = 4  # they are large, and quick to make again


def capacity_of(project: Project, cache: Cache) -> Capacity:
    repository = project.sources.get("torch")
    is_local = repository is not None and not is_url(repository)
    return Capacity(
        usable_cores(),
        memory_of_the_host(),
        project.for_gpu,
        is_local or any(cache.path.glob("git/pytorch*/objects/pack/*")),
        [PastCompile(**past) for past in cache.recall("compiles", _machine()) or ()],
    )


def _machine() -> str:
    """Machines may share a cache."""
    return digest([usable_cores(), memory_of_the_host()])


def _record(folder: Path) -> dict[str, Any]:
    """What the compile step says of how it built the wheel beside it."""
    file = folder / "build.json"
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


class Wheels:
    def __init__(self, project: Project, cache: Cache) -> None:
        self._project, self._cache = project, cache

    def _folder(self, recipe: Recipe) -> Path:
        return self._cache.folder("wheels") / recipe.key

    def find(self, recipe: Recipe) -> Path | None:
        if wheel := next(self._folder(recipe).glob("*.whl"), None):
            self._folder(recipe).touch()  # for `clean`
        return wheel

    def _drop_old_incremental_wheels(self) -> None:
        folders = [
            f for f in self._cache.folder("wheels").iterdir() if _record(f).get("incremental")
        ]
        folders.sort(key=lambda folder: -folder.stat().st_mtime)
        for folder in folders[_INCREMENTAL_WHEELS_KEPT:]:
            shutil.rmtree(folder, ignore_errors=True)

    def is_clean(self, recipe: Recipe) -> bool:
        """Whether it is here, and no other commit was built in its tree before it."""
        return _record(self._folder(recipe)).get("incremental") is False

    def _kin(self, recipe: Recipe) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The wheels that only other build variables tell from it, with their records."""
        for wheel in self._cache.folder("wheels").glob("*/*.whl"):
            if (record := _record(wheel.parent)).get("family") == recipe.family:
                yield wheel, record

    def known_commands(self, recipe: Recipe) -> list[str]:
        return [record["commands"] for _, record in self._kin(recipe) if record.get("commands")]

    def take_a_twin(self, recipe: Recipe, folder: Path) -> str | None:
        """In place of the new wheel, so that the flags show as inert. Says what is equal."""
        own = _record(folder)
        for wheel, record in self._kin(recipe):
            for part in ("commands", "code"):
                if own.get(part) and own[part] == record.get(part):
                    for new in folder.glob("*.whl"):
                        new.unlink()
                    link_or_copy(wheel, folder / wheel.name)
                    return part
        return None

    def keep(self, recipe: Recipe, folder: Path, request: Request, started: float) -> None:
        (folder / "build.json").write_text(json.dumps({**_record(folder), "family": recipe.family}))
        shutil.rmtree(self._folder(recipe), ignore_errors=True)
        folder.replace(self._folder(recipe))
        self._drop_old_incremental_wheels()
        record = _record(self._folder(recipe))
        if record.get("incremental") or record.get("whole"):  # a resumed build says little
            capacity = capacity_of(self._project, self._cache)
            seconds = time.monotonic() - started
            new = past_compile(request, capacity, seconds, record["incremental"])
            history = [*capacity.history, new][-_COMPILES_REMEMBERED:]
            self._cache.remember("compiles", _machine(), list(map(asdict, history)))


def place_of(recipe: Recipe) -> str:
    """Builds with one place take turns. A path ends up in the code, so a family shares one."""
    if recipe.compiles_torch:  # which fills the machine, and leaves in ccache what the next needs
        return "torch"
    return recipe.family if recipe.target == "wheel" else recipe.key


@contextlib.contextmanager
def work_folder(recipe: Recipe, cache: Cache) -> Iterator[Path]:
    """Empty, but for torch's checkout, which stays so that only changes are written and sent."""
    folder = cache.folder("work", place_of(recipe))

    def clear() -> None:
        for path in folder.iterdir():
            if not path.is_dir():
                path.unlink()
            elif path.name != "source" or not recipe.compiles_torch:
                shutil.rmtree(path, ignore_errors=True)

    clear()
    try:
        yield folder
    finally:
        clear()
        with contextlib.suppress(OSError):
            folder.rmdir()

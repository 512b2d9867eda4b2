"""`clean`: old environments and build products, and only those that this cache made."""

import json
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from ..hosts.machine import Machine
from ..model.errors import MatrixError
from ..model.hosts import LOCAL
from ..model.progress import Progress
from ..runtimes import host
from ..store.files import folder_size
from ..store.nightly_state import nightly_states
from ..store.runs import Results, RunFolder

_BUILD_PRODUCTS = (
    *(
        ("wheel", "wheels/*"),
        ("mirror", "git/*"),
        ("checkout", "git/projects/*"),
        ("ccache", "ccache"),
    ),
    *(("build tree", "trees/*"), ("checkout", "work/*"), ("byte code", "byte-code/*")),
    *(("compiled kernels", "compiled/*/*"), ("files from an image", "lent/*")),
    *(("conda environment", "conda/*"), ("conda's downloads", "conda-downloads")),
)


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    bytes: int
    used: float  # when last
    remove: Callable[[], None]


def _accepted(machine: Machine, results: Results) -> set[str]:
    """The cache knows where nightlies keep their state, unless their folder has moved since."""
    records = (json.loads(path.read_bytes()) for path in machine.cache.path.glob("kept/*.json"))
    known = [record["environments"] for record in records if Path(record["by"]).exists()]
    here = [state.names_to_keep() for state in nightly_states(results.path)]
    return {name for names in (*known, *here) for name in names}


def _folder(kind: str, path: Path) -> Item:
    return Item(
        kind, str(path), folder_size(path), path.stat().st_mtime, partial(shutil.rmtree, path)
    )


def _in_the_engine(machine: Machine) -> Iterator[Item]:
    """A base that an environment is built on goes with the last of those."""
    from ..runtimes import docker_compile

    docker, cache = machine.runtimes.engine_of(LOCAL), machine.cache
    for base in docker.idle_bases():
        if used := cache.last_used(base.name):
            yield Item(
                "pulled image", base.name, docker.size(base), used, partial(docker.remove, base)
            )
    if (used := cache.last_used(docker_compile.VOLUME)) and (
        size := docker_compile.size_of_the_trees(docker.engine)
    ) is not None:
        remove = partial(docker_compile.remove_the_trees, docker.engine)
        yield Item("build tree", docker_compile.VOLUME, size, used, remove)


def _items(machine: Machine, results: Results) -> Iterator[Item]:
    cache, accepted = machine.cache, _accepted(machine, results)
    for name, runtime in machine.runtimes.stores().items():
        for each in (e for e in runtime.environments() if e.name not in accepted):
            # An engine may hold the images of other users, which this cache never heard of.
            used = cache.last_used(each.name) or (
                name != "docker" and Path(each.name).stat().st_mtime
            )
            if used:
                yield Item(name, each.name, runtime.size(each), used, partial(runtime.remove, each))
    if machine.runtimes.engine_answers():
        yield from _in_the_engine(machine)
    for kind, pattern in _BUILD_PRODUCTS:
        paths = (path for path in cache.path.glob(pattern) if path.is_dir())
        yield from (_folder(kind, p) for p in paths if p.name not in {*accepted, "projects"})


def _remove_run(folder: RunFolder) -> None:
    with folder.writing():
        (folder.path / "run.json").unlink()


def _runs(results: Results) -> Iterator[Item]:
    for folder in results.oldest_first():
        created = datetime.fromisoformat(folder.read_header().created).timestamp()
        size = folder_size(folder.path)
        yield Item("run", str(folder.path), size, created, partial(_remove_run, folder))


def choose(items: Sequence[Item], before: float, most_bytes: float) -> list[Item]:
    """Those last used before then, and the next oldest until the rest fit."""
    chosen, left = [], sum(item.bytes for item in items)
    for item in sorted(items, key=lambda item: item.used):
        if item.used < before or left > most_bytes:
            chosen.append(item)
            left -= item.bytes
    return chosen


def clean(
    age: float | None,
    most_bytes: float | None,
    results: Results,
    run_age: float | None,
    dry_run: bool,
    progress: Progress,
) -> list[Item]:
    now, removed = time.time(), []
    before, limit = (
        0 if age is None else now - age,
        float("inf") if most_bytes is None else most_bytes,
    )
    chosen = choose(list(_items(Machine(), results)), before, limit)
    chosen += choose(list(_runs(results)), now - run_age, float("inf")) if run_age else []
    if dry_run:
        return chosen
    with host.building_turn(progress):
        for item in chosen:
            try:
                item.remove()
            except (MatrixError, OSError) as error:
                progress.say(f"Warning: {item.name} was kept: {error}")
            else:
                removed.append(item)
    return removed

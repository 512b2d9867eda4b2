"""What a cell's processes may really write to, and where their files come from."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from ..protocol import Job
from .paths import is_within, names_in

_ABSOLUTE_PATH = re.compile(r"""(?<![^\s='":,])[/~][^\s'":;,|&<>]*""")


class DownloadCache(NamedTuple):
    """A folder that libraries fill. New files in it are handed on to the command's later runs."""

    variable: str  # which moves it
    path: str
    kept: Path


class Policy(NamedTuple):
    root: Path  # the worker's own folder
    project: str | None  # the user's folder that the worker's files were copied from
    folder: str  # the working folder, within that
    is_whole: bool  # all the rest of the project must be there too
    absent: Sequence[str]  # but for these, which the cell's commit doesn't have
    writable: Sequence[str]
    caches: Sequence[DownloadCache]
    likely: Sequence[str]  # to be written to
    variables: Mapping[str, str]
    fixed: Sequence[str]  # variables that are axes, and so not ours to change

    @property
    def given(self) -> Path:
        return self.root / "given"

    @property
    def shared(self) -> Path:
        """Where the supervisor and its processes meet."""
        return self.root / "shared"


def _cache_folders(variables: Mapping[str, str]) -> dict[str, str]:
    """By variable, the inner ones first."""
    home = Path(variables.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111
    general = Path(variables.get("XDG_CACHE_HOME") or home / ".cache")
    hugging_face = Path(variables.get("HF_HOME") or general / "huggingface")
    defaults = {
        "TORCH_EXTENSIONS_DIR": general / "torch_extensions",
        "HF_DATASETS_CACHE": hugging_face / "datasets",
        "HF_HUB_CACHE": hugging_face / "hub",
        "HF_HOME": hugging_face,
        "TORCH_HOME": general / "torch",
        "XDG_CACHE_HOME": general,
        "HOME": home / ".cache",  # for libraries that ignore the variable above
    }
    chosen = {
        name: path if name == "HOME" else variables.get(name) or path
        for name, path in defaults.items()
    }
    return {name: os.path.realpath(path) for name, path in chosen.items()}


def _model_stores(folders: Mapping[str, str]) -> list[str]:
    """They hold only what can be fetched again, and are made for many processes to share."""
    stores = [folders["HF_HUB_CACHE"], f"{folders['HF_HOME']}/xet", f"{folders['TORCH_HOME']}/hub"]
    return [os.path.realpath(store) for store in stores if os.path.isdir(store)]


def _caches(folders: Mapping[str, str], kept: str | None) -> list[DownloadCache]:
    def place(name: str) -> Path:
        # A compiled extension fits one environment.
        own = sys.prefix.replace("/", "%") if name == "TORCH_EXTENSIONS_DIR" else ""
        return Path(str(kept), name + own)

    return [DownloadCache(name, path, place(name)) for name, path in folders.items() if kept]


def _named_places(job: Job, folder: str, variables: Mapping[str, str]) -> list[str]:
    texts = [task.command for task in job.tasks]
    texts += [variables.get(name, "") for name in ("HOME", "TMPDIR")]
    named = [path for text in texts for path in _ABSOLUTE_PATH.findall(text)]
    links = [f"{folder}/{name}" for name in names_in(folder) if os.path.islink(f"{folder}/{name}")]
    return [*map(os.path.expanduser, named), *links, folder, "/var/tmp"]


def policy_for(job: Job, root: Path, variables: Mapping[str, str]) -> Policy:
    folders = {} if job.is_container else _cache_folders(variables)
    working = os.path.normpath(f"{job.project}/{job.folder}") if job.project else str(root)
    # A store that holds the project is no mere store.
    stores = [s for s in _model_stores(folders) if not is_within(working, [s])] if folders else []
    folders = {name: path for name, path in folders.items() if not is_within(working, [path])}
    likely = [*_named_places(job, working, variables), *folders.values(), str(root)]
    writable = [*job.writable, *stores, job.byte_code, job.compiled_code]
    return Policy(
        root=root,
        project=job.project,
        folder=job.folder,
        is_whole=job.is_whole,
        absent=job.absent,
        writable=list(map(os.path.realpath, filter(None, writable))),
        caches=_caches(folders, job.downloads),
        likely=list(map(os.path.realpath, likely)),
        variables=variables,
        fixed=list(job.axes["env"]),
    )

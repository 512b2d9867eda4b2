"""conda's files: environment.yml, and what `conda list` prints. Each raises ValueError."""

import re
from collections.abc import Mapping
from typing import Any

from ...model.project import CondaEnvironment
from . import Declared

_ROW = re.compile(r"^(\S+) +(\d\S*) +(\S+)(?: +(\S+))? *$", re.MULTILINE)


def _environment(specs: list[str], channels: list[str]) -> CondaEnvironment:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    for spec in specs:
        try:
            MatchSpec(spec)
        except InvalidMatchSpecError:
            raise ValueError(f'"{spec}" is not a conda package; write it like numpy=1.26') from None
    own = tuple(dict.fromkeys(channel for channel in channels if channel != "nodefaults"))
    return CondaEnvironment(tuple(specs), own or ("conda-forge",))


def from_environment_yml(document: Any) -> Declared:
    if not isinstance(document, Mapping) or not isinstance(document.get("dependencies"), list):
        raise ValueError('it has no list of "dependencies", as a conda environment has')
    items = document["dependencies"]
    lines = [
        str(line) for item in items if isinstance(item, Mapping) for line in item.get("pip") or ()
    ]
    specs = [str(item).strip() for item in items if not isinstance(item, Mapping)]
    notes = (
        ["its variables were left out; set them as env.* axes"] if document.get("variables") else []
    )
    channels = list(map(str, document.get("channels") or ()))
    return Declared(tuple(lines), notes=tuple(notes), conda=_environment(specs, channels))


def is_a_conda_list(text: str) -> bool:
    return bool(re.search(r"(?m)^#? *Name +Version +Build|^# platform: ", text))


def from_conda_list(text: str) -> Declared:
    """Also with --export. A row with no channel is from Anaconda's own."""
    if "@EXPLICIT" in text:
        raise ValueError("it lists addresses; give the output of `conda env export`")
    exported = re.findall(r"(?m)^([\w.-]+)=([^=\s]+)=(\S+)()$", text)
    rows = exported or [row for row in _ROW.findall(text.replace("\r", "")) if row[0] != "#"]
    lines = [f"{name}=={version}" for name, version, build, _ in rows if build == "pypi_0"]
    own = [row for row in rows if row[2] != "pypi_0"]
    specs = [f"{name}={version}={build}" for name, version, build, _ in own]
    channels = ["conda-forge", "defaults"] if exported else [row[3] or "defaults" for row in own]
    return Declared(tuple(lines), conda=_environment(specs, channels) if specs else None)

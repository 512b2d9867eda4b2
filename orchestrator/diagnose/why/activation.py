"""The variables that activating a venv or a conda environment sets."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...model.errors import UsageError

# They only say which environment is active, or keep a value for deactivation.
_BOOKKEEPING = re.compile(
    r"PATH|PS1|PWD|OLDPWD|SHLVL|_.*|VIRTUAL_ENV.*|(OLD_)?CONDA_.*|.*_BACKUP.*|BASH.*"
)
_PROGRAM = 'for script; do . "$script" >&2; done; env -0'


def _after_sourcing(scripts: list[Path], variables: dict[str, str]) -> dict[str, str]:
    command = [shutil.which("bash") or "sh", "-c", _PROGRAM, "activate", *map(str, scripts)]
    try:
        printed = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        ).stdout
    except subprocess.TimeoutExpired:
        printed = b""
    if not printed:
        raise UsageError(f"{scripts[0]} did not end well; mend it, or name the interpreter itself")
    return dict(os.fsdecode(entry).split("=", 1) for entry in printed.split(b"\0") if b"=" in entry)


def _activated(prefix: Path, given: Mapping[str, str]) -> dict[str, str]:
    state = prefix / "conda-meta/state"
    scripts = [prefix / "bin/activate"] if (prefix / "pyvenv.cfg").exists() else []
    scripts = [*filter(Path.exists, scripts), *sorted(prefix.glob("etc/conda/activate.d/*.sh"))]
    configured = json.loads(state.read_bytes()).get("env_vars", {}) if state.exists() else {}
    active = {**given, "CONDA_PREFIX": str(prefix), **configured}
    return _after_sourcing(scripts, active) if scripts else active


def _deactivated(prefix: Path, shell: Mapping[str, str]) -> dict[str, str]:
    """Less what activating it sets in an empty shell. `deactivate` would leave most of that."""
    bare, left = {name: shell[name] for name in ("PATH", "HOME") if name in shell}, dict(shell)
    for name, value in _activated(prefix, bare).items():
        if name in bare or name not in shell or _BOOKKEEPING.fullmatch(name):
            continue
        own, entries = set(value.split(":")) - {""}, shell[name].split(":")
        if own <= set(entries):  # or else the user has set it since
            left[name] = ":".join(entry for entry in entries if entry not in own)
    return {name: value for name, value in left.items() if value or not shell[name]}


def variables_of(prefix: Path, sides: Sequence[Path]) -> dict[str, str | None]:
    """Those that differ from this shell's, where one of the `sides` may be active. None unsets."""
    shell = before = dict(os.environ)
    for active in filter(None, map(shell.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))):
        if any(os.path.realpath(active) == os.path.realpath(side) for side in sides):
            before = _deactivated(Path(active), before)
    after = _activated(prefix, before)
    return {
        name: after.get(name)
        for name in sorted({*shell, *after})
        if after.get(name) != shell.get(name)
        and name.isidentifier()
        and not _BOOKKEEPING.fullmatch(name)
    }

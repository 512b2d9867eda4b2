"""Marks on what a command starts, so that the next one can clear up after a kill."""

import atexit
import contextlib
import os
import tempfile
from functools import cache
from pathlib import Path

from ..model.text import digest
from ..worker.guard.paths import remove_tree


@cache
def _process_table() -> str:
    """Process ids mean something only within one boot of one machine, and one namespace."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return digest([boot, str(Path("/proc/self/ns/pid").readlink())], 8)


def owner() -> str:
    return f"{_process_table()}.{os.getpid()}"


def is_abandoned(mark: str) -> bool:
    table, _, pid = mark.partition(".")
    if table != _process_table() or not pid.isdigit():
        return False
    try:
        os.kill(int(pid), 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except ProcessLookupError:
        return True
    except OSError:  # another user's
        return False


@cache
def _clear_temporary_folders() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"matrix-{_process_table()}.*-*"):
        with contextlib.suppress(OSError):
            if folder.stat().st_uid == os.getuid() and is_abandoned(folder.name.split("-")[1]):
                remove_tree(folder)


def temporary_folder() -> Path:
    _clear_temporary_folders()
    return Path(tempfile.mkdtemp(prefix=f"matrix-{owner()}-"))


@cache
def folder_of_this_command() -> Path:
    atexit.register(remove_tree, folder := temporary_folder())
    return folder

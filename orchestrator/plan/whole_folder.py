"""What to copy of a folder that may hold datasets and checkpoints. The worker links the rest."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

NEVER_COPIED = re.compile(r"\.git|\.hg|__pycache__|\..+_cache|node_modules")
CODE = (".py", ".sh", ".yaml", ".yml", ".toml")
LARGEST_FILE, _MOST_BYTES, _MOST_FILES = 2 << 20, 32 << 20, 4000
_A_DATASET = 500  # entries in one folder
_LOOKS_UPWARDS = re.compile(rb"""\.\./|["']\.\.["']|\.parents?\b|dirname|pardir""")
_LEVELS_UP = 2


def _is_no_source(folder: Path) -> bool:
    """Such as an environment, or one of our own runs."""
    signs = ("pyvenv.cfg", "conda-meta", "events.jsonl", "differences.json")
    return bool(NEVER_COPIED.fullmatch(folder.name)) or any(
        os.path.exists(folder / sign) for sign in signs
    )


def small_files(folder: Path) -> list[Path]:
    """Code comes first, and then what lies nearest."""
    sizes: dict[Path, int] = {}
    for parent in (queue := [folder]):
        try:
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError:
            continue
        if len(sizes) + len(queue) > 4 * _MOST_FILES:
            break
        for entry in entries if len(entries) < _A_DATASET or parent == folder else ():
            if entry.is_dir(follow_symlinks=False) and not _is_no_source(Path(entry)):
                queue.append(Path(entry))
            elif entry.is_file() and os.access(entry, os.R_OK):
                sizes[Path(entry)] = entry.stat().st_size
    chosen, total = [], 0
    for file in sorted(sizes, key=lambda file: file.suffix not in CODE)[:_MOST_FILES]:
        if sizes[file] <= LARGEST_FILE and (total := total + sizes[file]) <= _MOST_BYTES:
            chosen.append(file)
    return chosen


def top_of(folder: Path, files: Sequence[Path], commands: Sequence[str]) -> Path:
    """The folders above it are there too, where anything suggests a path such as ../data."""
    texts = (*map(str.encode, commands), *(f.read_bytes() for f in files if f.suffix in CODE))
    above = list(folder.parents)[:-1][:_LEVELS_UP]
    return above[-1] if above and any(map(_LOOKS_UPWARDS.search, texts)) else folder

"""Digests that are equal for two builds whose flags made no difference.

As `twins.py TREE`, it notes the digest of a configured tree, and fails if that was built before.
"""

from __future__ import annotations

import hashlib
import json
import re
import struct
import sys
import zipfile
from pathlib import Path
from typing import Iterator

from tree import Tree, files_in

# CMake's notes to itself, which hold every variable, and the times and names of its trials.
_NO_PART_OF_THE_BUILD = re.compile(
    r"(.*/)?(CMakeCache\.txt|compile_commands\.json|CMakeInit\.txt|\.skbuild-info\.json|\.ninja_\w+"
    r"|(\.git|\.cmake|__pycache__|.*\.egg-info)/.*|CMakeFiles/([\d.]+/.*|.*\.(log|yaml)))"
)
_FLAGS = re.compile(rb"(?m)^( *\w*FLAGS = )(.*)$")
_FLAG = re.compile(rb"(?:-(?:X\w+|gencode|include|isystem|[DUIL]) +)?\S+")
_FIRST_ONE_WINS = (b"-I", b"-L", b"-l", b"-isystem", b"-include")
_IS_LOADED, _NOTE, _EMPTY = 2, 7, 8  # an ELF section's flag, and two of its types


def _without_repeats(line: re.Match[bytes]) -> bytes:
    flags = _FLAG.findall(line[2])
    kept = (
        flag
        for place, flag in enumerate(flags)
        if flag not in flags[place + 1 :] or flag.startswith(_FIRST_ONE_WINS) or flag[:1] != b"-"
    )
    return line[1] + b" ".join(kept)


def of_the_commands(tree: Tree, unseen: object) -> str:
    """Of all that configuring wrote. `unseen` holds the variables that no command line shows."""
    digest = hashlib.sha256(json.dumps(unseen, sort_keys=True).encode())
    for name in sorted(files_in(tree.source) - set(tree.files)):
        if not _NO_PART_OF_THE_BUILD.fullmatch(name) and (file := tree.source / name).is_file():
            digest.update(name.encode() + _FLAGS.sub(_without_repeats, file.read_bytes()))
    return digest.hexdigest()


def _what_runs(file: bytes) -> Iterator[bytes | memoryview]:
    """Of a binary, without its symbols and its build id: nvcc puts its process id in those."""
    if not file.startswith(b"\x7fELF\x02\x01") or not struct.unpack_from("<H", file, 56)[0]:
        yield file  # also an object file, whose relocations are not loaded
        return
    (table,), (size, count) = (
        struct.unpack_from("<Q", file, 40),
        struct.unpack_from("<HH", file, 58),
    )
    for place in range(table, table + size * count, size or 1):
        kind, flags, _, start, length = struct.unpack_from("<IQQQQ", file, place + 4)
        if flags & _IS_LOADED and kind not in (_NOTE, _EMPTY):
            yield memoryview(file)[start : start + length]
    if not count:
        yield file


def of_the_code(wheel: Path) -> str:
    digest = hashlib.sha256()
    with zipfile.ZipFile(wheel) as archive:
        for name in sorted(archive.namelist()):
            if not name.endswith(".dist-info/RECORD"):
                digest.update(name.encode())
                for part in _what_runs(archive.read(name)):
                    digest.update(part)
    return digest.hexdigest()


if __name__ == "__main__":
    configured = Tree(Path(sys.argv[1]))
    if (question := configured.folder / "question.json").exists():
        asked = json.loads(question.read_bytes())
        question.unlink()  # only the first build follows the configuring
        configured.note_commands(own := of_the_commands(configured, asked["unseen"]))
        sys.exit(own in asked["known"])

"""Reads a file that the user named, unless it is far too large to be of that kind."""

from pathlib import Path

from ..model.errors import UsageError

LARGEST_DOCUMENT = 16 << 20  # a matrix, a benchmark's source, or a list of packages
LARGEST_TABLE = 128 << 20


def read_input(file: Path, kind: str, largest: int = LARGEST_DOCUMENT) -> bytes:
    """`kind` is what it was given as. A pipe has no size, so that is told by reading."""
    if file.stat().st_size <= largest:
        with file.open("rb") as stream:
            if len(data := stream.read(largest + 1)) <= largest:
                return data
    raise UsageError(
        f"{file} is over {largest >> 20} MiB, which is too large for {kind}; check the path"
    )

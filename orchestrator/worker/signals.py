"""Progress words on stdout. Results never travel this way: images print banners there."""

import contextlib
import os


def announce(word: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, f"\n@matrix {word}\n".encode())

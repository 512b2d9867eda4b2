"""A user's file -> its text."""

import chardet

# cp1252 is what Notepad and Excel's plain CSV are in the West.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def decoded(data: bytes) -> str:
    """Raises ValueError where it is no text."""
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if not found["encoding"]:
        raise ValueError("this is not a text file; check the path")
    return data.decode(found["encoding"], "replace")

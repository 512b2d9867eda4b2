"""Small text routines that several stages need."""

import hashlib
import json
import re
from collections.abc import Sequence

_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s]+@")  # a password may hold an @
_URL_TOKEN = re.compile(r"(?i)([?&][\w-]*(?:token|key|secret|signature|sig|password)=)[^&\s#]+")


def digest(value: object, length: int = 12) -> str:
    """A stable name for plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def redact(text: str) -> str:
    return _URL_TOKEN.sub(r"\1***", _URL_CREDENTIALS.sub("***@", text))


def counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count} {noun if count == 1 else plural}"


def listed(items: Sequence[str], most: int = 6) -> str:
    """ "a, b and c", with a count in place of a long tail."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

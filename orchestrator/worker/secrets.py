"""Keeps the values of secret variables out of whatever leaves the worker."""

from __future__ import annotations

import re
from collections.abc import Mapping

# spec/secrets.py keeps the same rule, for axes.
_SECRET_NAME = re.compile(
    r"(?i)(\w*_)?"
    r"(TOKEN|SECRET|PASS(WORD|WD)?|CREDENTIALS?|AUTH|(API|ACCESS|PRIVATE|LICENSE)_?KEY)(_\w*)?"
)
_SHORTEST = 6
_IN_A_URL = re.compile(
    r"(?i)(?<=://)[^/\s]+(?=@)|([?&][\w-]*(?:token|key|secret|signature|sig|password)=)[^&\s#]+"
)


def scrubbed(text: str, variables: Mapping[str, str]) -> str:
    values = (v for n, v in variables.items() if len(v) >= _SHORTEST and _SECRET_NAME.fullmatch(n))
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, "***")
    return _IN_A_URL.sub(r"\1***", text)

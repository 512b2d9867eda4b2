"""Which values of variables may be shown, and how the others are hidden.

It is an allow-list, since no list of secret names is complete. The orchestrator uses it too.
"""

from __future__ import annotations

import hashlib
import os
import re
from typing import Iterable, Mapping

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?i)(^|_)(SECRET|PASS(PHRASE)?|CREDENTIALS?|AUTH(ORIZATION)?|PAT|TOKEN|DSN)(_|$)"
    r"|PASSW(OR)?D|_PWD$|TOKEN$|(API|ACCESS|ACCOUNT|SECRET|PRIVATE|LICENSE)_?KEY"
)
_SUSPECT_NAME = re.compile(r"(?i)(^|_)(KEY|PIN|COOKIE|WEBHOOK)(_|$)")  # of much else, too
_LIKE_A_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=:.-]{12,}")
_A_MODELS_PASS = re.compile(r"(?i)((forward|backward|fwd|bwd|and|only|training|inference)[\W_]?)+")
_BEARS_ON_SPEED = re.compile(
    r"(CUDA|CUDNN|CUBLAS|NCCL|NVIDIA_TF32|TORCH|PYTORCH|TRITON|ATEN|OMP|GOMP|KMP|MKL|OPENBLAS"
    r"|DNNL|ONEDNN|MALLOC|NVTE|UCX|UCC|OMPI|HCOLL|NVSHMEM|GLOO|CUFFT|CUSOLVER|CUSPARSE)"
    r"[A-Z0-9]*_|LD_PRELOAD$|LD_LIBRARY_PATH$|GLIBC_TUNABLES$"
)
# Their values are in every path and prompt, and say only who and where one is.
_OF_THE_SHELL = re.compile(
    r"USER|LOGNAME|HOSTNAME|LANG(UAGE)?|LC_\w+|TERM|TZ|CONDA_DEFAULT_ENV|VIRTUAL_ENV_PROMPT"
)
_PLAIN = re.compile(
    r"(?i)-?\d{0,5}(\.\d{1,4}){0,3}|true|false|on|off|yes|no|none|auto|default|unset"
)
# Sixteen letters and digits in a row are no word that a person chose.
OPAQUE = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}")
_SHORTEST, _SHORTEST_UNSUSPECTED = 6, 8  # to look for in a text, where a short one is any word
_NUMBERED_MASK = r"\*{3}\d+"
_URL_CREDENTIALS = re.compile(rf"(?<=://)(?!git@|{_NUMBERED_MASK}@)[^/\s]+@")  # may hold an @
_URL_TOKEN = re.compile(
    rf"(?i)([?&][\w-]*(?:token|key|secret|signature|sig|password)=)(?!{_NUMBERED_MASK}\b)[^&\s#]+"
)


def _is_suspect(name: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _SUSPECT_NAME.search(name))


def is_secret(name: str, value: str) -> bool:
    """Even where the user wrote it as an axis."""
    if name.upper() == "PASS" and _A_MODELS_PASS.fullmatch(value):
        return False
    is_named_so = len(value) >= _SHORTEST and _SECRET_NAME.search(name)
    return bool(is_named_so or (_SUSPECT_NAME.search(name) and _LIKE_A_KEY.fullmatch(value)))


def bears_on_speed(name: str) -> bool:
    return bool(_BEARS_ON_SPEED.match(name))


def _names_places(value: str) -> bool:
    """On this machine. A key may begin with a slash, but names no folder."""
    tops = ("/".join(part.split("/")[:2]) for part in value.split(":") if part.startswith("/"))
    is_a_list = " " not in value and any(map(os.path.exists, tops))
    return is_a_list or ("/" in value and os.path.exists(value))


def is_shown(name: str, value: str) -> bool:
    if "://" in value or _names_places(value):
        return "://" not in value
    if _is_suspect(name):
        return bool(_PLAIN.fullmatch(value)) and not re.fullmatch(r"\d{2,}", value)
    is_known = bears_on_speed(name) or _OF_THE_SHELL.fullmatch(name)
    return bool(_PLAIN.fullmatch(value) or (is_known and not OPAQUE.search(value)))


def shown(name: str, value: str) -> str:
    """Itself, or a mark that tells two values apart and is too short to guess one from."""
    if is_shown(name, value):
        return value
    return f"{MASK}#{hashlib.sha256(os.fsencode(f'{name}={value}')).hexdigest()[:4]}"


def hidden_values(variables: Mapping[str, str]) -> dict[str, str]:
    """Those to take out of a text, by name."""
    return {
        name: value
        for name, value in variables.items()
        if len(value) >= (_SHORTEST if _is_suspect(name) else _SHORTEST_UNSUSPECTED)
        and not is_shown(name, value)
    }


def in_dotenv(text: str) -> dict[str, str]:
    assignments = re.findall(r"(?m)^(?:export +)?(\w+) *= *(.+?)(?: +#.*)?$", text)
    return {name: value.strip("\"' \r") for name, value in assignments}


def redact(text: str, number: int | None = None) -> str:
    """Hides the credentials in URLs. A `number` tells apart values that differ only in those."""
    mask = f"{MASK}{number or ''}"
    return _URL_TOKEN.sub(rf"\g<1>{mask}", _URL_CREDENTIALS.sub(f"{mask}@", text))


def scrubbed(text: str, values: Iterable[str]) -> str:
    for value in sorted(values, key=len, reverse=True):  # one may be part of another
        text = text.replace(value, MASK)
        # A reason is cut to length, perhaps in the middle of one.
        lengths = range(min(len(value), 300), _SHORTEST, -1)
        if cut := next((n for n in lengths if text.endswith(value[:n])), 0):
            text = text[:-cut] + MASK
    return redact(text)

"""Finds secrets in a command or a log, by their shape and by the name that they are given."""

import re
from collections.abc import Iterator
from functools import cache

from ..worker import secrets as of_variables
from ..worker.secrets import MASK, OPAQUE, is_secret

# NAME=VALUE, --name VALUE, "name": "VALUE" or a header. A value may hold more of them.
_NAMED = re.compile(
    r"""(?<![\w.-])(?=(?:--([\w.-]{2,64}) +(?!-)|([\w.-]{2,64})\\?["']? *[=:] *)"""
    r"""(?:(?:Bearer|Basic|Token) )?(?:'([^'\n]*)'|\\?"([^"$`\\\n]*)\\?"|([^\s'"$`;|&,]+)))"""
)
_OF_A_MODEL = re.compile(r"(?i)(pad|[be]os|unk|mask|cls|sep)_token|token_(?!key)|_per_token")
_NO_SECRET = re.compile(
    r"[\d.]+(e-?\d+)?|[./~<(\[{].*|\w[\w.]*[(\[].*|.*\.(txt|jsonl?|ya?ml|pem|key)"
)
_BESIDES_THE_DETECTORS = (
    r"(?<=Bearer )[\w.~+/=-]{6,}",
    r"\b(?:hf_|sk-|github_pat_|wandb_v1_)(?=[\w-]*[A-Z\d])[\w-]{20,}",
    r"(?s)(?<=PRIVATE KEY-----)(?!\s*$).{20,}?(?=-----END|\Z)",
)
# Their patterns for `name = value` crawl on a long line, and _NAMED covers those.
_LEFT_OUT = ("Cloudant", "IBM", "SoftLayer", "NPM", "Public IP", "Private Key", "Basic Auth")


@cache
def _shapes() -> list[re.Pattern[str]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: dict[str, type] = get_mapping_from_secret_type_to_class()
    kept = [each for name, each in detectors.items() if not name.startswith(_LEFT_OUT)]
    known = [shape for each in kept for shape in getattr(each, "denylist", ())]
    return [*known, *map(re.compile, _BESIDES_THE_DETECTORS)]


def _named(text: str) -> Iterator[str]:
    for option, key, *values in _NAMED.findall(text):
        name = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", option or key)
        if not is_secret(name, value := "".join(values)) or _OF_A_MODEL.search(name):
            continue
        is_a_password = "passw" in name.lower() and not value.startswith(("/", "./", "~/", "{"))
        if is_a_password or OPAQUE.search(value) or not _NO_SECRET.fullmatch(value):
            yield value


def secrets_in(text: str) -> list[str]:
    found = list(_named(text))
    if re.search(r"[\w+/-]{20}|Bearer", text):  # or else the detector isn't worth importing
        found += [hit[0].strip(' \n=:"') for shape in _shapes() for hit in shape.finditer(text)]
    return [value for value in dict.fromkeys(found) if not value.startswith(MASK)]


def opaque_words(command: str) -> list[str]:
    """An option may have any name. In a log, such words are too often symbols and digests."""
    words = re.findall(r"""[^\s'"=,;|&$`{}]+""", command)
    return [
        word
        for word in words
        if OPAQUE.search(word) and ("://" in word or not re.search(r"/|\.[a-z]\w{0,11}$", word))
    ]


def scrubbed(text: str) -> str:
    return of_variables.scrubbed(text, secrets_in(text))

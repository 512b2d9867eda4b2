"""What counts as a secret, and how it is hidden. The orchestrator uses the same rules."""

from __future__ import annotations

import re
from typing import Mapping

_WORDS = r"TOKEN|SECRET|PASS(WORD|WD)?|CREDENTIALS?|AUTH|(API|ACCESS|PRIVATE|LICENSE)_?KEY"
_SECRET_NAME = re.compile(rf"(?i)(\w*_)?({_WORDS})(_\w*)?|\w*(PASSW(OR)?D|_PWD|APIKEY)|[A-Z]*TOKEN")
_IN_A_COMMAND = re.compile(
    r"(?<![\w-])(?:([\w.]+)=|--([\w-]+)[= ] *(?!-)|(Bearer) )"
    r"""(?:'([^']*)'|"([^"$`]*)"|([^\s'"$`;|&]+))"""
)
_SUSPECT_NAME = re.compile(rf"(?!PASS[^W_])({_WORDS})|_KEY(_|$)")
_A_MODELS_PASS = re.compile(r"(?i)((forward|backward|fwd|bwd|and|only|training|inference)[\W_]?)+")
_SHORTEST = 6  # below it, a value is a switch or a count
_NUMBERED_MASK = r"\*{3}\d+"
_URL_CREDENTIALS = re.compile(rf"(?<=://)(?!git@|{_NUMBERED_MASK}@)[^/\s]+@")  # may hold an @
_URL_TOKEN = re.compile(
    rf"(?i)([?&][\w-]*(?:token|key|secret|signature|sig|password)=)(?!{_NUMBERED_MASK}\b)[^&\s#]+"
)


def is_secret(name: str, value: str) -> bool:
    """Of a variable."""
    is_named_so = len(value) >= _SHORTEST and bool(_SECRET_NAME.fullmatch(name))
    return is_named_so and not (name.upper() == "PASS" and _A_MODELS_PASS.fullmatch(value))


def secrets_in(command: str) -> list[str]:
    """The values of NAME=VALUE and of --name VALUE, where the name is a secret's."""
    found = []
    for variable, option, bearer, *values in _IN_A_COMMAND.findall(command):
        name, value = re.sub("[.-]", "_", variable or option), "".join(values)
        is_a_model_word = re.search(r"(?i)(pad|[be]os|unk|mask|cls|sep)_token|token_(?!key)", name)
        is_harmless = is_a_model_word or re.fullmatch(
            r"\d+|[./~].*|.*\.[a-z]{2,4}", value
        )  # a file
        if (bearer or is_secret(name, value)) and not is_harmless:
            found.append(value)
    return found


def may_be_secret(name: str) -> bool:
    """A wider net, for variables that nobody asked to have recorded."""
    return bool(_SUSPECT_NAME.search(name))


def redact(text: str, number: int | None = None) -> str:
    """Hides the credentials in URLs. A `number` tells apart values that differ only in those."""
    mask = f"***{number or ''}"
    return _URL_TOKEN.sub(rf"\g<1>{mask}", _URL_CREDENTIALS.sub(f"{mask}@", text))


def scrubbed(text: str, variables: Mapping[str, str]) -> str:
    values = (value for name, value in variables.items() if is_secret(name, value))
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, "***")
        # A reason is cut to length, perhaps in the middle of one.
        cut = next((n for n in range(len(value), _SHORTEST, -1) if text.endswith(value[:n])), 0)
        text = f"{text[:-cut]}***" if cut else text
    return redact(text)

"""What a failed benchmark printed -> the reason to give. Pure."""

from __future__ import annotations

import re
from typing import Sequence

from .protocol import Failure

_LONGEST = 300
_RANK_OR_COLOUR = re.compile(r"^\[(?:rank|default)\d+\]: ?|\x1b\[[\d;]*m", re.MULTILINE)
_RAISED = re.compile(
    r"(^Exception ignored.*\n)?Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\S.*)"
    r"|^((?:Syntax|Indentation|Tab)Error: .*)",
    re.MULTILINE,
)
_ONLY_A_MESSENGER = re.compile(
    r"ChildFailedError|CalledProcessError|SignalException|Connection (closed|reset) by peer"
)
_NO_SUCH_GPU = re.compile(
    r"invalid device ordinal|Invalid device (id|argument)|deserialize object on CUDA device"
    r"|device >= 0 && device < num_gpus|You requested gpu",
)
_REFUSED_WRITE = re.compile(
    r"(?i)read-?only|Value too large for defined|cannot be opened|unable to open|disk I/O error"
)


def exception_in(printed: str) -> str | None:
    """An exception's first line says what went wrong. Its last is often only advice."""
    found = _RAISED.findall(_RANK_OR_COLOUR.sub("", printed))
    raised = [str(text or syntax) for ignored, text, syntax in found if not ignored]
    causes = [text for text in raised if not _ONLY_A_MESSENGER.search(text)] or raised
    return causes[-1][:_LONGEST] if causes else None


def last_words(printed: str) -> str:
    """Of a program that raised no exception."""
    lines = printed.strip().splitlines()[-20:]
    telling = [line for line in lines if re.search(r"(?i)\b(error|fatal)\b|what\(\)", line)]
    return "".join((telling or lines)[-1:]).strip()[:_LONGEST]


def with_gpu_advice(reason: str, printed: str, gpus: int) -> str:
    """A benchmark sees only the GPUs that it was given, numbered from 0."""
    if not (gpus and _NO_SUCH_GPU.search(reason)):
        return reason
    numbers = [int(number) for number in re.findall(r"cuda(?::|\()(\d+)", printed)]
    number = next((n for n in reversed(numbers) if n >= gpus), None)
    named = "another GPU" if number is None else f"cuda:{number}"
    seen = "only the chosen GPU, as cuda:0" if gpus == 1 else f"only cuda:0 to cuda:{gpus - 1}"
    return (
        f"{reason.rstrip('. ')}. It names {named}, and a benchmark sees {seen}. Make it use "
        f'"cuda", and choose the card with --device cuda:{number or "N"}; '
        "or, if it needs several GPUs, raise its `gpus`"
    )


def with_guard_advice(failure: Failure, printed: str, denied: Sequence[str]) -> Failure:
    """Where it failed because the guard denied it a write."""
    if not (denied and _REFUSED_WRITE.search((reason := failure.text) + printed[-5000:])):
        return failure
    path = next((path for path in denied if path in reason), denied[0])
    return Failure(
        "refusal",
        f"it tried to change {path}, and this machine allows no overlay that could take the write "
        f"instead. Have it write to a relative path, or to $TMPDIR. To let it really change that "
        f"place, name it with `why --writable`, or under `writable`. It failed with: {reason}",
    )


class Explained(Exception):
    """Its message is the whole reason, and needs no name of a class before it."""

"""Telling a passing network fault from a real failure, and finding the lines that matter."""

import re

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from .errors import MatrixError, PassingFault
from .text import redact

_PASSING = re.compile(
    r"(?i)connection (reset|refused|closed|aborted|timed out)|(operation|request|read) timed out"
    r"|i/o timeout|handshake timeout|temporary failure|unexpected (eof|disconnect)|early eof"
    r"|toomanyrequests|too many requests|service unavailable|bad gateway|gateway time-?out"
    r"|internal server error|returned error: 5\d\d|error decoding response body|broken pipe"
)
_TELLING = re.compile(
    r"(?i)\berror\b|\w+Error:|×|╰─▶|\bfatal\b|no solution|not found|no such|^E: |\bkilled\b"  # noqa: RUF001
)
_BUILDKIT_PREFIX = re.compile(r"^#\d+ (\d+\.\d+ )?")
_UNHELPFUL = re.compile(r"executor failed|did not complete successfully|failed to solve|^-+$|^ > ")

retry_passing_faults = retry(
    retry=retry_if_exception_type(PassingFault),
    stop=stop_after_attempt(3),
    wait=wait_exponential(multiplier=1),
    reraise=True,
)


def fault(message: str) -> MatrixError:
    return (PassingFault if _PASSING.search(message) else MatrixError)(redact(message))


def telling_lines(log: str, most: int = 8) -> str:
    """From the first error of the last command on: later ones are mostly its echoes."""
    lines = [_BUILDKIT_PREFIX.sub("", line).rstrip() for line in log.splitlines()]
    lines = [line for line in lines if line and not _UNHELPFUL.search(line)] or lines
    began = max((i for i, line in enumerate(lines) if line.startswith("running:")), default=-1)
    recent = list(dict.fromkeys(lines[began + 1 :]))
    # Long lines are compiler commands, whose flags say "error" too.
    telling = (i for i, line in enumerate(recent) if _TELLING.search(line) and " -W" not in line)
    first = next(telling, max(len(recent) - most, 0))
    return "\n".join(line[:300] for line in recent[first : first + most])

"""Telling a passing network fault from a real failure, and finding the lines that matter."""

import re
from collections.abc import Sequence

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from .errors import MatrixError, PassingFault
from .text import redact

_PASSING = re.compile(
    r"(?i)connection (reset|refused|closed|aborted|timed out)|(operation|request|read) timed out"
    r"|i/o timeout|handshake timeout|temporary failure|unexpected (eof|disconnect)|early eof"
    r"|toomanyrequests|too many requests|service unavailable|bad gateway|gateway time-?out"
    r"|internal server error|returned error: 5\d\d|error decoding response body|broken pipe"
)
_OUT_OF_MEMORY = re.compile(r"Killed signal terminated|virtual memory exhausted|^Killed$", re.M)
_COMPILER_ERROR = re.compile(
    r"(:\d+|\(\d+\)|^\S+): (fatal |internal compiler )?error\b|^nvcc fatal|^Killed$"
    r"|\bld(\.\w+)?: (?!warning)|undefined reference|multiple definition|No space left"
)
_TELLING = re.compile(
    r"(?i)\berror\b|\w+Error:|×|╰─▶|\bfatal\b|no solution|not found|no such|^E: |\bkilled\b"  # noqa: RUF001
)
_ANOTHER_TRACEBACK = re.compile(r"^During handling of the above exception")
_JOB_FAILED = re.compile(r"FAILED: |g?make(\[\d+\])?: \*\*\*")
# After one of these the build went on, so whatever came before it was harmless.
_WENT_ON = re.compile(r"-- |\[ *\d+(/\d+|%)\] |(running|copying|adding|note:) ")
_BUILDKIT_PREFIX = re.compile(r"^#\d+ (\d+\.\d+ )?")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_UNHELPFUL = re.compile(r"executor failed|did not complete successfully|failed to solve|^-+$|^ > ")
_LONGEST_LINE = 300

retry_passing_faults = retry(
    retry=retry_if_exception_type(PassingFault),
    stop=stop_after_attempt(3),
    wait=wait_exponential(multiplier=1),
    reraise=True,
)


def fault(message: str) -> MatrixError:
    if _OUT_OF_MEMORY.search(message):
        message += "\nThe compiler ran out of memory; lower build.MAX_JOBS."
    is_passing = _PASSING.search(message) and not _COMPILER_ERROR.search(message)
    return (PassingFault if is_passing else MatrixError)(redact(message))


def unanswered(what: str, error: BaseException, fix: str) -> MatrixError:
    """requests wraps the reason, such as "Connection refused", in three layers of its own."""
    kind = type(fault(str(error)))
    while inner := error.__cause__ or error.__context__:
        error = inner
    return kind(redact(f"{what}: {error}; {fix}"))


def _first(pattern: re.Pattern[str], lines: Sequence[str]) -> int | None:
    # A compiler's command has "error" in its flags.
    found = (i for i, line in enumerate(lines) if pattern.search(line) and " -W" not in line)
    return next(found, None)


def _until_it_went_on(lines: Sequence[str]) -> list[str]:
    ends = (i for i, line in enumerate(lines) if i and _WENT_ON.match(line))
    return list(lines[: next(ends, len(lines))])


def _from_a_build_tool(lines: Sequence[str]) -> list[str]:
    failed = next((i for i, line in enumerate(lines) if _JOB_FAILED.match(line)), None)
    if failed is not None and lines[failed].startswith("FAILED"):
        # Ninja names the output, repeats the command, and then gives what that printed.
        heading, _, *printed = [*_until_it_went_on(lines[failed:]), ""]
        printed = [line for line in printed if line and not line.startswith("ninja: ")]
        printed = printed[: _first(re.compile(r"^Traceback|^FAILED: "), printed) or None]
        start = _first(_COMPILER_ERROR, printed)
        return [heading, *(printed[-7:] if start is None else printed[start:])]
    if failed is not None and (start := _first(_COMPILER_ERROR, lines[:failed])) is not None:
        return _until_it_went_on(lines[start:])
    start = _first(re.compile(r"^CMake Error"), lines)
    return [] if start is None else _until_it_went_on(lines[start:])


def _from_the_end(lines: Sequence[str], most: int) -> list[str]:
    went_on = max((i for i, line in enumerate(lines) if _WENT_ON.match(line)), default=-1)
    last = list(dict.fromkeys(lines[went_on + 1 :] or lines))
    start = _first(_TELLING, last)
    if start is None:
        return last[-most:]
    return last[start:][: _first(_ANOTHER_TRACEBACK, last[start:]) or None]


def telling_lines(log: str, most: int = 8) -> str:
    """The first real error of the last command: later ones are mostly its echoes."""
    lines = [_COLOUR.sub("", _BUILDKIT_PREFIX.sub("", line)).rstrip() for line in log.splitlines()]
    lines = [line for line in lines if line and not _UNHELPFUL.search(line)] or lines
    began = max((i for i, line in enumerate(lines) if line.startswith("running:")), default=-1)
    recent = lines[began + 1 :]
    found = _from_a_build_tool(recent) or _from_the_end(recent, most)
    return "\n".join(line[:_LONGEST_LINE] for line in list(dict.fromkeys(found))[:most])

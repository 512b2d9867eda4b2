"""A server's reply, as it arrived -> its text, its tokens and their times. Pure."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from ..worker.protocol import Response

# These differ between two equal replies.
_INCIDENTAL = re.compile(
    r"(?i)(.*_)?(id|created|time|timestamp|timings|latency|duration|elapsed|ms|at|fingerprint)"
    r"|usage|model|object|meta_info"
)
_MOST_NUMBERS = 16


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key in sorted(key for key in value if not _INCIDENTAL.fullmatch(key)):
            yield from _leaves(value[key])
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    elif value is not None:
        yield value


def _generated(message: Any) -> str | None:
    """In OpenAI's protocols. None where it is in no form that is known."""
    if not isinstance(message, dict):
        return None
    if isinstance(choices := message.get("choices"), list):
        parts = [c.get("delta") or c.get("message") or c for c in choices if isinstance(c, dict)]
        keys = ("reasoning_content", "reasoning", "content", "text", "tool_calls")
        own = (part.get(key) for part in parts if isinstance(part, dict) for key in keys)
        return "".join(str(leaf) for each in own for leaf in _leaves(each))
    if str(message.get("type")).startswith("response."):
        return str(message.get("delta") or "")
    return next((m for k in ("content", "response") if isinstance(m := message.get(k), str)), None)


def _tokens_stated(message: Any) -> int | None:
    usage = message.get("usage") if isinstance(message, dict) else None
    counts = (
        (usage.get(k) for k in ("completion_tokens", "output_tokens"))
        if isinstance(usage, dict)
        else ()
    )
    return next((count for count in counts if isinstance(count, int) and count), None)


def _error_in(message: Any) -> str | None:
    error = message.get("error") if isinstance(message, dict) else None
    return f"it answered with an error: {str(error)[:200]}" if error else None


def _parsed(text: bytes) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text.decode(errors="replace")


class Reply:
    def __init__(self) -> None:
        self._chunks: list[tuple[bytes, float]] = []

    def add(self, chunk: bytes, seconds: float) -> None:
        """Nothing is read until it has ended, so that the client keeps up."""
        self._chunks.append((chunk, seconds))

    def _events(self) -> Iterator[tuple[Any, float]]:
        rest = b""
        for chunk, seconds in [*self._chunks, (b"\n", self._chunks[-1][1])] if self._chunks else ():
            *lines, rest = (rest + chunk).split(b"\n")
            for line in (line for line in lines if line.startswith((b"data:", b"{"))):
                if (data := line.removeprefix(b"data:").strip()) != b"[DONE]":
                    yield _parsed(data), seconds

    def _streamed(self, seconds: float) -> Response:
        events = list(self._events())
        texts = [(_generated(event), event, at) for event, at in events]
        own = [("".join(map(str, _leaves(e))) if t is None else t, at) for t, e, at in texts]
        times = [at for text, at in own if text]
        tokens = max((_tokens_stated(event) or 0 for event, _ in events), default=0) or len(times)
        has_a_pace = tokens > 1 and times and times[-1] > times[0]
        return Response(
            seconds,
            first_token=times[0] if times else None,
            per_token=(times[-1] - times[0]) / (tokens - 1) if has_a_pace else None,
            tokens=tokens,
            text="".join(text for text, _ in own),
            error=next(filter(None, (_error_in(event) for event, _ in events)), None)
            or (None if events else "its stream was empty"),
        )

    def read(self, seconds: float, is_a_stream: bool) -> Response:
        whole = b"".join(chunk for chunk, _ in self._chunks)
        if is_a_stream or whole.startswith(b"data:"):
            return self._streamed(seconds)
        message = _parsed(whole)
        leaves, text = list(_leaves(message)), _generated(message)
        tokens = _tokens_stated(message) or (None if text is None else len(text.split()))
        if text is not None:
            return Response(seconds, tokens=tokens, text=text, error=_error_in(message))
        return Response(
            seconds,
            tokens=tokens,
            text=" ".join(str(leaf) for leaf in leaves if not isinstance(leaf, float)),
            numbers=[leaf for leaf in leaves if isinstance(leaf, float)][:_MOST_NUMBERS],
            error=_error_in(message),
        )

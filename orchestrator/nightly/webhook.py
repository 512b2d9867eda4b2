"""Delivers a nightly's messages. The URL is a secret, so no error repeats it."""

import html
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlsplit

import requests
from tenacity import RetryCallState, retry, retry_if_exception_type, stop_after_attempt

from ..model.errors import MatrixError, PassingFault, UsageError
from ..model.nightly import Message
from ..model.text import redact
from ..store.runs import without_credentials

_LONGEST_WAIT = 120.0  # seconds, whatever Retry-After asks for
_FOR_ITS_CONTENT = (400, 413, 415, 422)


class Refused(MatrixError):
    """The service won't take this message, but may take others."""


class _Busy(PassingFault):
    retry_after: float | None = None


def _slack(text: str) -> dict[str, Any]:
    return {"text": html.escape(text, quote=False)}  # <...> would be a link or a mention


def _teams(text: str) -> dict[str, Any]:
    # A TextRun is shown as it is, where a TextBlock would be read as Markdown.
    lines = [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
        for line in text.splitlines()
    ]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": lines}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


@dataclass(frozen=True)
class _Service:
    addresses: str  # a pattern for the host and the path
    most_characters: int
    payload: Callable[[str], dict[str, Any]]


_SERVICES = {
    "slack": _Service(r"hooks\.slack(-gov)?\.com/", 30_000, _slack),
    "google-chat": _Service(
        r"chat\.googleapis\.com/", 4000, lambda text: {"text": text.replace("<", "<\u200b")}
    ),
    "discord": _Service(
        r"(\w+\.)?discord(app)?\.com/(?!.*/slack$)",
        2000,
        lambda text: {"content": text, "allowed_mentions": {"parse": []}},
    ),
    "teams": _Service(
        r"[\w.-]+\.(webhook\.office|logic\.azure|powerplatform)\.com/", 10_000, _teams
    ),
}
_SHORTEST_LIMIT = min(service.most_characters for service in _SERVICES.values())


def check_url(url: str) -> None:
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).netloc:
        raise UsageError("the webhook is not a URL; write it like https://example.com/hook")


def service_of(url: str) -> str:
    address = f"{urlsplit(url).hostname}{urlsplit(url).path or '/'}"
    return next((name for name, s in _SERVICES.items() if re.match(s.addresses, address)), "json")


def _cut(text: str, most: int) -> str:
    """The last line names the matrix and the run, so it stays."""
    ending = f"... The run's report has the rest.\n{text.splitlines()[-1][:200]}"
    return text if len(text) <= most else text[: most - len(ending)] + ending


def payloads(message: Message, service: str) -> list[dict[str, Any]]:
    """To be tried in turn, where the service refuses one."""
    text = redact(message.text)
    if known := _SERVICES.get(service):
        return [known.payload(_cut(text, known.most_characters))]
    whole = {**without_credentials(asdict(message)), "summary": text, **_slack(text)}
    return [whole, _slack(_cut(text, _SHORTEST_LIMIT // 2))]


def _pause(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None)
    return min(asked or 2.0 ** (state.attempt_number - 1), _LONGEST_WAIT)


@retry(
    retry=retry_if_exception_type(PassingFault),
    stop=stop_after_attempt(3),
    wait=_pause,
    reraise=True,
)
def _post(url: str, payload: dict[str, Any]) -> int:
    try:
        response = requests.post(url, json=payload, timeout=20, allow_redirects=False)
    except requests.RequestException as error:
        raise PassingFault(f"the webhook did not answer ({type(error).__name__})") from None
    if response.status_code >= 500 or response.status_code in (408, 429):
        busy = _Busy(f"the webhook answered {response.status_code}")
        seconds = re.fullmatch(r"\d+(\.\d+)?", response.headers.get("Retry-After", ""))
        busy.retry_after = float(seconds[0]) if seconds else None
        raise busy
    return response.status_code


def deliver(url: str, message: Message, service: str | None = None) -> None:
    for payload in payloads(message, service or service_of(url)):
        if (status := _post(url, payload)) < 300:
            return
        if status not in _FOR_ITS_CONTENT:
            raise MatrixError(f"the webhook answered {status}")
    raise Refused(f"the webhook refused a message with {status}; check --webhook-format")

"""What a provider's refusal means: try again, shorten the conversation, or give up."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from agentreach.core.codec import decode, to_text
from agentreach.models.base import Verdict

# Providers share no code for a full window, only these phrases.
_OVERFLOW = re.compile(
    r"exceeds the context window|maximum context length|context.length.exceeded|prompt is too long"
    r"|input token count|range of input length|exceeded model token limit|available context size"
    r"|exceed context limit|maximum model length|\"code\":\s*\"?1261\b",
    re.I,
)
_NO_CREDIT = re.compile("insufficient_quota|exceeded_current_quota")
_LASTING = re.compile(f"{_NO_CREDIT.pattern}|invalid_request_error|authentication_error|invalid_prompt")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"')
_NUMBER = re.compile(r"\d+(\.\d*)?")


class Failure(Exception):
    """One attempt went wrong. Only `unavailable` is worth another."""

    def __init__(
        self,
        message: str,
        verdict: Verdict = "unavailable",
        status: int = 0,
        wait_seconds: float | None = None,
    ) -> None:
        super().__init__(message)
        self.verdict = verdict
        self.status = status
        self.wait_seconds = wait_seconds


class UnmarkedEnd(Failure):
    """A stream was closed in good order, but never said that the reply was whole."""


def http_failure(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    text = body.decode(errors="replace")
    try:
        said = _message_of(decode(text))
    except (ValueError, RecursionError):
        said = text
    if 300 <= status < 400:
        said = f"it redirects to {headers.get('Location', 'another address')}"
    verdict: Verdict = "rejected"
    if status == 413 or (status != 429 and _OVERFLOW.search(text)):
        verdict = "overflow"
    elif _worth_retrying(status, headers, text):
        verdict = "unavailable"
    return Failure(f"HTTP {status}: {said}", verdict, status, _wait_seconds(headers, text))


def reported_failure(error: Any) -> Failure:
    """An error that came under status 200, in place of a reply or part way through one."""
    text = to_text(error)
    if _OVERFLOW.search(text):
        return Failure(_message_of(error), "overflow")
    return Failure(_message_of(error), "rejected" if _LASTING.search(text) else "unavailable")


def _worth_retrying(status: int, headers: Mapping[str, str], text: str) -> bool:
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        return advice == "true"
    if status == 429:
        return not _NO_CREDIT.search(text)
    return status in (408, 409) or status >= 500


def _wait_seconds(headers: Mapping[str, str], text: str) -> float | None:
    if _NUMBER.fullmatch(milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if _NUMBER.fullmatch(after := headers.get("Retry-After", "")):
        return float(after)
    if (date := parsedate_tz(after)) and date[0] <= 9999:
        return max(0, mktime_tz(date) - time.time())
    if (delay := _RETRY_DELAY.search(text)) and _NUMBER.fullmatch(delay[1]):
        return float(delay[1])
    return None


def _message_of(error: Any) -> str:
    if isinstance(error, list) and error:  # Gemini wraps its error in an array
        return _message_of(error[0])
    if isinstance(error, dict) and (
        inner := error.get("message") or error.get("error") or error.get("detail")
    ):
        return _message_of(inner)
    return error if isinstance(error, str) else to_text(error)

"""What a provider's refusal means: try again, shorten the conversation, or give up."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentreach.core.clock import seconds_to_wait
from agentreach.core.codec import as_text, decode, to_text
from agentreach.models.base import ErrorCode

# Providers share no code for a full window, only these phrases.
_OVERFLOW = re.compile(
    r"exceeds? the context window|context window exceeds limit|exceed context limit|available context size"
    r"|maximum (context|model|prompt|input) length|maximum context limit|context.length.exceeded"
    r"|exceeded max context length|context length is only|than the (model's )?context length"
    r"|(prompt|input) (is )?too long|input token count|input tokens exceed|range of input length"
    r"|exceeded model token limit|exceeds? max message tokens|reduce the length of the messages"
    r"|exceeds the maximum allowed input length|`inputs` tokens \+ `max_new_tokens`|\"code\":\s*\"?1261\b",
    re.I,
)
_BAD_KEY = re.compile(
    r"authentication_error|permission_error|api.?key.(is )?(invalid|not valid|(has )?expired)"
    r"|(invalid|incorrect|a valid).api.?key",
    re.I,
)
# Asking again cannot help, and a blocked request that is sent again counts against the account.
_LASTING = re.compile(
    r"invalid_request_error|invalid_prompt|(bio|cyber)_policy|policy_violation|data_residency_mismatch"
    r"|data_?inspection_?failed|SensitiveContentDetected|\"code\":\s*\"?1301\b",
    re.I,
)
_DELAY = re.compile(
    r'(?:"retryDelay":\s*"|(?:try again|retry) (?:in|after) )((?:\d{1,9}(?:\.\d+)? ?[a-z]+ ?){1,3})', re.I
)
_DELAY_PART = re.compile(r"([\d.]+) ?(ms|milli|[hms])")
_UNIT_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_NUMBER = re.compile(r"\d+(\.\d*)?")


@dataclass(eq=False, repr=False)
class Failure(Exception):
    """One attempt went wrong. Only `unavailable` is worth another."""

    message: str
    code: ErrorCode = "unavailable"
    status: int = 0
    wait_seconds: float | None = None
    body: str = ""  # as the provider sent it

    def __str__(self) -> str:
        return self.message

    @property
    def is_about_key(self) -> bool:
        return self.status in (401, 403) or _BAD_KEY.search(self.body) is not None


class UnmarkedEnd(Failure):
    """A stream was closed in good order, but never said that the reply was whole."""


def http_failure(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    text = body.decode(errors="replace")
    said = _message_in(text)
    if 300 <= status < 400:
        said = f"it redirects to {headers.get('Location', 'another address')}"
    code: ErrorCode = "rejected"
    if status == 413 or (status != 429 and _OVERFLOW.search(text)):
        code = "overflow"
    elif _worth_retrying(status, headers):
        code = "unavailable"
    return Failure(f"HTTP {status}: {said}", code, status, _wait_seconds(headers, text), text)


def reported_failure(error: Any) -> Failure:
    """An error that came under status 200, in place of a reply or part way through one."""
    text = to_text(error)
    match error:  # gateways give the status that they could no longer send
        case {"code": int(status)} | {"error": {"code": int(status)}} if 400 <= status < 600:
            return http_failure(status, {}, text.encode())
    code: ErrorCode = "rejected" if _LASTING.search(text) or _BAD_KEY.search(text) else "unavailable"
    if _OVERFLOW.search(text):
        code = "overflow"
    return Failure(_message_of(error), code, wait_seconds=_wait_seconds({}, text), body=text)


def _worth_retrying(status: int, headers: Mapping[str, str]) -> bool:
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        return advice == "true"
    return status in (408, 409, 429) or status >= 500


def _wait_seconds(headers: Mapping[str, str], text: str) -> float | None:
    if _NUMBER.fullmatch(milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if (seconds := seconds_to_wait(headers.get("Retry-After", ""))) is not None:
        return seconds
    if (delay := _DELAY.search(text)) and (parts := _DELAY_PART.findall(delay[1].lower())):
        return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    return None


def _message_in(text: str) -> str:
    try:
        return _message_of(decode(text))
    except (ValueError, RecursionError):
        return text


def _message_of(error: Any) -> str:
    match error:
        case [first, *_]:  # Gemini wraps its error in an array
            return _message_of(first)
        case {"message": str(message), "metadata": {"raw": raw}}:  # a gateway's words, then the provider's
            return f"{message}: {_message_in(raw) if isinstance(raw, str) else _message_of(raw)}"
        case dict() if inner := error.get("message") or error.get("error") or error.get("detail"):
            return _message_of(inner)
    return as_text(error)

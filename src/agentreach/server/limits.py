"""Limits on what one request may hold, and on how much one principal may ask."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from agentreach.core.codec import is_deeper
from agentreach.i18n import phrase
from agentreach.server.responses import Refusal, retry_after

MAX_NESTING = 100


class Allowances:
    """Each principal's requests: so many in each minute, and so many open at once."""

    def __init__(self, per_minute: int, max_open: int) -> None:
        self._per_minute = per_minute
        self._max_open = max_open
        self._minute_ends = 0.0
        self._made: Counter[str] = Counter()
        self._open: Counter[str] = Counter()

    @contextmanager
    def request(self, principal: str) -> Iterator[None]:
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends = now + 60
            self._made = Counter()
        if self._made[principal] >= self._per_minute:
            message = phrase("server.rate_limited", limit=self._per_minute)
            raise Refusal(429, "rate_limited", message, retry_after(self._minute_ends - now))
        if self._open[principal] >= self._max_open:
            message = phrase("server.too_many_open", count=self._max_open)
            raise Refusal(429, "too_many_open", message, retry_after(1))
        self._made[principal] += 1
        self._open[principal] += 1
        try:
            yield
        finally:
            self._open[principal] -= 1
            if not self._open[principal]:
                del self._open[principal]


async def read_body(receive: Receive, declared_length: str | None, most_bytes: int) -> bytes:
    body = bytearray()
    more = True
    declared = int(declared_length) if declared_length and declared_length.isdecimal() else 0
    while more and max(declared, len(body)) <= most_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        more = message.get("more_body", False)
    if max(declared, len(body)) > most_bytes:
        raise Refusal(413, "too_large", phrase("server.body_too_large", limit=most_bytes))
    if is_deeper(body, MAX_NESTING):
        raise Refusal(400, "too_deep", f"The JSON is nested over {MAX_NESTING} levels deep. Flatten it.")
    return bytes(body)

"""Sends one HTTP request and says what came of it. Every tool that speaks HTTP goes through here.

A read that fails raises ToolError. A write raises it only if no connection was made or the server
refused the request; whatever else goes wrong raises UnknownOutcome.
"""

import errno
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from agentreach.core.errors import ToolError, UnknownOutcome
from agentreach.i18n import phrase, retold_as
from agentreach.net.excerpts import excerpt
from agentreach.net.hosts import HostOrigin, Hosts
from agentreach.net.sessions import ProxyError, open_session

MB = 1024**2
MAX_BODY_BYTES = 20 * MB  # each way, after decompression
MAX_REDIRECTS = 5
CONNECT_SECONDS = 10  # well inside a write's timeout, so "never sent" can still be reported

_REDIRECTS = {301, 302, 303, 307, 308}
_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 429: "rate_limited"}
_TRANSIENT = {408, 425, 429, 500, 502, 503, 504}
_JSON_TYPE = re.compile(r"(application|text)/(.+\+)?json")


@dataclass(frozen=True, kw_only=True)
class Request:
    method: str
    url: str | URL
    writes: bool  # by its effect: a search may be a POST
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # for the URL's own origin alone
    body: bytes | None = None
    expects_json: bool = False  # so an empty 200 is a fault, whatever its Content-Type
    keyed: bool = False  # it carries an idempotency key

    def failure(self, message: str, code: str, *, retryable: bool = False) -> Exception:
        """For a fault after the request may have arrived."""
        if self.writes:
            return UnknownOutcome(phrase("http.may_have_happened", problem=message))
        return ToolError(message, code=code, retryable=retryable)


@dataclass(frozen=True)
class HttpReply:
    status: int
    headers: Mapping[str, str]
    content: bytes
    body: Any  # parsed JSON or text; None if it is empty or binary
    next_page: str | None


class HttpClient:
    def __init__(self, hosts: Hosts) -> None:
        self.hosts = hosts
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def send(self, request: Request) -> HttpReply:
        """The reply, if its status is 2xx and its body is what was promised."""
        url = self.hosts.admit(request.url)
        headers = request.headers
        if len(request.body or b"") > MAX_BODY_BYTES:
            raise ToolError(phrase("http.body_too_large", most=MAX_BODY_BYTES // MB), code="too_large")
        if not all(value.isprintable() for value in headers.values()):
            raise ToolError(phrase("http.line_break"), code="param_error")
        for _ in range(MAX_REDIRECTS + 1):
            response, content = await self._exchange(request, url, headers)
            follows = not request.writes and request.method in ("GET", "HEAD")
            if not (follows and response.status in _REDIRECTS and "Location" in response.headers):
                if not 200 <= response.status < 300:
                    raise _refusal(request, response, content)
                return _reply(request, response, content)
            target = self._redirected(url, response.headers["Location"])
            headers = headers if HostOrigin.of(target) == HostOrigin.of(url) else {}
            url = target
        raise ToolError(phrase("http.many_redirects", most=MAX_REDIRECTS), code="bad_response")

    def _redirected(self, url: URL, location: str) -> URL:
        try:
            return self.hosts.admit(url.join(URL(location)))
        except (ToolError, ValueError) as error:
            raise ToolError(phrase("http.redirect_refused", problem=error), code="host_denied") from None

    async def _exchange(
        self, request: Request, url: URL, headers: Mapping[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        server = HostOrigin.of(url)
        try:
            async with self._session(request.writes).request(
                request.method, url, headers=headers, data=request.body, allow_redirects=False
            ) as response:
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_BODY_BYTES:
                        message = phrase("http.reply_too_large", most=MAX_BODY_BYTES // MB)
                        raise request.failure(message, "too_large")
                return response, bytes(content)
        except ProxyError as error:
            message = phrase("http.no_proxy_connection", server=server, problem=error)
            raise ToolError(message, code="unavailable", retryable=error.retryable) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            lasting = isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
            message = phrase("http.no_connection", server=server, problem=_cause(error))
            raise ToolError(message, code="unavailable", retryable=not lasting) from None
        except (aiohttp.ClientError, OSError) as error:
            message = phrase("http.broke_off", server=server, problem=type(error).__name__)
            raise request.failure(message, "connection_lost", retryable=True) from None

    def _session(self, writes: bool) -> aiohttp.ClientSession:
        if writes not in self._sessions:
            self._sessions[writes] = open_session(
                aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
                middlewares=[_never_resend] if writes else [],
                limit=0,
                force_close=writes,  # on a stale connection, a write would end as unknown for no reason
            )
        return self._sessions[writes]


async def _never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT or DELETE again when it sees one of these errors, so it is shown another."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError from error


def _refusal(request: Request, response: aiohttp.ClientResponse, content: bytes) -> Exception:
    status = response.status
    said = response.headers.get("Location") if status in _REDIRECTS else _text(response, content)
    message = phrase(
        "http.refused", status=status, reply=excerpt((said or response.reason or "").strip(), 800)
    )
    # A 5xx may come after the commit, a 301 to 303 after the work, and a 409 while the key's first use runs.
    refused = status in (307, 308) or (400 <= status < 500 and not (status == 409 and request.keyed))
    if request.writes and not refused:
        return request.failure(retold_as(message.rstrip(".") + ".", message), "http_error")
    return ToolError(
        message,
        code=_CODES.get(status, "http_error"),
        retryable=status in _TRANSIENT,
        retry_after_seconds=response.headers.get("Retry-After"),
    )


def _cause(error: aiohttp.ClientError) -> str:
    """In aiohttp's words, with ours for a reader of another language where the cause is a usual one."""
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return retold_as(str(error), phrase("http.cause.unknown_host"))
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return retold_as(str(error), phrase("http.cause.timed_out"))
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno == errno.ECONNREFUSED:
        return retold_as(str(error), phrase("http.cause.refused"))
    return str(error)


def _reply(request: Request, response: aiohttp.ClientResponse, content: bytes) -> HttpReply:
    text = _text(response, content)
    body: Any = text or None
    is_json = _JSON_TYPE.fullmatch(response.content_type)
    if not content.strip():
        # 201, 202 and 204 say what happened by themselves.
        if response.status == 200 and request.method != "HEAD" and (is_json or request.expects_json):
            raise request.failure(phrase("http.empty_reply"), "empty_response")
    elif is_json:
        try:
            body = msgspec.json.decode(text or content)
        except (ValueError, RecursionError) as error:
            raise request.failure(phrase("http.not_json", problem=error), "bad_response") from None
    next_page = None
    with suppress(KeyError, ValueError):
        next_page = str(response.links["next"]["url"])
    return HttpReply(response.status, response.headers, content, body, next_page)


def _text(response: aiohttp.ClientResponse, content: bytes) -> str | None:
    charset = (response.charset or "utf-8").lower()
    try:  # as in a browser, GB2312 stands for its superset
        return content.decode("gb18030" if charset in ("gb2312", "gbk") else charset).removeprefix("\ufeff")
    except (ValueError, LookupError):
        return None

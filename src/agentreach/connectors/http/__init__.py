"""The `http` connector: requests to configured hosts."""

from functools import partial
from typing import Any, Literal
from urllib.parse import urlencode

import msgspec
from pydantic import Field, PrivateAttr, SecretStr, field_validator

from agentreach import Connector, Table, Tool, ToolContext, ToolError, tool
from agentreach.connectors.common import HeaderName, credential_header, secret_headers, with_notes
from agentreach.i18n import phrase
from agentreach.net.client import HttpClient, HttpReply, Request
from agentreach.net.hosts import Hosts
from agentreach.net.probing import probe

WriteMethod = Literal["POST", "PUT", "PATCH", "DELETE"]
ContentType = Literal[
    "application/json", "application/x-www-form-urlencoded", "application/xml", "text/plain"
]
Body = dict[str, Any] | list[Any] | str | None

_ROWS = {"type": "array", "items": {"type": "object"}}
_REPLY = {"type": "object", "properties": {"status": {"type": "integer"}, "body": {}}, "required": ["status"]}


class HttpConnector(Connector):
    hosts: list[str] = Field(min_length=1)
    """The hosts that requests and redirects may go to, each as `[scheme://]host[:port]`."""
    notes: str = ""
    """Shown to the model: what the API is for, and its paths."""
    headers: dict[HeaderName, str | SecretStr] = Field(default_factory=dict)
    """Headers for every request. A value is a secret if its name marks it as one, like `X-Api-Key`."""
    secrets: list[SecretStr] = Field(default_factory=list)
    """Secret values to scrub, in addition to those that are detected in `headers`."""
    credential: str | None = None
    """The name of a credential to send."""
    credential_header: HeaderName = "Authorization"
    """The header for the credential. In `Authorization`, a value without a scheme gets `Bearer`."""
    idempotency_header: HeaderName | None = None
    """The header for an idempotency key. Writes are then retried, so the API must honour it."""
    trusted: bool = False
    """Set it if no stranger can write what the API returns. Responses are then not outside text."""

    _client: HttpClient = PrivateAttr()

    @field_validator("headers")
    @classmethod
    def _mark_secrets(cls, headers: dict[str, str | SecretStr]) -> dict[str, str | SecretStr]:
        return headers | secret_headers({name: _plain(value) for name, value in headers.items()})

    def model_post_init(self, context: Any) -> None:
        has_secret_header = any(isinstance(value, SecretStr) for value in self.headers.values())
        secret = bool(self.credential or self.secrets) or has_secret_header
        self._client = HttpClient(Hosts(self.hosts, secret=secret))

    async def open(self) -> list[Tool]:
        make = partial(
            tool,
            category="http",
            credential=self.credential,
            outside_text=not self.trusted,
            destinations="internal" if self.trusted else [],  # any other host is refused
            known_destinations=self._client.hosts.patterns,
            shown_characters=3000,
        )
        tools = [
            make(
                self.http_request,
                purpose="Read from HTTP APIs on the allowed hosts.",
                receipt={"en": "Read {url}", "zh": "已读取 {url}"},
                risk="L0",
                timeout=5,
                returns={"anyOf": [_ROWS, _REPLY]},
            ),
            make(
                self.http_write,
                purpose="Change data through HTTP APIs on the allowed hosts.",
                receipt={"en": "Sent a {method} request to {url}", "zh": "已向 {url} 发送 {method} 请求"},
                risk="L2",
                idempotent=self.idempotency_header is not None,
                preview=self._preview,
                returns=_REPLY,
            ),
        ]
        return [with_notes(each, f"Hosts: {self._client.hosts}", self.notes) for each in tools]

    async def check(self) -> str:
        return ", ".join(await probe(self._client.hosts.entries))

    async def close(self) -> None:
        await self._client.close()

    async def http_request(
        self, url: str, context: ToolContext, method: Literal["GET", "HEAD"] = "GET"
    ) -> Any:
        """Fetch data from a URL or an HTTP API. 调用接口、请求网址、获取数据。
        Use it when asked for what an API below knows. Not for changing anything (use http_write).

        Args:
            url: The full URL, with its query.
            method: HEAD gets the type and size alone.
        """
        reply = await self._send(method, url, context, {})
        if method == "HEAD":
            named = ("Content-Type", "Content-Length", "Last-Modified", "ETag")
            headers = {name: reply.headers[name] for name in named if name in reply.headers}
            return {"status": reply.status, "headers": headers}
        if reply.body is None and reply.content.strip() not in (b"", b"null"):
            kind = reply.headers.get("Content-Type", "no Content-Type")
            message = phrase("http.binary_reply_of", kind=kind)
            raise ToolError(message, code="not_text")
        # Bare rows are a table. One page of several is not, lest it pass for the whole.
        is_table = isinstance(reply.body, list) and all(isinstance(row, dict) for row in reply.body)
        return (reply.body or Table([])) if is_table and not reply.next_page else _result(reply)

    async def http_write(
        self,
        method: WriteMethod,
        url: str,
        context: ToolContext,
        body: Body = None,
        content_type: ContentType = "application/json",
    ) -> Any:
        """Create, change or delete something through an HTTP API. 调用接口提交、创建、修改、删除。
        Use it when asked to submit something to an API below. Not for reading (use http_request).

        Args:
            method: The HTTP method.
            url: The full URL.
            body: What to send. Text is sent as it is.
            content_type: The format of the body.
        """
        headers: dict[str, str] = {} if body is None else {"content-type": content_type}
        if self.idempotency_header:
            headers[self.idempotency_header.lower()] = context.idempotency_key
        return _result(await self._send(method, url, context, headers, _encode(body, content_type)))

    async def _send(
        self, method: str, url: str, context: ToolContext, own: dict[str, str], body: bytes | None = None
    ) -> HttpReply:
        headers = {name.lower(): _plain(value) for name, value in self.headers.items()}
        headers |= credential_header(self.credential_header, context.credential)
        request = Request(
            method=method,
            url=url,
            writes=context.writes or method not in ("GET", "HEAD"),  # the settings may say that a GET acts
            headers=headers | own,
            body=body,
            expects_json="json" in headers.get("accept", ""),
            keyed=self.idempotency_header is not None,
        )
        return await self._client.send(request)

    def _preview(self, method: str, url: str, body: Body = None) -> dict[str, Any]:
        return {"method": method, "url": str(self._client.hosts.admit(url)), "body": body}


def _plain(value: str | SecretStr) -> str:
    return value if isinstance(value, str) else value.get_secret_value()


def _encode(body: Body, content_type: str) -> bytes | None:
    if body is None:
        return None
    if isinstance(body, str):
        return body.encode()
    if content_type == "application/json":
        return msgspec.json.encode(body)
    if content_type == "application/x-www-form-urlencoded" and isinstance(body, dict):
        pairs = [(k, v) for k, many in body.items() for v in (many if isinstance(many, list) else [many])]
        fields = [(k, v if isinstance(v, str) else msgspec.json.encode(v)) for k, v in pairs if v is not None]
        return urlencode(fields).encode()
    raise ToolError(phrase("http.body_as_text", kind=content_type), code="param_error")


def _result(reply: HttpReply) -> dict[str, Any]:
    links = {"next_page": reply.next_page, "location": reply.headers.get("Location")}
    return {"status": reply.status, **{name: url for name, url in links.items() if url}, "body": reply.body}

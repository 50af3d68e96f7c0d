"""Making tools of HTTP definitions, and sending their requests."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentreach.connectors.common import credential_header
from agentreach.core import codec
from agentreach.core.errors import ConfigError, ToolError
from agentreach.core.validation import validated
from agentreach.i18n import phrase
from agentreach.net.client import HttpClient, HttpReply, Request
from agentreach.net.hosts import Hosts
from agentreach.registry.definitions import HttpDefinition
from agentreach.toolkit.context import ToolContext
from agentreach.toolkit.tools import Tool

_READ_SECONDS = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class RegisteredTool(Tool):
    deletions: int = 0  # of earlier tools of this name

    @cached_property
    def contract_hash(self) -> str:
        """A deleted tool's grants and waiting calls must not pass to one that takes its name."""
        own = super().contract_hash
        return codec.digest([own, self.deletions])[:16] if self.deletions else own


class HttpTools:
    def __init__(self, hosts: list[str]) -> None:
        # By whether a credential goes along, which rules out plain HTTP unless it is spelled out.
        self._clients = {secret: HttpClient(Hosts(hosts, secret=secret)) for secret in (False, True)}

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    def tool(self, given: Mapping[str, Any], deletions: int = 0) -> Tool:
        definition = validated(HttpDefinition, given)
        contract = definition.model_dump(include=set(Tool.__dataclass_fields__))
        contract["parameters"] = definition.schema_of_arguments()
        contract["risk"] = definition.risk or ("L0" if definition.method in ("GET", "HEAD") else "L2")
        contract["idempotent"] |= definition.idempotency_header is not None
        if contract["risk"] == "L0" and definition.timeout is None:
            contract["timeout"] = _READ_SECONDS

        # The underscore leaves the name `context` free for a parameter.
        async def handler(_context: ToolContext, **arguments: Any) -> Any:
            return await self._send(definition, tool, tool.defaults | arguments, _context)

        async def preview(**arguments: Any) -> dict[str, Any]:
            arguments = tool.defaults | arguments
            url = definition.url_for(arguments)
            body = definition.body_for(arguments)
            return {"method": definition.method, "url": str(url), "body": body}

        tool = RegisteredTool(
            **contract, deletions=deletions, handler=handler, preview=preview, shown_characters=3000
        )
        return tool

    def check_host(self, given: Mapping[str, Any]) -> None:
        try:
            self._client_for(validated(HttpDefinition, given))
        except ToolError as error:
            raise ConfigError(str(error)) from None

    def _client_for(self, definition: HttpDefinition) -> HttpClient:
        """The hosts may have changed since the tool was registered."""
        client = self._clients[definition.credential is not None]
        url = definition.template
        if url.user is not None or url.password is not None:
            raise ToolError(phrase("http_tool.password"))
        try:
            client.hosts.admit(url.origin())
        except ToolError:
            raise ToolError(phrase("http_tool.host", origin=url.origin()), code="host_denied") from None
        return client

    async def _send(
        self, definition: HttpDefinition, tool: Tool, arguments: dict[str, Any], context: ToolContext
    ) -> Any:
        url = definition.url_for(arguments)
        body = definition.body_for(arguments)
        headers = {} if body is None else {"content-type": "application/json"}
        headers |= {name.lower(): value for name, value in definition.headers.items()}
        if definition.idempotency_header:
            headers[definition.idempotency_header.lower()] = context.idempotency_key
        if context.credential and definition.credential_query:
            url = url.extend_query({definition.credential_query: context.credential})
        else:
            headers |= credential_header(definition.credential_header, context.credential)
        request = Request(
            method=definition.method,
            url=url,
            writes=tool.writes,
            headers=headers,
            body=None if body is None else codec.encode(body),
            expects_json=tool.returns is not None,
            keyed=definition.idempotency_header is not None,
        )
        return _result(await self._client_for(definition).send(request), tool)


def _result(reply: HttpReply, tool: Tool) -> Any:
    if reply.next_page:  # one page of several must not pass for the whole
        return {"body": reply.body, "next_page": reply.next_page}
    if reply.body is not None:
        return reply.body
    if not tool.writes and reply.content.strip() not in (b"", b"null"):
        raise ToolError(phrase("http.binary_reply"), code="not_text")
    return {"status": reply.status}

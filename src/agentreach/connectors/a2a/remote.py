"""One remote agent. The SDK speaks the protocol, and our HTTP client decides where a request may go."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx
import msgspec
from a2a import types
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.utils import errors
from google.protobuf.json_format import ParseError

from agentreach import ToolError, UnknownOutcome
from agentreach.connectors.common import credential_header, excerpt
from agentreach.i18n import phrase
from agentreach.net.a2a import portable
from agentreach.net.client import HttpClient, Request
from agentreach.net.hosts import Hosts

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_CARD_SECONDS = 15
_MAX_DESCRIPTION_CHARACTERS = 4000
_PASSED_HEADERS = ("content-type", "a2a-version")
# An agent gives these before it starts on a message.
_REFUSALS = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.JSONParseError,
    errors.MethodNotFoundError,
    errors.TaskNotFoundError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
)


class Remote:
    def __init__(self, card_url: str, hosts: Hosts, token: str | None, header: str) -> None:
        self.card_url = card_url
        self._token = token
        self._header = header.lower()
        self._http = HttpClient(hosts)
        self._card: types.AgentCard | None = None

    async def close(self) -> None:
        await self._http.close()

    async def description(self) -> str:
        """What the agent says of itself, to a caller with our token."""
        card = self._card = await self._read_card(credential_header(self._header, self._token))
        if self._token and card.capabilities.extended_agent_card:
            async with self.client(None) as client, asyncio.timeout(_CARD_SECONDS):
                card = await client.get_extended_agent_card(types.GetExtendedAgentCardRequest())
        skills = [it for it in card.skills if it.description != card.description]
        lines = [f"{card.name}: {card.description}", *(f"- {it.name}: {it.description}" for it in skills)]
        return excerpt("\n".join(lines), _MAX_DESCRIPTION_CHARACTERS)

    @asynccontextmanager
    async def client(self, credential: str | None, *, writes: bool = False) -> AsyncIterator[Client]:
        """A failure inside is a ToolError, or UnknownOutcome where a write may have arrived."""
        headers = credential_header(self._header, credential or self._token)
        card = self._card = self._card or await self._read_card(headers)
        transport = _Transport(self._http, headers, writes)
        async with httpx.AsyncClient(transport=transport, trust_env=False) as http:
            config = ClientConfig(streaming=False, httpx_client=http, supported_protocol_bindings=_BINDINGS)
            try:
                client = ClientFactory(config).create(card)
            except ValueError:
                message = phrase("a2a.no_transport")
                raise ToolError(message, code="bad_response") from None
            try:
                yield client
            except _REFUSALS as error:
                raise ToolError(
                    phrase("a2a.refused", said=excerpt(str(error), 800)), code="refused"
                ) from None
            except (errors.A2AError, ParseError, ValueError, TypeError, TimeoutError) as error:
                message = phrase("a2a.no_reply", problem=excerpt(str(error) or phrase("a2a.timed_out"), 800))
                if writes:
                    raise UnknownOutcome(message) from None
                raise ToolError(message, code="bad_response") from None

    async def _read_card(self, headers: dict[str, str]) -> types.AgentCard:
        request = Request(method="GET", url=self.card_url, writes=False, headers=headers)
        try:
            reply = await asyncio.wait_for(self._http.send(request), _CARD_SECONDS)
            card = parse_agent_card(msgspec.json.decode(reply.content))
        except TimeoutError:
            raise ToolError(phrase("a2a.card_late"), code="unavailable") from None
        except (ParseError, ValueError, RecursionError):
            card = types.AgentCard()
        if not card.supported_interfaces:
            raise ToolError(phrase("a2a.not_a_card"), code="bad_response")
        self._keep_to_our_hosts(card)
        return card

    def _keep_to_our_hosts(self, card: types.AgentCard) -> None:
        """The HTTP client would refuse another host anyway. This picks an address that it takes."""
        named = [it.url for it in card.supported_interfaces]
        allowed = []
        for interface in card.supported_interfaces:
            with suppress(ToolError):
                self._http.hosts.admit(interface.url)
                allowed.append(interface)
        if not allowed:
            where = excerpt(", ".join(dict.fromkeys(named)), 300)
            message = phrase("a2a.other_host", where=where)
            raise ToolError(message, code="host_denied")
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(allowed)


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, http: HttpClient, headers: dict[str, str], writes: bool) -> None:
        self._http = http
        self._headers = headers
        self._writes = writes

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        passed = {name: request.headers[name] for name in _PASSED_HEADERS if name in request.headers}
        ours = Request(
            method=request.method,
            url=str(request.url),
            writes=self._writes,
            headers=passed | self._headers,
            body=request.content or None,
            expects_json=True,
            keyed=True,
        )
        reply = await self._http.send(ours)
        return httpx.Response(reply.status, content=msgspec.json.encode(portable(reply.body)))

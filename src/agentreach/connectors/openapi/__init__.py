"""The `openapi` connector: a tool for each operation of a Swagger 2.0 or OpenAPI 3 document."""

from agentreach import extras

extras.require("openapi", extras.connector("openapi"))

import asyncio
import hashlib
import logging
from pathlib import Path
from typing import Any, Self

import msgspec
from pydantic import (
    Field,
    PrivateAttr,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from agentreach import ConfigError, ConfigPath, Connector, Tool, ToolError
from agentreach.connectors.common import HeaderName, secret_headers
from agentreach.connectors.openapi.arguments import ArgumentsBuilder
from agentreach.connectors.openapi.calling import Endpoint
from agentreach.connectors.openapi.document import Document, read
from agentreach.connectors.openapi.operations import (
    Operation,
    address_of,
    description_of,
    operations_in,
    server_of,
)
from agentreach.connectors.openapi.parsing import parse
from agentreach.connectors.openapi.replies import promise_of
from agentreach.connectors.openapi.schemas import arguments_schema
from agentreach.connectors.openapi.security import Scheme, SchemeCredentials, Security
from agentreach.connectors.openapi.shapes import Shapes
from agentreach.net.addresses import is_loopback
from agentreach.net.client import HttpClient, Request
from agentreach.net.hosts import Hosts
from agentreach.net.probing import probe

FIRST_RETRY_SECONDS = 2  # for a document that cannot be had at the start; the pause doubles
LAST_RETRY_SECONDS = 60

_FETCH_SECONDS = 30
_READ_SECONDS = 5

_log = logging.getLogger("agentreach")


class OpenApiConnector(Connector):
    spec: str = Field(repr=False)
    """The OpenAPI document: a JSON or YAML file, or a URL that is fetched at each start."""
    base_url: str | None = None
    """The API's URL. It replaces that of the document's first server, including the path."""
    tags: list[str] | None = Field(default=None, min_length=1)
    """Use only the operations that have one of these tags."""
    exclude_tags: list[str] = Field(default_factory=list)
    """Skip the operations that have one of these tags."""
    notes: str = ""
    """Shown to the model under each description, such as the API's subject in your users' words."""
    auth: dict[str, SecretStr] = Field(default_factory=dict)
    """A fixed secret for each security scheme, keyed by the scheme's name."""
    credential: str | None = None
    """The name of a credential to send, such as each user's own token."""
    credential_scheme: str | None = None
    """The security scheme that the credential is for. The default is the first one that fits."""
    credential_header: HeaderName | None = None
    """The header that carries the credential, instead of the one that the document specifies."""
    headers: dict[HeaderName, str] = Field(default_factory=dict, repr=False)
    """Headers for every call. They are also used to fetch `spec`, if it has the origin of `base_url`."""
    secrets: list[SecretStr] = Field(default_factory=list)
    """Secret values to scrub, in addition to those that are detected in the other keys."""
    idempotency_header: HeaderName | None = None
    """The header for an idempotency key. Writes are then retried, so the API must honour it."""
    trusted: bool = False
    """Set it if no stranger can write what the API returns. Responses are then not outside text."""

    _clients: dict[URL, HttpClient] = PrivateAttr(default_factory=dict)  # by origin
    _findings: list[str] = PrivateAttr(default_factory=list)
    _problem: str | None = PrivateAttr(None)  # why there are no tools yet
    _retrying: "asyncio.Task[None] | None" = PrivateAttr(None)

    @field_validator("spec", mode="before")
    @classmethod
    def _located(cls, spec: Any, info: ValidationInfo) -> str:
        if "://" not in str(spec):
            return str(TypeAdapter(ConfigPath).validate_python(spec, context=info.context))
        return str(cls._whole(str(spec)))

    @field_validator("base_url")
    @classmethod
    def _whole(cls, url: Any) -> Any:
        if url is not None and not address_of(url):
            raise ValueError(
                "give a whole address with no password in it, such as https://api.example.com/v1"
            )
        return url

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.credential_scheme or self.credential_header) and not self.credential:
            raise ValueError("credential_scheme and credential_header go with credential")
        self.secrets += secret_headers(self.headers).values()
        logins = [value.get_secret_value().partition(":") for value in self.auth.values()]
        self.secrets += [SecretStr(password) for _, _, password in logins if password]
        return self

    async def open(self) -> list[Tool]:
        if (source := address_of(self.spec)) is None:
            path = Path(self.spec)
            return await asyncio.to_thread(lambda: self._import(Document(read(path), path), None))
        try:
            document = await self._document_at(source)
        except ConfigError as error:  # which may hold a secret, so it is left to `check`, which is scrubbed
            self._problem = str(error)
            _log.warning(
                "The OpenAPI document at %s is unavailable, so its tools are missing until it answers. "
                "`reach doctor` says why.",
                source.origin(),
            )
            self._retrying = asyncio.create_task(self._retry(source))
            return []
        return await asyncio.to_thread(self._import, document, source)

    def has_all_tools(self) -> bool:
        return self._problem is None

    async def check(self) -> str:
        if self._problem:
            raise ConfigError(self._problem)
        reached = ", ".join(await probe(Hosts(map(str, self._clients)).entries, "base_url"))
        return "\n".join([f"{self._findings[0]}; {reached}", *self._findings[1:]])

    async def close(self) -> None:
        if self._retrying:
            self._retrying.cancel()
            await asyncio.wait([self._retrying])
        for client in self._clients.values():
            await client.close()

    async def _retry(self, source: URL) -> None:
        pause: float = FIRST_RETRY_SECONDS
        while self._problem:
            await asyncio.sleep(pause)
            pause = min(2 * pause, LAST_RETRY_SECONDS)
            try:
                tools = await asyncio.to_thread(self._import, await self._document_at(source), source)
            except ConfigError as error:
                self._problem = str(error)
            else:
                self._problem = None
                self.tools_changed(tools)
        _log.warning("The OpenAPI document at %s answers, and its tools are offered.", source.origin())

    async def _document_at(self, source: URL) -> Document:
        is_the_api = self.base_url and URL(self.base_url).origin() == source.origin()
        request = Request(method="GET", url=source, writes=False, headers=self.headers if is_the_api else {})
        client = HttpClient(Hosts([str(source.origin())]))
        try:
            reply = await asyncio.wait_for(client.send(request), _FETCH_SECONDS)
        except (ToolError, TimeoutError) as error:
            problem = str(error).rstrip(".") or f"no answer in {_FETCH_SECONDS} s"
            message = (
                f"spec was not fetched from {source.origin()}: {problem}. Correct it, or save it as a file."
            )
            raise ConfigError(message) from None
        finally:
            await client.close()
        return await asyncio.to_thread(lambda: Document(parse(reply.content, "spec")))

    def _import(self, document: Document, source: URL | None) -> list[Tool]:
        operations = list(operations_in(document))
        shapes = Shapes(document)
        fixed = {name: secret.get_secret_value() for name, secret in self.auth.items()}
        security = Security(document, operations, fixed, bool(self.credential), self.credential_scheme)
        headers = {("header", name.lower()) for name in [*self.headers, self.idempotency_header] if name}
        tools = []
        locked = 0
        refusal = None
        for operation in self._chosen(operations, document):
            login = self._login(security.login_of(operation))
            locked += not login and not self.secrets and security.needs_login(operation)
            supplied = headers | {(it.location, it.name.lower()) for it, _ in login}
            ArgumentsBuilder(document, shapes, supplied).add_to(operation)
            try:
                base_url = self._base_url(operation, document, source)
            except ConfigError as error:  # an operation may name a server of its own
                document.omit(str(operation), refusal := error)
                continue
            endpoint = Endpoint(
                operation=operation,
                others=operations,
                base_url=base_url,
                client=self._client_for(base_url.origin()),
                promise=promise_of(operation, document, shapes),
                login=login,
                headers=self.headers,
                idempotency_header=self.idempotency_header,
            )
            tools.append(self._tool(endpoint, document, shapes))
        if refusal and not tools:
            raise refusal
        self._findings = [f"{len(tools)} of the {len(operations)} operations of {document.title} are tools"]
        if locked:
            self._findings.append(
                f"{locked} need a login ({', '.join(security.schemes)}): set auth or credential"
            )
        self._findings += [f"skipped {omission}" for omission in document.omissions]
        return tools

    def _chosen(self, operations: list[Operation], document: Document) -> list[Operation]:
        known = {tag.casefold(): tag for operation in operations for tag in operation.tags}
        for tag in [*(self.tags or ()), *self.exclude_tags]:
            if tag.casefold() not in known:
                raise ConfigError(
                    f'No operation has the tag "{tag}". The tags: {", ".join(known.values()) or "none"}.'
                )
        wanted, unwanted = ({tag.casefold() for tag in tags} for tags in (self.tags or (), self.exclude_tags))
        tagged = [(operation, {tag.casefold() for tag in operation.tags}) for operation in operations]
        if chosen := [it for it, tags in tagged if (tags & wanted or not wanted) and not tags & unwanted]:
            return chosen
        skipped = "".join(f"\nskipped {omission}" for omission in document.omissions)
        raise ConfigError(f"No operation is left to make a tool of. Check spec and the tags.{skipped}")

    def _login(self, login: SchemeCredentials) -> SchemeCredentials:
        if not self.credential_header:
            return login
        prefix = "Bearer" if self.credential_header.lower() == "authorization" else ""
        fixed = [it for it in login if it[1] is not None]
        return [*fixed, (Scheme("header", self.credential_header, prefix), None)]

    def _base_url(self, operation: Operation, document: Document, source: URL | None) -> URL:
        if self.base_url:
            return URL(self.base_url.strip())
        url = server_of(operation, document, source)
        has_secrets = self.credential or self.auth or self.secrets
        if has_secrets and url.scheme == "http" and not is_loopback(url.host or ""):
            raise ConfigError(
                f"The document would send secrets to {url} in the clear. Set base_url to say where."
            )
        return url

    def _client_for(self, origin: URL) -> HttpClient:
        if origin not in self._clients:
            self._clients[origin] = HttpClient(Hosts([str(origin)]))
        return self._clients[origin]

    def _tool(self, endpoint: Endpoint, document: Document, shapes: Shapes) -> Tool:
        operation = endpoint.operation
        parameters, is_cut = arguments_schema(operation.schemas, operation.required, shapes)
        if is_cut:
            document.omit(
                f"the deepest fields of {operation}", "its schema is too large, so any value passes there"
            )
        # The schema alone does not show where a call goes, and grants must lapse when that changes.
        wiring = [str(operation), operation.media_type, operation.parameters, operation.fields]
        return Tool(
            name=operation.name,
            handler=endpoint.handler(),
            description=description_of(operation, document.title, self.notes),
            parameters=parameters,
            returns=endpoint.promise.returns,
            purpose=f"Call {operation} of {document.title}.",
            category=next(iter(operation.tags), ""),
            version=hashlib.sha256(msgspec.json.encode(wiring, order="sorted")).hexdigest()[:16],
            risk="L2" if endpoint.writes else "L0",
            idempotent=endpoint.writes and self.idempotency_header is not None,
            outside_text=not self.trusted,
            # The document does not tell which field of a write is a payee, so the config must.
            destinations=None if endpoint.writes else [],
            credential=self.credential if any(fixed is None for _, fixed in endpoint.login) else None,
            timeout=None if endpoint.writes else _READ_SECONDS,
            shown_characters=3000,
            preview=endpoint.preview,
        )

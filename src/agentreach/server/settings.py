"""The `[server]` table."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
)

from agentreach.api.keys import DEFAULT_SCOPES
from agentreach.api.types import WebhookSettings
from agentreach.core.keys import Scope
from agentreach.net.addresses import is_loopback

Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


def secure_url(url: str) -> str:
    parts = urlsplit(url)
    if not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))):
        raise ValueError("it should be an https:// URL, or anyone on the way could swap the signing keys")
    return url


def host_name(entry: str) -> str:
    """A port or a scheme is often typed along, and says nothing about the name."""
    name = urlsplit(entry if "://" in entry else f"//{entry}").hostname
    if not name:
        raise ValueError('it should be a host name, such as "reach.example.com" or "*.example.com"')
    return name.encode("idna").decode()  # as clients send a name such as 例子.测试


def origin_of(entry: str) -> str:
    """As a browser sends it."""
    parts = urlsplit(entry.lower())
    if not (parts.scheme and parts.hostname):
        raise ValueError('it should be a scheme and a host, such as "https://app.example.com"')
    place = parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")
    return f"{parts.scheme}://{place.replace(parts.hostname, host_name(entry))}"


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class OidcSettings(Table):
    issuer: str = Field(min_length=1)
    """The provider's address, which must equal a token's `iss`."""
    audience: str = Field(min_length=1)
    """Must be among a token's `aud`."""
    jwks_url: Annotated[str, AfterValidator(secure_url)] | None = None
    """Where the signing keys are, if they cannot be found by discovery."""
    algorithms: list[Algorithm] = Field(["RS256", "ES256"], min_length=1)
    """The signing algorithms that are accepted."""
    roles_claim: str = "roles"
    """The claim that lists the roles: a name, or a path with dots."""
    scopes: frozenset[Scope] = DEFAULT_SCOPES
    """The scopes of a token that names none of ours."""


class ServerSettings(Table):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8080, ge=0, le=65535)
    """The port to listen on. 0 picks a free one."""
    allowed_hosts: list[Annotated[str, AfterValidator(host_name)]] = []
    """Names that we may be called by, besides `localhost` and that of `public_url`."""
    allowed_origins: list[Annotated[str, AfterValidator(origin_of)]] = []
    """Other sites whose pages may call us from a browser."""

    concurrency: NonNegativeInt = 64
    """How many tasks run at once; 0 leaves them to workers. Direct calls do not count."""
    queue_size: PositiveInt = 10_000
    """How many tasks may wait for their turn. Further ones get 429."""
    stream_text: bool = True
    """Ask the model to stream, so that listeners get its text as it is written."""

    max_body_bytes: PositiveInt = 8 * 1024**2
    """The largest body of a request."""
    requests_per_minute: PositiveInt = 60_000
    """How many requests a principal may make of one server in a minute."""
    max_open_requests: PositiveInt = 2000
    """How many requests and streams a principal may have open at one server."""
    max_rounds: PositiveInt = 200
    """The most rounds that a request may ask for."""
    max_calls: PositiveInt = 1000
    """The most calls that a request may ask for."""

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least level that is logged."""
    log_json: bool = False
    """Write each line of the log as JSON."""
    access_log: bool = False
    """Log a line for each request."""

    oidc: OidcSettings | None = None
    """Accept the access tokens of an OpenID Connect provider."""
    webhooks: WebhookSettings | None = None
    """Let a task name a URL that gets it when it has ended."""

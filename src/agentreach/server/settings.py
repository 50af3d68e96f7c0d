"""The `[server]` table."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, SecretStr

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
    """The provider's URL. A token's `iss` must equal it."""
    audience: str = Field(min_length=1)
    """The audience of this service. A token's `aud` must include it."""
    jwks_url: Annotated[str, AfterValidator(secure_url)] | None = None
    """The URL of the signing keys, if OIDC discovery cannot find them."""
    algorithms: list[Algorithm] = Field(["RS256", "ES256"], min_length=1)
    """The signing algorithms that are accepted."""
    roles_claim: str = "roles"
    """The claim that lists the roles: a name, or a path with dots."""
    tenant_claim: str | None = None
    """The claim that names the principal's tenant, such as `org_id`."""
    attribute_claims: dict[str, str] = {}
    """The claim for each further attribute, such as `department = "org.unit"`."""
    scopes: frozenset[Scope] = DEFAULT_SCOPES
    """The scopes given to a token that names none of Agent-Reach's scopes."""
    client_id: str | None = None
    """The console's client at the provider. With it, people sign in to the console through the provider."""
    client_secret: SecretStr | None = None
    """That client's secret, unless it is a public client."""


class ServerSettings(Table):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8080, ge=0, le=65535)
    """The port to listen on. 0 picks a free one."""
    allowed_hosts: list[Annotated[str, AfterValidator(host_name)]] = []
    """The host names that clients may use, in addition to `localhost` and the host of `public_url`."""
    allowed_origins: list[Annotated[str, AfterValidator(origin_of)]] = []
    """Other origins whose pages may call the server from a browser."""

    concurrency: NonNegativeInt = 64
    """How many tasks run at once, not counting direct calls. 0 leaves all tasks to workers."""
    queue_size: PositiveInt = 10_000
    """How many tasks can wait in each queue. Further requests get 429."""
    stream_text: bool = True
    """Whether the model is asked to stream, so that clients get its text as it is written."""

    max_body_bytes: PositiveInt = 8 * 1024**2
    """The maximum size of a request's body."""
    requests_per_minute: PositiveInt = 60_000
    """How many requests a principal may send to one server in a minute."""
    max_open_requests: PositiveInt = 2000
    """How many requests and streams a principal may have open at one server."""
    max_rounds: PositiveInt = 200
    """The highest `max_rounds` that a request may ask for."""
    max_calls: PositiveInt = 1000
    """The highest `max_calls` that a request may ask for."""

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level that is logged."""
    log_json: bool = False
    """Write each line of the log as JSON."""
    access_log: bool = False
    """Log a line for each request."""

    login_url: str | None = None
    """Your application's sign-in page, to which a mounted console sends visitors. It is given `next`."""
    oidc: OidcSettings | None = None
    """Accept the access tokens of an OpenID Connect provider."""
    webhooks: WebhookSettings | None = None
    """Allow a task to name a URL to which it is posted when it ends."""

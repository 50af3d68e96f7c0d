"""The `[server]` table."""

import base64
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, SecretStr, field_validator

from agentreach.connectors.common import is_loopback
from agentreach.server.caller import DEFAULT_SCOPES, Scope

Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


def secure_url(url: str) -> str:
    parts = urlsplit(url)
    if not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))):
        raise ValueError("it should be an https:// URL, or anyone on the way could swap the signing keys")
    return url


def _host_name(entry: str) -> str:
    """A port or a scheme is often typed along, and says nothing about the name."""
    name = urlsplit(entry if "://" in entry else f"//{entry}").hostname
    if not name:
        raise ValueError('it should be a host name, such as "reach.example.com" or "*.example.com"')
    return name.encode("idna").decode()


def _origin(entry: str) -> str:
    parts = urlsplit(entry.lower())
    if not (parts.scheme and parts.netloc):
        raise ValueError('it should be a scheme and a host, such as "https://app.example.com"')
    return f"{parts.scheme}://{parts.netloc}"


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class OidcSettings(Table):
    issuer: str = Field(min_length=1)
    audience: str = Field(min_length=1)
    jwks_url: Annotated[str, AfterValidator(secure_url)] | None = None  # else found by discovery
    algorithms: list[Algorithm] = Field(["RS256", "ES256"], min_length=1)
    roles_claim: str = "roles"
    scopes: frozenset[Scope] = DEFAULT_SCOPES  # of a token that names none of ours


class WebhookSettings(Table):
    hosts: list[str] = Field(min_length=1)
    secret: SecretStr

    @field_validator("secret")
    @classmethod
    def _is_a_key(cls, secret: SecretStr) -> SecretStr:
        try:
            if len(signing_key(secret)) >= 24:
                return secret
        except ValueError:
            pass
        raise ValueError(
            'it should be "whsec_" and 24 or more bytes in base64, as from `openssl rand -base64 32`'
        )


def signing_key(secret: SecretStr) -> bytes:
    return base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)


class ServerSettings(Table):
    host: str = "127.0.0.1"
    port: int = Field(8080, ge=0, le=65535)
    allowed_hosts: list[Annotated[str, AfterValidator(_host_name)]] = []
    allowed_origins: list[Annotated[str, AfterValidator(_origin)]] = []

    concurrency: PositiveInt = 64
    queue_size: PositiveInt = 10_000
    stream_text: bool = True

    max_body_bytes: PositiveInt = 8 * 1024**2
    requests_per_minute: PositiveInt = 60_000
    max_open_requests: PositiveInt = 2000
    max_rounds: PositiveInt = 200  # the most that a caller may ask for
    max_calls: PositiveInt = 1000

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_json: bool = False
    access_log: bool = False

    oidc: OidcSettings | None = None
    webhooks: WebhookSettings | None = None

"""Signed webhooks: those of Standard Webhooks, and GitHub's."""

import base64
import hashlib
import hmac
import time
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from agentreach.core.errors import ReachError
from agentreach.triggers.cloud_events import CloudEvent, payload_of
from agentreach.triggers.sources.base import EventSource, Inlet

PATH = "/agent/hooks/"
REPLAY_SECONDS = 300
_SHORTEST_KEY_BYTES = 16


class BadSignature(ReachError):
    """Nothing proves that the request comes from the sender."""


class WebhookSource(EventSource):
    secret: Annotated[
        list[SecretStr], BeforeValidator(lambda it: it if isinstance(it, list) else [it]), Field(min_length=1)
    ]
    """The secret that the sender signs with. List two while you rotate it."""
    scheme: Literal["standard", "github"] = "standard"
    """The signature format: Standard Webhooks, or GitHub's."""

    @model_validator(mode="after")
    def _has_sound_keys(self) -> Self:
        try:
            shortest = min(map(len, self._keys()))
        except ValueError:
            raise ValueError('`secret` should be "whsec_" and base64, as the sender shows it.') from None
        if shortest < _SHORTEST_KEY_BYTES:
            raise ValueError("`secret` could be guessed. Make one with `openssl rand -base64 32`.")
        return self

    def secrets(self) -> list[str]:
        return [secret.get_secret_value().strip().removeprefix("whsec_") for secret in self.secret]

    async def check(self, inlet: Inlet) -> str:
        return f"takes signed requests at {PATH}{inlet.name}"

    def event_of(self, inlet: Inlet, headers: Mapping[str, str], body: bytes) -> CloudEvent:
        """Its `source` is always our name for the sender, so that none can speak for another."""
        event_id = self._github_id(headers, body) if self.scheme == "github" else self._id(headers, body)
        payload = payload_of(headers.get("content-type", ""), body)
        fields = payload if isinstance(payload, dict) else {}
        said: dict[str, Any] = {name: text for name, text in fields.items() if text and isinstance(text, str)}
        if self.scheme == "github":
            kind = ".".join(filter(None, [headers.get("x-github-event", inlet.name), said.get("action")]))
            return inlet.event({"id": event_id, "type": kind, "data": payload})
        data = fields["data"] if "type" in said and "data" in fields else payload
        about = {name: said.get(name) for name in ("subject", "reachtask")} | {"time": said.get("timestamp")}
        return inlet.event(about | {"id": event_id, "type": said.get("type", inlet.name), "data": data})

    def _id(self, headers: Mapping[str, str], body: bytes) -> str:
        event_id, sent_at, given = (
            _header(headers, f"webhook-{it}") for it in ("id", "timestamp", "signature")
        )
        signed = f"{event_id}.{sent_at}.".encode("latin-1") + body
        _match(given.split(), ["v1," + base64.b64encode(it).decode() for it in self._digests(signed)])
        if not (sent_at.isdecimal() and abs(float(sent_at) - time.time()) <= REPLAY_SECONDS):
            raise BadSignature(
                f"`webhook-timestamp` is not within {REPLAY_SECONDS} s of our time, in seconds. "
                "Sign each attempt anew, and check both clocks."
            )
        return event_id

    def _github_id(self, headers: Mapping[str, str], body: bytes) -> str:
        """GitHub signs neither a time nor its delivery's id, so only the body can tell a replay."""
        _match(
            [_header(headers, "x-hub-signature-256")], ["sha256=" + it.hex() for it in self._digests(body)]
        )
        return hashlib.sha256(body).hexdigest()

    def _digests(self, signed: bytes) -> list[bytes]:
        return [hmac.digest(key, signed, "sha256") for key in self._keys()]

    def _keys(self) -> list[bytes]:
        if self.scheme == "github":
            return [secret.get_secret_value().encode() for secret in self.secret]
        return [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in self.secrets()]


def _header(headers: Mapping[str, str], name: str) -> str:
    if value := headers.get(name):
        return value
    raise BadSignature(f"The header `{name}` is missing. Sign the request, or check the source's `scheme`.")


def _match(given: list[str], right: list[str]) -> None:
    if not any(hmac.compare_digest(one.encode(), other.encode()) for one in given for other in right):
        raise BadSignature("The signature does not match. Check the secret, and sign the body as it is sent.")

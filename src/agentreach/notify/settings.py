"""The `[server.webhooks]` table."""

import base64
from contextlib import suppress

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator


class WebhookSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    hosts: list[str] = Field(min_length=1)
    """The hosts that a task's `webhook` may name."""
    secret: SecretStr
    """The secret that signs each delivery: `whsec_` followed by at least 24 bytes in base64."""

    @field_validator("secret")
    @classmethod
    def _is_a_key(cls, secret: SecretStr) -> SecretStr:
        with suppress(ValueError):
            if len(signing_key(secret)) >= 24:
                return secret
        raise ValueError(
            'it should be "whsec_" and 24 or more bytes in base64, as from `openssl rand -base64 32`'
        )


def signing_key(secret: SecretStr) -> bytes:
    return base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)

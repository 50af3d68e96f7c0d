"""Sources whose short-lived tokens come from a cloud's own library."""

import asyncio
import os
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from functools import cached_property
from typing import Any, ClassVar, Self

from pydantic import Field, SecretStr, model_validator

from agentreach import extras
from agentreach.core.errors import ToolError
from agentreach.core.principal import Principal
from agentreach.credentials.base import CredentialSource
from agentreach.credentials.token_store import Keeper, Tokens
from agentreach.i18n import phrase
from agentreach.toolkit.connector import ConfigPath

_EARLY_SECONDS = 60  # a token must outlast the start of the request that it is fetched for
_SIGNED_SECONDS = 300  # botocore renews a role's keys ten minutes before they run out


class _CloudSource(CredentialSource):
    extra: ClassVar[str]

    @abstractmethod
    def _new_token(self) -> tuple[str, float]:
        """A token, and the seconds for which it is good. This blocks."""

    async def fetch(self, keeper: Keeper, requester: Principal) -> str:
        async def renew() -> str:
            asked_at = keeper.clock()
            if not extras.is_installed(self.extra):
                raise ToolError(extras.advice(self.extra, phrase("extra.for_credential")))
            token, seconds = await asyncio.to_thread(self._new_token)
            keeper.renewed(keeper.in_memory)
            keeper.in_memory = Tokens(access=token, renew_at=asked_at + seconds - _EARLY_SECONDS)
            return token

        is_fresh = keeper.is_fresh(keeper.in_memory, "")
        return keeper.in_memory.access if is_fresh else await keeper.once("", renew)

    async def check(self, keeper: Keeper) -> str:
        await self.fetch(keeper, Principal(""))
        return f"a token for {self.acts_as(Principal(''))}"


class GoogleSource(_CloudSource):
    """Access tokens of Google Cloud, as for `vertex:` models."""

    extra = "vertex"

    path: ConfigPath | None = None
    """A service account's key file. By default, Application Default Credentials are used."""
    scopes: list[str] = Field(default=["https://www.googleapis.com/auth/cloud-platform"], min_length=1)
    """The scopes to ask for."""

    def secrets(self) -> Iterator[str]:
        with suppress(OSError, ValueError):  # a call that needs it will say so
            yield self.path.read_text("utf-8") if self.path else ""

    def acts_as(self, requester: Principal) -> str:
        return f"the service account in {self.path}" if self.path else "Google's default credentials"

    @cached_property
    def _credentials(self) -> Any:
        import google.auth
        from google.oauth2.service_account import Credentials

        if self.path:
            return Credentials.from_service_account_file(self.path, scopes=self.scopes)  # type: ignore[no-untyped-call]
        return google.auth.default(self.scopes)[0]

    def _new_token(self) -> tuple[str, float]:
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        try:
            self._credentials.refresh(Request())
        except (GoogleAuthError, OSError, ValueError) as error:  # its text may quote the key
            is_passing = isinstance(error, TransportError) or getattr(error, "retryable", False)
            fix = phrase("token.check_key_file") if self.path else phrase("token.gcloud_login")
            raise ToolError(
                phrase(
                    "token.none_from_google",
                    error=type(error).__name__,
                    advice=phrase("token.try_later") if is_passing else fix,
                ),
                retryable=is_passing,
            ) from None
        expiry = self._credentials.expiry
        return self._credentials.token, expiry.replace(tzinfo=UTC).timestamp() - time.time() if expiry else 0


class BedrockSource(_CloudSource):
    """Short-term keys for `bedrock:` models, signed with AWS credentials."""

    extra = "bedrock"

    region: str = ""
    """The model's region. The default is `AWS_REGION` or `AWS_DEFAULT_REGION`."""
    profile: str | None = None
    """An AWS profile. Without a profile or keys, AWS's default credential chain is used."""
    access_key_id: str = ""
    """The id of the AWS access key to sign with."""
    secret_access_key: SecretStr | None = None
    """The secret of that access key."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ValueError("access_key_id and secret_access_key go together. Give both.")
        return self

    def secrets(self) -> Iterator[str]:
        if self.secret_access_key:
            yield self.secret_access_key.get_secret_value()

    def acts_as(self, requester: Principal) -> str:
        return f'the AWS profile "{self.profile}"' if self.profile else "the AWS credentials"

    @cached_property
    def _credentials(self) -> Any:
        from botocore.credentials import Credentials
        from botocore.session import Session

        if self.secret_access_key:
            return Credentials(self.access_key_id, self.secret_access_key.get_secret_value())
        if (found := Session(profile=self.profile).get_credentials()) is None:
            raise ToolError(phrase("token.no_aws_login"))
        return found

    def _new_token(self) -> tuple[str, float]:
        from aws_bedrock_token_generator import BedrockTokenGenerator
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError

        region = self.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not region:
            raise ToolError(phrase("token.no_aws_region"))
        try:
            keys = self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise ToolError(
                phrase("token.none_from_aws", error=type(error).__name__),
                retryable=isinstance(error, ConnectionError),
            ) from None
        return BedrockTokenGenerator().get_token(keys, region), _SIGNED_SECONDS

"""Sources whose tokens come from an OAuth2 endpoint, or from each user."""

import base64
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, Self
from urllib.parse import quote_plus

from pydantic import Field, HttpUrl, SecretStr, model_validator

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.core.principal import Principal
from agentreach.credentials.base import CredentialSource, usable
from agentreach.credentials.token_store import Keeper, Tokens, TokenStore
from agentreach.i18n import phrase

_UNSTATED_LIFE_SECONDS = 600
_EARLY_SECONDS = 60  # a token must outlast the call that it is fetched for


class _Client(CredentialSource):
    token_url: HttpUrl | None = None
    """The token endpoint. If it is set, the token stored for each user is a refresh token."""
    client_id: str = ""
    """The OAuth2 client id."""
    client_secret: SecretStr | None = None
    """The OAuth2 client secret."""
    client_auth: Literal["basic", "body"] = "basic"
    """Whether the id and secret go in a Basic header or as form fields."""
    scope: str | list[str] = ""
    """The scopes to ask for."""
    parameters: dict[str, str] = Field(default_factory=dict)
    """Extra form fields for the token request, such as `audience`."""

    @model_validator(mode="after")
    def _check_client(self) -> Self:
        if bool(self.token_url) != bool(self.client_id):
            raise ValueError("token_url and client_id go together. Give both.")
        if self.token_url and (self.token_url.username or self.token_url.password):
            raise ValueError("token_url may hold no user or password. Use client_id and client_secret.")
        return self

    def secrets(self) -> Iterator[str]:
        if self.client_secret:
            yield from (self.client_secret.get_secret_value(), self._basic_token())

    @cached_property
    def _terms(self) -> str:
        return codec.digest([str(self.token_url), self.client_id, self.scope, self.parameters])

    def _basic_token(self) -> str:
        secret = self.client_secret.get_secret_value() if self.client_secret else ""
        return base64.b64encode(f"{quote_plus(self.client_id)}:{quote_plus(secret)}".encode()).decode()

    async def _refreshed(self, keeper: Keeper, shelf: TokenStore, holder: str, first: Tokens | None) -> str:
        """The store is the cache: some providers revoke an access token when the next is issued."""

        async def current() -> Tokens:
            if (tokens := await shelf.get(holder) or first) is None:
                raise _no_token(keeper, holder)
            keeper.scrubber.learn(tokens.lasting, rotating=True)
            return tokens

        async def renew() -> str:
            async with shelf.locked(holder):
                tokens = await current()
                if not keeper.is_fresh(tokens, self._terms):  # or another process was first
                    tokens = await self._exchange(keeper, tokens)
                    await shelf.put(holder, tokens)
                return tokens.access

        tokens = await current()
        return tokens.access if keeper.is_fresh(tokens, self._terms) else await keeper.once(holder, renew)

    async def _exchange(self, keeper: Keeper, old: Tokens) -> Tokens:
        from agentreach.credentials.exchange import post_form

        asked_at = keeper.clock()
        fields = await post_form(str(self.token_url), *self._request(old.lasting))
        access, refresh = (_text(fields.get(name)) for name in ("access_token", "refresh_token"))
        keeper.scrubber.learn(refresh, rotating=True)
        keeper.renewed(old)
        life = _seconds(fields.get("expires_in")) if access else 0
        renew_at = asked_at + life - min(_EARLY_SECONDS, life / 2)
        return Tokens(old.lasting and (refresh or old.lasting), access, renew_at, self._terms)

    def _request(self, refresh_token: str) -> tuple[dict[str, str], dict[str, str]]:
        form = self.parameters | {
            "grant_type": "refresh_token" if refresh_token else "client_credentials",
            "refresh_token": refresh_token,
            "scope": self.scope if isinstance(self.scope, str) else " ".join(self.scope),
        }
        headers = {}
        if self.client_secret and self.client_auth == "basic":
            headers["Authorization"] = f"Basic {self._basic_token()}"
        else:
            form["client_id"] = self.client_id
            form["client_secret"] = self.client_secret.get_secret_value() if self.client_secret else ""
        return {name: value for name, value in form.items() if value}, headers


class OAuthSource(_Client):
    """A service identity: client credentials, or a refresh token that stands for one account."""

    token_url: HttpUrl
    """The token endpoint. Redirects are not followed."""
    client_id: str = Field(min_length=1)
    """The OAuth2 client id."""
    refresh_token: SecretStr | None = None
    """The initial refresh token. Set it to use the refresh token grant, not client credentials."""

    @model_validator(mode="after")
    def _check_grant(self) -> Self:
        if not (self.client_secret or self.refresh_token):
            raise ValueError('give client_secret or refresh_token, as in client_secret = "${CRM_SECRET}".')
        return self

    def secrets(self) -> Iterator[str]:
        yield from super().secrets()
        if self.refresh_token:
            yield self.refresh_token.get_secret_value()

    def acts_as(self, requester: Principal) -> str:
        return f'the OAuth2 client "{self.client_id}"'

    async def fetch(self, keeper: Keeper, requester: Principal) -> str:
        if not self.refresh_token:
            return await self._own_token(keeper)
        if not keeper.is_durable:
            raise ToolError(
                'A new refresh token would be lost with this store. Use store = "sqlite:///PATH".'
            )
        # Its successors are kept under its hash, so a new one in the settings starts afresh.
        first = self.refresh_token.get_secret_value()
        return await self._refreshed(keeper, keeper.of_service, codec.digest(first), Tokens(first))

    async def check(self, keeper: Keeper) -> str:
        if self.refresh_token:
            await keeper.of_service.get(codec.digest(self.refresh_token.get_secret_value()))
            return "a refresh token, not tried, as it may be good for one use only"
        usable(await self._own_token(keeper), "The access token")
        return f'the token endpoint accepts the client "{self.client_id}"'

    async def _own_token(self, keeper: Keeper) -> str:
        async def renew() -> str:
            keeper.in_memory = await self._exchange(keeper, keeper.in_memory)
            return keeper.in_memory.access

        is_fresh = keeper.is_fresh(keeper.in_memory, self._terms)
        return keeper.in_memory.access if is_fresh else await keeper.once("", renew)


class UserSource(_Client):
    """Each requester's own token. With `token_url`, that is a refresh token."""

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if not self.token_url and (self.client_secret or self.scope or self.parameters):
            raise ValueError("these keys are for refresh tokens. Add token_url and client_id.")
        return self

    def acts_as(self, requester: Principal) -> str:
        return f'the user "{requester.id}"'

    async def fetch(self, keeper: Keeper, requester: Principal) -> str:
        if self.token_url:
            return await self._refreshed(keeper, keeper.of_users, requester.id, None)
        if (tokens := await keeper.of_users.get(requester.id)) is None:
            raise _no_token(keeper, requester.id)
        return tokens.lasting

    async def check(self, keeper: Keeper) -> str:
        keeper.of_users.seal("")
        for stored in await keeper.of_users.listed():
            await keeper.of_users.get(stored.user)
        return "each user's own token; the key is set"


def _no_token(keeper: Keeper, user: str) -> ToolError:
    return ToolError(phrase("credential.user_has_none", user=user, name=keeper.name))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _seconds(expires_in: Any) -> float:
    """Some endpoints send the number as text."""
    return float(expires_in) if re.fullmatch(r"\d{1,12}(\.\d+)?", str(expires_in)) else _UNSTATED_LIFE_SECONDS

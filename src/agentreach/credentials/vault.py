"""The credentials of an app, by name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from agentreach.core.errors import ConfigError, NotFound, ToolError, did_you_mean
from agentreach.core.masking import Scrubber
from agentreach.core.principal import OPERATOR, Principal
from agentreach.credentials.base import Credential as Credential
from agentreach.credentials.base import CredentialSource, usable
from agentreach.credentials.oauth import UserSource
from agentreach.credentials.sources import FileSource
from agentreach.credentials.token_store import Keeper, StoredToken, Tokens, TokenStore, given_key
from agentreach.i18n import phrase
from agentreach.store.store import Store


class Vault:
    def __init__(
        self, sources: Mapping[str, CredentialSource], store: Store, scrubber: Scrubber, app: str
    ) -> None:
        self._sources = sources
        self.scrubber = scrubber
        self._keepers = {name: Keeper(name, store, scrubber, app) for name in sources}
        # Now, since a tool could read them from a .env file before any call needs them.
        for secret in (given_key(), *(each for source in sources.values() for each in source.secrets())):
            scrubber.learn(secret)

    def learn_rotated(self) -> None:
        """A tool may read a credential's file before any call has fetched its new content."""
        for source in self._sources.values():
            if isinstance(source, FileSource):
                for secret in source.secrets():
                    self.scrubber.learn(secret, rotating=True)

    @property
    def names(self) -> list[str]:
        return list(self._sources)

    async def fetch(self, name: str, requester: Principal) -> Credential:
        try:
            source, keeper = self._find(name)
            value = usable(await source.fetch(keeper, requester), phrase("credential.the_value"))
        except ToolError as error:
            message = self.scrubber.text(phrase("credential.unavailable", name=name, error=error))
            raise ToolError(message, code="credential_unavailable", retryable=error.retryable) from None
        self.scrubber.learn(value, rotating=True)
        keeper.issued(requester.id, value)
        return Credential(value, f'{source.identity or source.acts_as(requester)} (credential "{name}")')

    async def fetch_for_connector(self, name: str, refused: str) -> str:
        """Outside a call there is no requester, so it acts as the operator."""
        if refused:
            self.refused(name, OPERATOR, Credential(refused, ""))
        return (await self.fetch(name, OPERATOR)).value

    def refused(self, name: str, requester: Principal, used: Credential | None = None) -> None:
        """The upstream turned a token down, so no cache may give it again. By default, the latest one."""
        if name in self._keepers:
            self._keepers[name].refused(requester.id, used.value if used else None)

    async def check(self, name: str) -> str:
        """For `reach doctor`: say what was found, or raise ConfigError with the fix."""
        with self._for_operator():
            source, keeper = self._find(name)
            return await source.check(keeper)

    async def set(self, name: str, user: str, token: str) -> None:
        """Store a user's own token, or refresh token, in place of any earlier one."""
        with self._for_operator():
            shelf = self._shelf(name)
            token = usable(token, phrase("credential.the_token"))
            if not user.strip():
                raise ToolError(phrase("credential.name_the_user"))
            self.scrubber.learn(token, rotating=True)
            async with shelf.locked(user):  # or a renewal under way would bring the old one back
                await shelf.put(user, Tokens(token))

    async def delete(self, name: str, user: str) -> None:
        with self._for_operator():
            shelf = self._shelf(name)
            async with shelf.locked(user):
                if not await shelf.delete(user):
                    raise NotFound(phrase("credential.none_to_delete", user=user, name=name))

    async def stored(self) -> list[StoredToken]:
        """Who has a token for which credential."""
        return [token for keeper in self._keepers.values() for token in await keeper.of_users.listed()]

    async def check_settable(self, name: str) -> None:
        """Raises what `set` would, before anyone has typed a token."""
        with self._for_operator():
            self._shelf(name).seal("")

    async def close(self) -> None:
        """Waits for exchanges under way, whose new refresh tokens must reach the store."""
        for keeper in self._keepers.values():
            await keeper.close()

    def is_personal(self, name: str) -> bool:
        return isinstance(self._sources.get(name), UserSource)

    def _find(self, name: str) -> tuple[CredentialSource, Keeper]:
        if name not in self._sources:
            others = " " + did_you_mean(name, self._sources) if self._sources else ""
            raise ToolError(phrase("credential.unknown", others=others))
        return self._sources[name], self._keepers[name]

    def _shelf(self, name: str) -> TokenStore:
        source, keeper = self._find(name)
        if not isinstance(source, UserSource):
            raise ToolError(phrase("credential.not_of_users", name=name))
        return keeper.of_users

    @contextmanager
    def _for_operator(self) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            raise ConfigError(self.scrubber.text(str(error))) from None

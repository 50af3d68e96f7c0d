"""The console's stored sessions and invitations. Knowing one's id stands in for a principal."""

from msgspec import Struct

from agentreach.api.app import App
from agentreach.core.codec import digest
from agentreach.core.principal import Principal
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind

MAX_FOR_EACH_PRINCIPAL = 50


class SignIn(Struct, frozen=True):
    id: str  # a hash of its key
    principal: str
    token: str  # encrypted with that key
    expires_at: float
    is_from_provider: bool = False  # then `token` holds the claims of an ID token


async def csrf_token(app: App, principal: Principal) -> str:
    """For someone who has no session of ours. Every server of the app gives the same one."""
    urls = app.runtime.services.urls
    await urls.load()
    return urls.form_token(digest(principal.namespace))


class SignIns:
    def __init__(self, app: App, *, invitations: bool = False) -> None:
        self._clock = app.clock
        self._db = app.runtime.store.db
        kind = Kind.CONSOLE_INVITATION if invitations else Kind.CONSOLE_SESSION
        self._documents = Documents(app.settings.app, kind, SignIn)

    async def add(self, new: SignIn) -> None:
        """It drops those that have expired, and the principal's oldest."""

        def keep(tx: Transaction) -> None:
            known = sorted(self._documents.all(tx), key=lambda it: -it.expires_at)
            crowded_out = [it for it in known if it.principal == new.principal][MAX_FOR_EACH_PRINCIPAL - 1 :]
            for old in crowded_out + [it for it in known if it.expires_at <= self._clock()]:
                self._documents.delete(tx, old.id)
            self._documents.put(tx, new.id, new)

        await self._db.write(keep)

    async def get(self, sign_in_id: str) -> SignIn | None:
        return await self._db.read(lambda tx: self._documents.get(tx, sign_in_id))

    async def take(self, sign_in_id: str) -> SignIn | None:
        """Remove and return it, to one caller at most. An unknown id costs no write."""
        if (found := await self.get(sign_in_id)) is None:
            return None
        was_there = await self._db.write(lambda tx: self._documents.delete(tx, sign_in_id))
        return found if was_there else None

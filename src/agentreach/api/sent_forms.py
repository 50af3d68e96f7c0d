"""The forms that were sent to the console, with what came of each. Every server of the app sees them."""

from msgspec import Struct

from agentreach.api.app import App
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind

KEPT_SECONDS = 7 * 86_400
_SWEPT_AT_A_TIME = 5
_LOCK = "sent forms"


class Notice(Struct, frozen=True):
    text: str  # in its reader's language
    changed: bool


class SentForm(Struct, frozen=True):
    id: str  # begins with the time of its page, so that the oldest sort first
    principal: str
    sent_at: float
    location: str = ""  # where it led; empty until it has been handled
    notice: Notice | None = None


class SentForms:
    def __init__(self, app: App) -> None:
        self._db = app.runtime.store.db
        self._documents = Documents(app.settings.app, Kind.CONSOLE_FORM, SentForm)

    async def claim(self, form: SentForm) -> bool:
        """True for one caller alone. It drops a few forms that are too old to be sent again."""

        def claim(tx: Transaction) -> bool:
            if self._documents.get(tx, form.id):
                return False
            for old in self._documents.of(tx, "", _SWEPT_AT_A_TIME):
                if old.sent_at < form.sent_at - KEPT_SECONDS:
                    self._documents.delete(tx, old.id)
            self._documents.put(tx, form.id, form)
            return True

        return await self._db.write(claim, lock=_LOCK)

    async def finish(self, form: SentForm) -> None:
        await self._db.write(lambda tx: self._documents.put(tx, form.id, form), lock=_LOCK)

    async def release(self, form: SentForm) -> None:
        await self._db.write(lambda tx: self._documents.delete(tx, form.id), lock=_LOCK)

    async def get(self, form_id: str, principal_id: str) -> SentForm | None:
        form = await self._db.read(lambda tx: self._documents.get(tx, form_id))
        return form if form and form.principal == principal_id else None

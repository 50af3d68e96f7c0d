"""Telling a schedule's owner that it is held, and again when it no longer is."""

from collections.abc import Iterator

from agentreach import api
from agentreach.api.bot_store import Transaction
from agentreach.chat.desk import Desk, Person
from agentreach.chat.records import ShownHold
from agentreach.chat.transport import Card
from agentreach.core.codec import digest
from agentreach.core.holds import Hold
from agentreach.core.principal import ADMIN

_LOOK_SECONDS = 30  # with thousands of schedules, a look is slow


class Holds:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._shelf = desk.records.holds
        self._looked_at = 0.0

    async def keep_up(self) -> None:
        app = self._desk.app
        if abs(app.clock() - self._looked_at) < _LOOK_SECONDS:
            return
        self._looked_at = app.clock()
        wanted = {
            f"held {digest([hold.schedule, hold.since, person.user])}": (hold, person)
            for hold in await api.chat.holds(app)
            for person in self._readers(hold)
        }
        shown = {it.key: it for it in await self._desk.store.read(self._shelf.all)}

        def tell(tx: Transaction) -> None:
            for key in wanted.keys() - shown.keys():
                self._show(tx, key, *wanted[key])
            for key in shown.keys() - wanted.keys():
                self._close(tx, shown[key])

        if wanted.keys() != shown.keys():
            await self._desk.write(tell)

    def _readers(self, hold: Hold) -> Iterator[Person]:
        """The admins answer for an owner who is not in the chat."""
        people = self._desk.people.values()
        owners = [it for it in people if it.principal.id == hold.principal]
        yield from owners or (it for it in people if it.principal.holds(ADMIN))

    def _show(self, tx: Transaction, key: str, hold: Hold, person: Person) -> None:
        title, *lines = map(person.language.retell, api.chat.lines_of(self._desk.app, hold))
        self._shelf.put(tx, key, ShownHold(key, person.user, hold.schedule))
        self._desk.outbox.post(tx, key, person.in_private, Card(title, tuple(lines), tone="bad"))

    def _close(self, tx: Transaction, shown: ShownHold) -> None:
        self._shelf.delete(tx, shown.key)
        if person := self._desk.people.get(shown.user):
            card = Card(person.language.say("chat.hold_over", name=shown.schedule))
            self._desk.outbox.update(tx, shown.key, person.in_private, card)

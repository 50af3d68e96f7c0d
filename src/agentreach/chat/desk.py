"""What the parts of one bot share: its people, its records and its outbox."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from agentreach.api.app import App
from agentreach.api.bot_store import BotStore, Transaction
from agentreach.chat.outbox import Outbox
from agentreach.chat.records import Conversation, Records
from agentreach.chat.transport import Place, Transport
from agentreach.chat.wording import Reader
from agentreach.core.codec import digest
from agentreach.core.principal import Principal
from agentreach.i18n import Language, language_for, phrase

T = TypeVar("T")


class Person(NamedTuple):
    user: str
    principal: Principal
    language: Language

    @property
    def in_private(self) -> Place:
        return Place(self.user)


class Desk:
    def __init__(self, app: App, name: str, transport: Transport, in_chat: Collection[str]) -> None:
        self.in_chat = in_chat  # the principals that any of the app's bots reaches
        self.app = app
        self.name = name
        self.where = f"chat.{name}"
        self.transport = transport
        self.store = BotStore(app, name)
        self.records = Records(self.store)
        self.outbox = Outbox(app, name, self.store, self.records, transport, self.language_of)
        self.language = language_for(transport.settings.language or transport.default_language)
        self.people = {
            user: Person(user, app.principal(it.principal), language_for(it.language or self.language.code))
            for user, it in transport.settings.users.items()
        }

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """What it has put in the outbox then goes out."""
        result = await self.store.write(work)
        self.outbox.wake()
        return result

    def language_of(self, user: str) -> Language:
        return self.people[user].language if user in self.people else self.language

    def reader(self, person: Person) -> Reader:
        return Reader(person.language, self._name_of)

    def _name_of(self, principal: str) -> str:
        """Only the config's name, since people choose those at an identity provider themselves."""
        known = self.app.settings.named_principals.get(principal)
        return known.name if known and known.name else principal

    def person_for(self, user: str, principal: Principal) -> Person | None:
        """None once the config gives this user to another principal, or to none."""
        person = self.people.get(user)
        return person if person and person.principal.id == principal.id else None

    def conversation(self, tx: Transaction, place: Place) -> Conversation:
        return self.records.conversations.get(tx, _key_of(place)) or Conversation()

    def keep_conversation(self, tx: Transaction, place: Place, conversation: Conversation) -> None:
        self.records.conversations.put(tx, _key_of(place), conversation)

    def restrict(self, tx: Transaction, place: Place) -> None:
        """From here on, the answers of this conversation are not for its group."""
        self.keep_conversation(tx, place, replace(self.conversation(tx, place), is_restricted=True))

    def session(self, tx: Transaction, place: Place) -> str:
        """Its name holds the user, so two people in one thread stay apart even as one principal."""
        return f"{self.where}:{_key_of(place)}:{self.conversation(tx, place).number}"

    def link(self, language: Language, path: str) -> tuple[str, str] | None:
        """To a page of the console, if it has a public address."""
        url = self.app.settings.public_url
        return (language.say("chat.open_console"), url.rstrip("/") + path) if url else None

    def point_to_private(self, tx: Transaction, name: str, group: Place, note: str) -> None:
        """Tells a group that its member was written to privately, and what they must do for it to come."""
        lines = [note]
        if not (self.transport.writes_first or self.store.greeted.get(tx, group.user)):
            lines.append(self.people[group.user].language.say("chat.greet_me"))
        self.outbox.say(tx, name, group, *lines)

    def refusal_of(self, user: str) -> str:
        return phrase("chat.stranger", id=user, table=f"[{self.where}.users]")


def _key_of(place: Place) -> str:
    return digest([place.user, place.chat if place.is_group else "", place.thread])[:16]

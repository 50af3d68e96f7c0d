"""All that a bot says. It is stored together with its cause, and sent at least once under one key."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from agentreach import api
from agentreach.api.app import App
from agentreach.api.bot_store import BotStore, Transaction
from agentreach.chat.markup import messages_of
from agentreach.chat.queues import Finish, Item, Queue
from agentreach.chat.records import Mark, Records
from agentreach.chat.transport import CENSORED, Card, Place, SpentKey, Text, Transport, Upload
from agentreach.core.codec import digest
from agentreach.core.errors import ToolError
from agentreach.i18n import Language
from agentreach.toolkit.files import File

log = logging.getLogger("agentreach")


class ResultFile(Struct, frozen=True, tag=True):
    task_id: str
    handle: str


class TextFile(Struct, frozen=True, tag=True):
    name: str
    text: str


Content = Text | Card | ResultFile | TextFile


class Outgoing(Struct, frozen=True):
    name: str  # the same whenever the same thing is said, and for no other
    place: Place
    content: Content
    is_update: bool = False  # of the card that was sent under that name
    spent_keys: int = 0
    queued_at: float = 0


class Outbox:
    def __init__(
        self,
        app: App,
        bot: str,
        store: BotStore,
        records: Records,
        transport: Transport,
        language_of: Callable[[str], Language],
    ) -> None:
        self._language_of = language_of
        self._app = app
        self._bot = bot
        self._store = store
        self._records = records
        self._transport = transport
        self._queue = Queue(app, store, "outbox", Item[Outgoing])
        self.wake = self._queue.wake
        self._untried: set[str] = set()  # any other message may have been shown, here or by another node

    async def run(self) -> None:
        try:
            await self._queue.run(f"chat.{self._bot}", self._send)
        finally:
            self._untried.clear()

    def post(self, tx: Transaction, name: str, place: Place, content: Content) -> None:
        self._queue.add(tx, _lane_of(place), Outgoing(name, place, content, queued_at=time.time()))
        self._untried.add(name)

    def post_all(self, tx: Transaction, name: str, place: Place, contents: Iterable[Content]) -> None:
        for number, content in enumerate(contents):
            self.post(tx, f"{name} {number}", place, content)

    def say(self, tx: Transaction, name: str, place: Place, *lines: str) -> None:
        """Lines of plain text."""
        self.post_all(tx, name, place, map(Text, messages_of(self._transport.dialect, "", *lines)))

    def update(self, tx: Transaction, name: str, place: Place, card: Card) -> None:
        """A card that has not gone out yet goes out in this form."""
        if not self._records.posted.get(tx, name):
            for item in self._queue.items(tx):
                if item.body.name == name:
                    self._queue.put(tx, replace(item, body=replace(item.body, content=card)))
        if self._transport.updates_cards:
            self._queue.add(tx, _lane_of(place), Outgoing(name, place, card, is_update=True))

    def withdraw(self, tx: Transaction, name: str) -> bool:
        """Drops a message that the platform has refused so far. False if there is none."""
        refused = [it for it in self._queue.items(tx) if it.body.name == name and it.refusals]
        unsent = [it for it in refused if not it.body.is_update]
        for item in unsent:
            self._queue.delete(tx, item)
        return bool(unsent)

    def try_again_for(self, tx: Transaction, user: str) -> None:
        """Some platforms let a bot write only to someone who has written to it."""
        for item in self._queue.items(tx):
            if item.lane == user and item.refusals:
                self._queue.put(tx, replace(item, due_at=0))

    async def send_now(self, name: str, place: Place, content: Text | Card | Upload) -> str:
        """Past the queue, so a failure is the caller's."""
        return await self._transport.send(place, content, self._key_of(name, place))

    async def _send(self, outgoing: Outgoing) -> Finish | None:
        name = outgoing.name
        content = outgoing.content
        if outgoing.is_update and isinstance(content, Card):
            if posted := await self._store.read(lambda tx: self._records.posted.get(tx, name)):
                await self._transport.update(outgoing.place, posted.about, content)
            return None
        keyed = f"{name} try {outgoing.spent_keys}" if outgoing.spent_keys else name
        try:
            message_id = await self._send_once(keyed, outgoing)
        except SpentKey:
            await self._store.write(partial(self._renew_key, name))
            raise
        except ToolError as error:
            if error.code != CENSORED:
                raise
            await self._tell_of_censoring(outgoing, error)
            return None
        if not isinstance(content, Card):
            return None
        return lambda tx: self._records.posted.put(tx, name, Mark(name, self._app.clock(), message_id))

    async def _send_once(self, name: str, outgoing: Outgoing) -> str:
        place = outgoing.place
        if name in self._untried:
            self._untried.remove(name)
        elif sent := await self._transport.find_sent(place, self._key_of(name, place), outgoing.queued_at):
            return sent
        return await self.send_now(name, place, await self._loaded(outgoing.content))

    async def _tell_of_censoring(self, outgoing: Outgoing, error: ToolError) -> None:
        """Another try would fare no better, and its reader would wait in vain."""
        place = outgoing.place
        log.error("chat.%s gives up a message to %s. %s", self._bot, place.user, error)
        language = self._language_of(place.user)
        note = self._transport.dialect.escape(language.say("chat.censored"))
        await self.send_now(f"{outgoing.name} censored", place, Text(note))

    def _key_of(self, name: str, place: Place) -> str:
        return digest([self._bot, name, place.user])[:32]

    def _renew_key(self, name: str, tx: Transaction) -> None:
        for item in self._queue.items(tx):
            if item.body.name == name:
                renewed = replace(item.body, spent_keys=item.body.spent_keys + 1)
                self._queue.put(tx, replace(item, body=renewed))

    async def _loaded(self, content: Content) -> Text | Card | Upload:
        if isinstance(content, TextFile):
            return Upload(content.name, content.text.encode())
        if isinstance(content, ResultFile):
            return await upload_of((await api.results.get(self._app, content.task_id, content.handle)).file())
        return content


async def upload_of(file: File) -> Upload:
    try:
        return Upload(file.name, await asyncio.to_thread(file.read_bytes))
    except OSError as error:  # or it would count as a passing fault, and hold up the chat for good
        raise ToolError(f'"{file.name}" cannot be read: {error.strerror}') from None


def _lane_of(place: Place) -> str:
    return place.chat if place.is_group else place.user

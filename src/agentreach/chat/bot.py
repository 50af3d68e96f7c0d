"""One bot, on the one node that holds its lease: its connection, and the loops behind it."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable

from agentreach import api
from agentreach.api.app import App
from agentreach.api.bot_store import LeaseLost
from agentreach.chat.cards import Cards
from agentreach.chat.clicks import Clicks
from agentreach.chat.desk import Desk
from agentreach.chat.follower import Follower
from agentreach.chat.inbox import Inbox
from agentreach.chat.locales import learn_languages
from agentreach.chat.platforms import transport_for
from agentreach.chat.queues import cause_of
from agentreach.chat.records import Mark
from agentreach.chat.transport import Click, ClickReply, Message
from agentreach.core import codec
from agentreach.core.errors import ToolError

log = logging.getLogger("agentreach")

_SHORTEST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 60
_LANGUAGES_SECONDS = 5  # for which the first messages wait to be in their readers' languages


class Bot:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        cards = Cards(self._desk)
        self._clicks = Clicks(self._desk, cards)
        self._follower = Follower(self._desk, cards)
        self._inbox = Inbox(self._desk, self._follower.turn)

    async def run(self) -> None:
        """Waits for the lease, and raises when it is lost or the store fails."""
        desk = self._desk
        async with desk.store.leased():
            try:
                await self._inbox.recover()
                async with asyncio.TaskGroup() as group:
                    group.create_task(desk.store.keep_checking())
                    group.create_task(self._stay_connected())
                    await asyncio.wait([group.create_task(learn_languages(desk))], timeout=_LANGUAGES_SECONDS)
                    group.create_task(self._inbox.run())
                    group.create_task(self._follower.run())
                    group.create_task(self._clicks.keep_sending_data())
                    group.create_task(desk.outbox.run())
            except ExceptionGroup as failures:
                raise _first_of(failures) from None
            finally:
                await desk.transport.close()

    def connected(self) -> None:
        log.info("%s is connected.", self._desk.where)
        self._desk.outbox.wake()

    async def message(self, message: Message) -> None:
        await self._inbox.receive(message)

    async def click(self, click: Click) -> ClickReply:
        notice, is_refusal, card = await self._clicks.answer(click)
        # As plain strings, like all that comes through the outbox.
        return ClickReply(codec.to_builtins(notice), is_refusal, card and codec.read_back(card))

    async def remember(self, name: str, fact: str) -> None:
        mark = Mark(name, self._desk.app.clock(), fact)
        await self._desk.store.write(lambda tx: self._desk.records.facts.put(tx, name, mark))

    async def recall(self, name: str) -> str | None:
        mark = await self._desk.store.read(lambda tx: self._desk.records.facts.get(tx, name))
        return mark.about if mark else None

    async def _stay_connected(self) -> None:
        desk = self._desk
        pause = _SHORTEST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            cause = "The platform closed it."
            asked = None
            # This write is fenced, so a node that has lost the lease never evicts its successor.
            await desk.store.note_trouble("")
            try:
                await desk.transport.listen(self)
            except Exception as error:
                if isinstance(first := _first_of(error), LeaseLost):
                    raise
                cause = desk.app.scrubber.text(cause_of(first))
                asked = first.retry_after_seconds if isinstance(first, ToolError) else None
            await desk.store.note_trouble(cause)
            if time.monotonic() - began > _LONGEST_PAUSE_SECONDS:
                pause = _SHORTEST_PAUSE_SECONDS
            seconds = asked or random.uniform(pause / 2, pause)
            log.warning("%s has no connection, and tries again in %.1f s. %s", desk.where, seconds, cause)
            await asyncio.sleep(seconds)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


def start_bots(app: App) -> Callable[[], Awaitable[None]]:
    """Each `[chat.NAME]` of an app that is serving. Returns what stops them."""
    transports = {name: transport_for(name, table, app.scrubber) for name, table in app.settings.chat.items()}
    in_chat = {user.principal for it in transports.values() for user in it.settings.users.values()}
    desks = [Desk(app, name, transport, in_chat) for name, transport in transports.items()]
    jobs = api.chat.background(app, {desk.where: Bot(desk).run for desk in desks})
    jobs.start()
    return jobs.stop


def _first_of(error: Exception) -> Exception:
    return _first_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error

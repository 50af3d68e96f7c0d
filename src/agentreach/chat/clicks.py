"""A click. A button holds only ids, so all that it may do is checked as the person who clicked."""

import asyncio
from collections.abc import AsyncIterator

from agentreach import api
from agentreach.chat import wording
from agentreach.chat.cards import Cards
from agentreach.chat.desk import Desk, Person
from agentreach.chat.outbox import upload_of
from agentreach.chat.queues import cause_of
from agentreach.chat.records import ShownCard
from agentreach.chat.transport import Card, Click, ClickReply, Upload
from agentreach.core.errors import AlreadySettled, NotFound, ReachError, ToolError
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.text.formats import table_chunks
from agentreach.toolkit.table import Table

CANCEL = "cancel"  # the choice of a progress card's button


class Clicks:
    def __init__(self, desk: Desk, shown_cards: Cards) -> None:
        self._desk = desk
        self._app = desk.app
        self._cards = shown_cards
        self._wanted: asyncio.Queue[tuple[Person, TaskState, list[str]]] = asyncio.Queue()

    async def answer(self, click: Click) -> ClickReply:
        """The decision is in the journal when this returns."""
        if (person := self._desk.people.get(click.user)) is None:
            return ClickReply(self._desk.language.retell(self._desk.refusal_of(click.user)), is_refusal=True)
        about, _, choice = click.button[:100].rpartition(".")
        try:
            if choice == CANCEL:
                return await self._cancel(person, about)
            return await self._on_card(person, about, choice)
        except NotFound:  # which is also what someone is told who may not see it
            return ClickReply(person.language.say("chat.not_yours"), is_refusal=True)
        except ReachError as error:
            return ClickReply(person.language.retell(str(error)), is_refusal=True)

    async def keep_sending_data(self) -> None:
        """It is not stored: if it fails, the person clicks again."""
        while True:
            person, task, wait_ids = await self._wanted.get()
            name = f"{wait_ids[0]} in full {self._app.clock()}"
            try:
                async for upload in self._in_full(person, task, wait_ids):
                    if len(upload.content) > self._desk.transport.max_file_bytes:
                        raise ToolError(phrase("chat.too_large_to_send", name=upload.name))
                    await self._desk.outbox.send_now(f"{name} {upload.name}", person.in_private, upload)
            except Exception as error:
                known = isinstance(error, ReachError | ToolError)
                reason = str(error) if known else self._app.scrubber.text(cause_of(error))
                await self._say(person, name, phrase("card.no_rows", reason=reason))

    async def _cancel(self, person: Person, task_id: str) -> ClickReply:
        """Where cards are not updated, the button outlasts its task."""
        task = await api.tasks.request_cancel(self._app, task_id, person.principal)
        if task.is_open:
            return ClickReply(person.language.say("chat.cancelling", count=1))
        ending = person.language.say(f"notice.task.{task.status}")
        return ClickReply(ending, is_refusal=True, card=Card(ending))

    async def _on_card(self, person: Person, card_id: str, choice: str) -> ClickReply:
        first_wait = card_id.partition(".")[0]
        found = await api.inbox.load(self._app, first_wait, person.principal, fresh=False)
        task = found.state
        record = await self._desk.store.read(lambda tx: self._desk.records.cards.get(tx, card_id, task.id))
        if record is None:  # all of its waits are settled, and the journal knows the rest
            record = ShownCard(card_id, person.in_private, found.shown.seen, {})
            if record.seen.keys() & task.waits.keys():
                raise ReachError(phrase("chat.unknown_card"))
        still_open = {wait_id: seen for wait_id, seen in record.seen.items() if wait_id in task.waits}
        if still_open and choice == wording.IN_FULL:
            self._wanted.put_nowait((person, task, list(still_open)))
            return ClickReply(person.language.say("chat.sending_in_full"))
        is_late = not (still_open and await self._decide(person, task, still_open, choice))
        task = (await api.inbox.load(self._app, first_wait, person.principal, fresh=False)).state
        card = await self._cards.card(task, record, person)
        if record.seen.keys() & task.waits.keys():
            notice = phrase("chat.card_changed") if is_late else phrase("chat.counted")
        else:
            notice = phrase("chat.settled_already", verdict=card.lines[0]) if is_late else card.lines[0]
        return ClickReply(person.language.retell(notice), is_late, card)

    async def _decide(self, person: Person, task: TaskState, seen: dict[str, str], choice: str) -> bool:
        """False if someone else was first."""
        wait_id = next(iter(seen))
        try:
            if task.waits[wait_id].kind == "approval":
                await api.cards.decide(self._app, seen, choice, principal=person.principal)
            else:
                await api.waits.settle(self._app, wait_id, choice, principal=person.principal)
        except AlreadySettled:
            return False
        return True

    async def _in_full(self, person: Person, task: TaskState, wait_ids: list[str]) -> AsyncIterator[Upload]:
        waits = [task.waits[it] for it in wait_ids]
        shown = await api.cards.of_waits(self._app, task, waits, api.cards.OPENING_SECONDS)
        text = "\n\n".join(wording.details(shown, task, self._desk.reader(person)))
        yield Upload(f"{task.id}.txt", text.encode("utf-8-sig"))
        for call in shown.calls:
            for listed in call.data:
                data = await api.cards.data(
                    self._app,
                    call.wait.id,
                    listed.name,
                    language=person.language.code,
                    principal=person.principal,
                )
                if isinstance(data, Table):
                    content = await asyncio.to_thread(b"".join, table_chunks(data, "csv"))
                    yield Upload(f"{call.wait.call_id}.{listed.name}.csv", content)
                else:
                    yield await upload_of(data)

    async def _say(self, person: Person, name: str, text: str) -> None:
        told = person.language.retell(text)
        await self._desk.write(lambda tx: self._desk.outbox.say(tx, name, person.in_private, told))

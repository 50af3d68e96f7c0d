"""Keeping each person's cards in step with a task's waits, wherever those were opened or settled."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from agentreach import api
from agentreach.api.bot_store import Transaction
from agentreach.chat import wording
from agentreach.chat.desk import Desk, Person
from agentreach.chat.records import Mark, Question, Request, ShownCard
from agentreach.chat.transport import Card, Place
from agentreach.core.codec import digest
from agentreach.core.events import WaitOpened
from agentreach.core.principal import APPROVER
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait, batches
from agentreach.text import waits as wait_words

_LOOK_SECONDS = 3


class Cards:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._records = desk.records

    async def keep_up(self, task: TaskState, request: Request | None, asked_at: Place | None) -> None:
        """`asked_at` is where the requester may be written to about it, if it began in chat."""
        shown = await self._desk.store.read(lambda tx: self._records.cards.all(tx, task.id))
        for record in shown:
            await self._bring_up_to_date(task, record)
        covered = {(record.place.user, wait_id) for record in shown for wait_id in record.seen}
        for batch in batches(_for_people(task)):
            fresh = None
            for person in self._readers(batch[0], request):
                if new := [wait for wait in batch if (person.user, wait.id) not in covered]:
                    # Only a fresh look finds the data. The preview stays the stored one, as on every update.
                    fresh = fresh or await api.cards.of_waits(self._desk.app, task, batch, _LOOK_SECONDS)
                    stored = await api.cards.of_waits(self._desk.app, task, new, seconds=0)
                    data = {it.wait.id: it.data for it in fresh.calls if it.data}
                    own = request if request and person.user == request.place.user else None
                    card_id = f"{new[0].id}.{digest([person.user, list(stored.seen)])[:8]}"
                    place = _place_of(new[0], person, asked_at if own else None)
                    await self._show(task, ShownCard(card_id, place, stored.seen, data), person, own)

    async def card(self, task: TaskState, record: ShownCard, person: Person) -> Card:
        """Of those of its waits that are open, or of all of them once none is."""
        opened = {it.wait.id: it.wait for it in task.events if isinstance(it, WaitOpened)}
        waits = [task.waits[it] for it in record.seen if it in task.waits] or [
            opened[it] for it in record.seen
        ]
        shown = await api.cards.of_waits(self._desk.app, task, waits, seconds=0)
        shown = replace(
            shown, calls=[replace(it, data=record.data.get(it.wait.id, ())) for it in shown.calls]
        )
        wait = waits[0]
        may_agree = api.chat.may_agree(person.principal, wait)
        card = wording.card_of(
            record.id, shown, task, self._desk.reader(person), self._desk.transport, may_agree=may_agree
        )
        if not (may_agree or person.principal.id == wait.requested_by):  # they have given their approval
            card = replace(card, buttons=())
        return replace(card, link=self._desk.link(person.language, f"/inbox/{wait.id}"))

    def _readers(self, wait: Wait, request: Request | None) -> Iterator[Person]:
        people = self._desk.people.values()
        if wait.settler == "approver":
            for person in people:
                is_asking = request and person.user == request.place.user
                if is_asking or api.chat.may_agree(person.principal, wait):
                    yield person
            return
        own = [it for it in people if it.principal.id == wait.requested_by]
        yield from (it for it in own if not request or it.user == request.place.user)
        if wait.requested_by not in self._desk.in_chat:
            yield from (it for it in people if it.principal.holds(APPROVER))

    async def _show(
        self, task: TaskState, record: ShownCard, person: Person, request: Request | None
    ) -> None:
        wait = task.waits[next(iter(record.seen))]
        card_id = record.id
        place = record.place
        card = await self.card(task, record, person)

        def keep(tx: Transaction) -> None:
            self._records.cards.put(tx, card_id, replace(record, digest=digest(card)), task.id)
            self._desk.outbox.post(tx, card_id, place, card)
            if wait.kind == "input":
                session = request.session if request else None
                question = Question(wait.id, card_id, wait.opened_at, session, place.is_group)
                self._records.questions.put(tx, card_id, question, person.user)
            if request and request.place.is_group and not place.is_group:
                note = person.language.say("chat.waits_in_private", title=wait_words.title(wait))
                self._desk.point_to_private(tx, f"{card_id} note", request.place, note)

        await self._desk.write(keep)

    async def _bring_up_to_date(self, task: TaskState, record: ShownCard) -> None:
        is_open = any(wait_id in task.waits for wait_id in record.seen)
        person = self._desk.people.get(record.place.user)
        card = await self.card(task, record, person) if person else None
        if not is_open:
            await self._desk.write(partial(self._close, task, record, card))
        elif card and digest(card) != record.digest:

            def keep(tx: Transaction) -> None:
                self._records.cards.put(tx, record.id, replace(record, digest=digest(card)), task.id)
                self._desk.outbox.update(tx, record.id, record.place, card)

            await self._desk.write(keep)

    def _close(self, task: TaskState, record: ShownCard, card: Card | None, tx: Transaction) -> None:
        user = record.place.user
        self._records.cards.delete(tx, record.id, task.id)
        posted = self._records.posted.get(tx, record.id)
        if self._records.questions.delete(tx, record.id, user) and posted:  # for a reply that comes too late
            quoted = self._desk.transport.quoted_as(posted.about)
            asked = Mark(f"{user} {quoted}", self._desk.app.clock(), next(iter(record.seen)))
            self._records.answers.put(tx, asked.key, asked)
        if self._desk.outbox.withdraw(tx, record.id) or card is None:
            return
        self._desk.outbox.update(tx, record.id, record.place, card)
        deciders = {settled.by for wait_id, settled in task.settled.items() if wait_id in record.seen}
        is_news = self._desk.people[user].principal.id not in deciders
        if is_news and not self._desk.transport.updates_cards:
            self._desk.outbox.say(tx, f"{record.id} settled", record.place, card.title, card.lines[0])


def _place_of(wait: Wait, person: Person, asked_at: Place | None) -> Place:
    """A group may read a question, as it would the answer. What is yet to be decided is not for it."""
    return asked_at if asked_at and (wait.kind == "input" or not asked_at.is_group) else person.in_private


def _for_people(task: TaskState) -> list[Wait]:
    """A turn's approvals are all open only once the task has paused."""
    return [
        wait
        for wait in task.waits.values()
        if wait.kind in wait_words.FOR_A_PERSON and (wait.kind != "approval" or task.status == "waiting")
    ]

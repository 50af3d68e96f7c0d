"""Following the app's tasks, and telling each person what concerns them.

It acts on a task's present state and not on its events, so looking at a task twice does no harm.
"""

import asyncio
import logging
from functools import partial

from msgspec.structs import replace

from agentreach import api
from agentreach.api.bot_store import LeaseLost, Transaction
from agentreach.api.types import StoreError
from agentreach.chat.answers import answer_of, progress_of
from agentreach.chat.cards import Cards
from agentreach.chat.desk import Desk, Person
from agentreach.chat.holds import Holds
from agentreach.chat.records import Request
from agentreach.chat.transport import Place
from agentreach.core.codec import digest
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import open_waits
from agentreach.text.waits import FOR_A_PERSON

log = logging.getLogger("agentreach")

PROGRESS_SECONDS = 5  # before a progress card is sent, and between its updates
_PRUNE_SECONDS = 3600


class Follower:
    def __init__(self, desk: Desk, cards: Cards) -> None:
        self._desk = desk
        self._app = desk.app
        self._records = desk.records
        self._cards = cards
        self._holds = Holds(desk)
        self._watch = api.chat.TaskWatch(self._app, desk.where, self._look_in_turn, self._after_looking)
        self._progress_due: dict[str, float] = {}  # for the requests that have moved
        self._pruned_at = 0.0
        self.turn = asyncio.Lock()  # held from accepting a task until it is known as a request

    async def run(self) -> None:
        """It begins with all that is open, since people may have been added to the config."""
        requests = await self._desk.store.read(self._records.requests.all)
        waits = await api.waits.find(self._app, for_people=True)
        for task_id in dict.fromkeys([it.task_id for it in requests] + [it.task_id for it in waits]):
            if task := await api.chat.task_if_readable(self._app, task_id):
                await self._look_in_turn(task)
            else:
                await self._desk.store.write(partial(self._records.requests.delete, key=task_id))
        await self._watch.run()

    async def _look_in_turn(self, task: TaskState) -> None:
        """One task that cannot be shown must not stop the bot. It is looked at again on the next start."""
        try:
            async with self.turn:
                await self._look_at(task)
        except (LeaseLost, StoreError):
            raise
        except Exception as error:
            log.error(
                "%s cannot tell of task %s. %s", self._desk.where, task.id, self._app.scrubber.trace(error)
            )

    async def _look_at(self, task: TaskState) -> None:
        request = await self._desk.store.read(lambda tx: self._records.requests.get(tx, task.root))
        person = self._desk.person_for(request.place.user, task.started.principal) if request else None
        if request and not person and task.id == request.task_id and task.is_open:
            task = await api.chat.cancel_for_a_leaver(self._app, task)
        if (task.waits or task.settled) and not task.started.is_notification:
            place = await self._place_for(request) if request and person and task.waits else None
            await self._cards.keep_up(task, request if person else None, place)
        if request and task.id == request.task_id and not task.is_open:
            await self._answer(await api.tasks.tree(self._app, task), request, person)
        elif request:
            self._progress_due.setdefault(request.task_id, self._app.clock() + PROGRESS_SECONDS)

    async def _place_for(self, request: Request) -> Place:
        """Where it asked, unless that is a group which may not read what its conversation holds."""
        place = request.place
        rule = self._desk.transport.settings.group_answers
        if not place.is_group or rule == "always":
            return place
        is_private = await self._is_restricted(request, rule == "never" or place.has_outsiders)
        return Place(place.user) if is_private else place

    async def _is_restricted(self, request: Request, is_private_anyway: bool) -> bool:
        """A model can retell all of its session, so one private answer marks the conversation."""

        def look(tx: Transaction) -> tuple[bool, list[str]]:
            conversation = self._desk.conversation(tx, request.place)
            is_over = self._desk.session(tx, request.place) != request.session  # and its mark is gone
            same = [it.task_id for it in self._records.requests.all(tx) if it.session == request.session]
            return conversation.is_restricted or is_over, same

        is_restricted, task_ids = await self._desk.store.read(look)
        if is_restricted:
            return True
        if is_restricted := is_private_anyway or await self._any_is_private(task_ids):
            await self._desk.store.write(partial(self._desk.restrict, place=request.place))
        return is_restricted

    async def _any_is_private(self, task_ids: list[str]) -> bool:
        for task_id in task_ids:
            task = await api.chat.task_if_readable(self._app, task_id)
            if task is None or await api.chat.is_private(self._app, await api.tasks.tree(self._app, task)):
                return True
        return False

    async def _answer(self, tree: TaskTree, request: Request, person: Person | None) -> None:
        task_id = request.task_id
        outbox = self._desk.outbox
        self._progress_due.pop(task_id, None)
        if person is None:
            await self._desk.store.write(lambda tx: self._records.requests.delete(tx, task_id))
            return
        language = person.language
        place = await self._place_for(request)
        link = self._desk.link(language, f"/tasks/{task_id}")
        answer = await asyncio.to_thread(
            answer_of, tree, self._desk.reader(person), self._desk.transport, link and link[1]
        )

        def hand_over(tx: Transaction) -> None:
            self._records.requests.delete(tx, task_id)
            outbox.post_all(tx, f"{task_id} answer", place, answer)
            if place != request.place:
                note = language.say("chat.answered_in_private")
                self._desk.point_to_private(tx, f"{task_id} note", request.place, note)
            if request.progress:
                outbox.update(tx, f"{task_id} progress", request.place, progress_of(tree, language))

        await self._desk.write(hand_over)

    async def _after_looking(self) -> None:
        now = self._app.clock()
        for task_id in [it for it, due_at in self._progress_due.items() if due_at <= now]:
            await self._show_progress(task_id)
            self._progress_due.pop(task_id, None)
        await self._holds.keep_up()
        if now - self._pruned_at > _PRUNE_SECONDS:
            await self._desk.store.write(partial(self._records.prune, now=now))
            self._pruned_at = now

    async def _show_progress(self, task_id: str) -> None:
        request = await self._desk.store.read(lambda tx: self._records.requests.get(tx, task_id))
        task = await api.chat.task_if_readable(self._app, task_id)
        if not (request and task and task.is_open):
            return
        if (person := self._desk.person_for(request.place.user, task.started.principal)) is None:
            return
        tree = await api.tasks.tree(self._app, task)
        card = progress_of(tree, person.language)
        has_a_card = any(wait.kind in FOR_A_PERSON for wait in open_waits(tree))
        if digest(card) == request.progress or (has_a_card and not request.progress):
            return

        def show(tx: Transaction) -> None:
            self._records.requests.put(tx, task_id, replace(request, progress=digest(card)))
            send = self._desk.outbox.update if request.progress else self._desk.outbox.post
            send(tx, f"{task_id} progress", request.place, card)

        await self._desk.write(show)

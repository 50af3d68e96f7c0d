"""A person's message: stored before it is acknowledged, and then a task, an answer or a command."""

import asyncio
import logging
import tempfile
import unicodedata
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from agentreach import api
from agentreach.api.bot_store import Transaction
from agentreach.api.types import TaskOptions
from agentreach.chat.desk import Desk, Person
from agentreach.chat.queues import Finish, Item, Queue, is_passing
from agentreach.chat.records import Conversation, Mark, Request
from agentreach.chat.transport import MB, Message, Place
from agentreach.core.codec import digest
from agentreach.core.errors import AlreadySettled, NotFound, ReachError, ToolError
from agentreach.core.waits import task_of
from agentreach.i18n import language_for, phrase
from agentreach.toolkit.files import File

log = logging.getLogger("agentreach")

MAX_FILE_BYTES = 50 * MB

_REFUSAL_SECONDS = 60  # between two refusals of one stranger in one chat
_COMMANDS = {
    **dict.fromkeys(("new", "新对话"), "new"),
    **dict.fromkeys(("cancel", "取消"), "cancel"),
    **dict.fromkeys(("answer", "回答"), "answer"),
    **dict.fromkeys(("help", "帮助"), "help"),
}
_VERDICTS = {"approve", "approved", "deny", "denied", "同意", "不同意", "批准", "通过", "拒绝", "驳回"}


class Inbox:
    def __init__(self, desk: Desk, turn: asyncio.Lock) -> None:
        self._desk = desk
        self._app = desk.app
        self._records = desk.records
        self._turn = turn
        self._queue = Queue(desk.app, desk.store, "inbox", Item[Message])
        self._queue.after_each = desk.outbox.wake

    async def receive(self, message: Message) -> None:
        """Returns once it is stored. Nothing is kept of a stranger's message, or of one with a credential."""
        user = message.place.user
        if message.is_overheard and not (user in self._desk.people and await self._question(message)):
            return
        now = self._app.clock()

        def keep(tx: Transaction) -> None:
            if not self._records.is_first_sight(tx, message.id, now):
                return
            if not (self._desk.transport.writes_first or message.place.is_group):
                self._desk.store.greeted.put(tx, user, user)
            if (person := self._desk.people.get(user)) is None:
                self._refuse_stranger(tx, message, now)
            elif self._app.scrubber.finds_in([message.text, message.quoted]):
                self._saying(message, person, phrase("chat.holds_credential"))(tx)
            else:
                self._queue.add(tx, user, message)
                self._desk.outbox.try_again_for(tx, user)

        await self._desk.write(keep)
        self._queue.wake()

    async def recover(self) -> None:
        """A crash may have come between accepting a task and noting whom to answer."""
        for item in await self._desk.store.read(self._queue.items):
            if person := self._desk.people.get(item.body.place.user):
                await self._rejoin(item.body, person)

    async def run(self) -> None:
        await self._queue.run(self._desk.where, self._handle)

    def _refuse_stranger(self, tx: Transaction, message: Message, now: float) -> None:
        user = message.place.user
        key = f"stranger {user} {message.place.chat} {now // _REFUSAL_SECONDS}"
        if self._records.is_first_sight(tx, key, now):
            log.info("%s refused %s, who is not among its users.", self._desk.where, user)
            codes = dict.fromkeys([self._desk.language.code, "en"])  # theirs is not known
            lines = [language_for(it).retell(self._desk.refusal_of(user)) for it in codes]
            self._desk.outbox.say(tx, f"reply {message.id}", message.place, *lines)

    async def _handle(self, message: Message) -> Finish | None:
        if (person := self._desk.people.get(message.place.user)) is None:
            return None
        try:
            return await self._act(message, person)
        except (ReachError, ToolError) as error:
            if is_passing(error):
                raise
            reason = self._app.scrubber.text(str(error))
            return self._saying(message, person, phrase("chat.not_started", reason=reason))

    async def _act(self, message: Message, person: Person) -> Finish | None:
        word, *rest = message.text.split(maxsplit=1) or [""]
        command = self._command(word)
        if command == "answer" and rest:
            return await self._answer(message, person, await self._question(message, is_meant=True), rest[0])
        if command == "cancel" and not rest:
            return await self._cancel(message, person)
        if command == "new" and not rest:
            return self._begin_anew(message, person)
        if command:
            return self._saying(message, person, self._help(person))
        if message.text and not message.attachments and (question := await self._question(message)):
            return await self._answer(message, person, question, message.text)
        if message.is_overheard:
            return None
        if await self._is_typed_verdict(message, person):
            return self._saying(message, person, phrase("chat.use_the_buttons"))
        return await self._start(await self._desk.transport.complete(message), person)

    def _command(self, word: str) -> str | None:
        plain = unicodedata.normalize("NFKC", word).lower()  # a Chinese keyboard gives full-width signs
        return _COMMANDS.get(plain[1:]) if plain[:1] in ("/", self._desk.transport.command_sign) else None

    async def _is_typed_verdict(self, message: Message, person: Person) -> bool:
        """As a request it would decide nothing, though the model might say that it had."""
        if message.text.rstrip("。.！!").lower() not in _VERDICTS:
            return False
        waits = await api.waits.find(self._app, for_people=True, principal=person.principal)
        return any(it.kind == "approval" for it in waits)

    async def _start(self, message: Message, person: Person) -> Finish | None:
        if not (message.text or message.quoted or message.attachments):
            return self._saying(message, person, self._help(person))
        if len(message.attachments) > api.types.MAX_FILES:
            raise ReachError(phrase("chat.too_many_files", limit=api.types.MAX_FILES))
        session = await self._desk.store.read(lambda tx: self._desk.session(tx, message.place))
        options: TaskOptions = {
            "principal": person.principal,
            "session": session,
            "idempotency_key": self._key_of(message),
        }
        if message.place.is_group and self._desk.transport.settings.group_answers != "never":
            options["memories"] = False  # the model might repeat one to the group
        if message.quoted:
            options["data"] = {"quoted": message.quoted}
        async with self._files_of(message) as files, self._turn:
            if files:
                options["files"] = files
            text = message.text or person.language.say("chat.sent_without_words")
            accepted = await api.tasks.accept(self._app, text, options)
            await self._desk.store.write(lambda tx: self._keep(tx, message, accepted.task_id))
        return None

    async def _rejoin(self, message: Message, person: Person) -> None:
        if task_id := await api.tasks.id_with_key(self._app, self._key_of(message), person.principal):
            await self._desk.store.write(lambda tx: self._keep(tx, message, task_id))

    def _keep(self, tx: Transaction, message: Message, task_id: str) -> None:
        """The message leaves the inbox in the same transaction, or its task might be answered twice."""
        request = Request(task_id, message.place, self._desk.session(tx, message.place))
        self._records.requests.put(tx, task_id, request)
        self._queue.remove(tx, message.place.user, lambda it: it.id == message.id)

    @asynccontextmanager
    async def _files_of(self, message: Message) -> AsyncIterator[list[File]]:
        with tempfile.TemporaryDirectory() as folder:
            files = []
            for number, attachment in enumerate(message.attachments):
                path = Path(folder, str(number))
                name = await self._desk.transport.download(attachment, path, MAX_FILE_BYTES)
                files.append(File(path, name or attachment.name))
            yield files

    async def _question(self, message: Message, is_meant: bool = False) -> str | None:
        """The wait of the one that it quotes, or else of its conversation's, or else any if it `is_meant`."""
        records = self._records
        quoted_key = f"{message.place.user} {message.replies_to}"

        def find(tx: Transaction) -> str | None:
            if known := records.answers.get(tx, message.id) or records.answers.get(tx, quoted_key):
                return known.about
            asked = sorted(records.questions.all(tx, message.place.user), key=lambda it: it.asked_at)
            still_open = [it for it in asked if not records.answers.get(tx, it.wait_id)]
            session = self._desk.session(tx, message.place)
            quoted = (
                it
                for it in asked
                if (posted := records.posted.get(tx, it.card_id))
                and self._desk.transport.quoted_as(posted.about) == message.replies_to
            )
            in_sight = (it for it in still_open if it.is_in_group or not message.is_overheard)
            own = (it for it in in_sight if it.session == session)
            return next((it.wait_id for it in [*quoted, *own, *(still_open if is_meant else ())]), None)

        return await self._desk.store.read(find)

    async def _answer(self, message: Message, person: Person, wait_id: str | None, text: str) -> Finish:
        if wait_id is None:
            return self._saying(message, person, phrase("chat.no_question"))

        def note(key: str, tx: Transaction) -> None:
            self._records.answers.put(tx, key, Mark(key, self._app.clock(), wait_id))

        task = await api.chat.task_if_readable(self._app, task_of(wait_id))

        def prepare(tx: Transaction) -> None:
            note(message.id, tx)  # or, after a crash, the answer would find no question and start a task
            request = task and self._records.requests.get(tx, task.root)
            if request and request.place.is_group and not _are_one_group(request.place, message.place):
                self._desk.restrict(tx, request.place)  # its receipt would quote what was said elsewhere

        await self._desk.store.write(prepare)
        try:
            await api.waits.settle(self._app, wait_id, "answer", text, principal=person.principal)
        except (AlreadySettled, NotFound) as error:
            return self._saying(message, person, str(error))
        return partial(note, wait_id)

    async def _cancel(self, message: Message, person: Person) -> Finish:
        """In private it reaches all of the person's requests; in a group, those that they made there."""
        place = message.place
        requests = await self._desk.store.read(self._records.requests.all)
        own = [it for it in requests if it.place.user == place.user]
        here = [it for it in own if not place.is_group or it.place.chat == place.chat]
        for request in here:
            with suppress(NotFound):
                await api.tasks.request_cancel(self._app, request.task_id, person.principal)
        told = phrase("chat.cancelling", count=len(here)) if here else phrase("chat.nothing_to_cancel")
        return self._saying(message, person, told)

    def _begin_anew(self, message: Message, person: Person) -> Finish:
        def begin(tx: Transaction) -> None:
            number = self._desk.conversation(tx, message.place).number + 1
            self._desk.keep_conversation(tx, message.place, Conversation(number))
            self._saying(message, person, phrase("chat.begun_anew"))(tx)

        return begin

    def _help(self, person: Person) -> str:
        sign = self._desk.transport.command_sign
        return phrase("chat.help", sign=sign, principal=person.principal.id, id=person.user)

    def _saying(self, message: Message, person: Person, text: str) -> Finish:
        told = person.language.retell(text)
        return lambda tx: self._desk.outbox.say(tx, f"reply {message.id}", message.place, told)

    def _key_of(self, message: Message) -> str:
        return f"{self._desk.where}:{digest(message.id)}"


def _are_one_group(first: Place, second: Place) -> bool:
    return first.is_group and second.is_group and first.chat == second.chat

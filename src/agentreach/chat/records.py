"""What a bot stores. Any node that takes the lease goes on from these."""

from msgspec import Struct

from agentreach.api.bot_store import BotStore, Transaction
from agentreach.chat.transport import Place
from agentreach.core.cards import CardData

_SEEN_SECONDS = 2 * 86400  # longer than any platform goes on redelivering
_POSTED_SECONDS = 30 * 86400


class Mark(Struct, frozen=True):
    key: str
    at: float
    about: str = ""  # the id of a message or of a wait, or a fact


class Conversation(Struct, frozen=True):
    """One person's part in one chat or thread."""

    number: int = 1  # `/new` raises it
    is_restricted: bool = False  # its session holds something that needed a role


class Request(Struct, frozen=True):
    """A task that began in chat, until its answer is in the outbox."""

    task_id: str
    place: Place
    session: str
    progress: str = ""  # the digest of its progress card, if it has one


class ShownCard(Struct, frozen=True):
    """The card of some waits that one person was sent, until all of them are settled."""

    id: str
    place: Place
    seen: dict[str, str]  # what an approval quotes, by the id of each wait
    data: dict[str, tuple[CardData, ...]]  # the rows and files behind each
    digest: str = ""  # of the card as it was last sent


class Question(Struct, frozen=True):
    wait_id: str
    card_id: str
    asked_at: float
    session: str | None  # if the next message of that conversation is the answer
    is_in_group: bool = False


class ShownHold(Struct, frozen=True):
    key: str
    user: str
    schedule: str


class Records:
    def __init__(self, store: BotStore) -> None:
        self.seen = store.shelf("seen", Mark)
        self.posted = store.shelf("posted", Mark)  # the message that each card became
        self.answers = store.shelf("answers", Mark)  # the wait behind a question's card, or behind an answer
        self.conversations = store.shelf("conversations", Conversation)
        self.requests = store.shelf("requests", Request)
        self.cards = store.shelf("cards", ShownCard)  # grouped by task
        self.questions = store.shelf("questions", Question)  # grouped by user
        self.facts = store.shelf("facts", Mark)  # what the transport has learnt from its platform
        self.holds = store.shelf("holds", ShownHold)

    def is_first_sight(self, tx: Transaction, key: str, now: float) -> bool:
        if self.seen.get(tx, key):
            return False
        self.seen.put(tx, key, Mark(key, now))
        return True

    def prune(self, tx: Transaction, now: float) -> None:
        kept = {self.seen: _SEEN_SECONDS, self.posted: _POSTED_SECONDS, self.answers: _SEEN_SECONDS}
        for shelf, seconds in kept.items():
            for mark in shelf.all(tx):
                if mark.at < now - seconds:
                    shelf.delete(tx, mark.key)

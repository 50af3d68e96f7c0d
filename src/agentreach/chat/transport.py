"""What the core needs of a chat platform. A transport speaks the protocol, and decides nothing.

A transport keeps nothing that must outlive it, and never retries. When the platform refuses, it raises
`ToolError`: with the code `rate_limited` for a throttle, and `retryable` for any other passing fault. The
core takes the errors of aiohttp and `OSError` for passing faults too.
No error may quote a token or a ticket.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol

from msgspec import Struct

from agentreach import chat_text
from agentreach.chat.markup import Dialect
from agentreach.chat.settings import BotSettings, LanguageCode
from agentreach.core.errors import ToolError
from agentreach.i18n import phrase

MB = 1024**2
NOT_GREETED = "not_greeted"  # the code of a refusal that lasts until the person writes to the bot
CENSORED = "censored"  # the code of a refusal by the platform's check of what a message says
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)  # from a malformed event


class Place(Struct, frozen=True, omit_defaults=True):
    """Where a message was written, and so where its answer goes. `Place(user)` is their private chat."""

    user: str  # as `users` names them
    chat: str = ""
    is_group: bool = False
    thread: str = ""  # each thread of a chat is a conversation of its own
    reply_to: str = ""  # whatever the transport needs to reply to that message. It may have lapsed
    has_outsiders: bool = False  # people of another organisation read this group


class Attachment(Struct, frozen=True):
    name: str
    source: str  # whatever the transport needs to download it


class Message(Struct, frozen=True, omit_defaults=True):
    """A person's private message, or their mention of the bot. Any other must be `is_overheard`."""

    id: str  # the same when it is redelivered
    place: Place
    text: str  # only what the person wrote themselves, without the mention
    replies_to: str = ""  # the id of the message that it quotes
    quoted: str = ""  # quoted or forwarded text
    attachments: tuple[Attachment, ...] = ()
    more: str = ""  # whatever `Transport.complete` needs
    is_overheard: bool = False  # it mentions no bot, so it counts only as the answer to a question there


class Click(NamedTuple):
    user: str
    button: str  # its id


class Button(Struct, frozen=True):
    id: str  # at most 64 ASCII letters, digits, dots, dashes and underscores
    label: str
    style: Literal["primary", "danger", "default"] = "default"


class Card(Struct, frozen=True, tag=True):
    """All of it is plain text, which must be shown as it is. Only `link` may be a link."""

    title: str
    lines: tuple[str, ...] = ()  # together at most `card_characters`. One may hold line breaks
    buttons: tuple[Button, ...] = ()  # at most four
    tone: Literal["asking", "good", "bad", "neutral"] = "neutral"
    link: tuple[str, str] | None = None  # its label and its address
    if_no_buttons: str = ""  # what to do instead, if the platform refuses the card and takes only its text


class Text(Struct, frozen=True, tag=True):
    markup: str  # in the transport's dialect, safe as it is, and within its room


class Upload(NamedTuple):
    name: str
    content: bytes

    @property
    def is_image(self) -> bool:
        return chat_text.is_image(self.content)


class ClickReply(NamedTuple):
    notice: str  # for the person who clicked. If it `is_refusal`, the transport must find a way to show it
    is_refusal: bool = False
    card: Card | None = None  # what the clicked card should turn into


class SpentKey(ToolError):
    """The platform took the message's key and did not show the message, so the next try needs another."""


class Receiver(Protocol):
    """Acknowledge only after `message` or `click` has returned. If it raises, nothing was stored."""

    def connected(self) -> None: ...

    async def message(self, message: Message) -> None: ...

    async def click(self, click: Click) -> ClickReply: ...

    async def remember(self, name: str, fact: str) -> None:
        """Keep what the platform tells only at times, for after a restart and for the next node."""

    async def recall(self, name: str) -> str | None: ...


class Transport(ABC):
    Settings: ClassVar[type[BotSettings]]
    dialect: ClassVar[Dialect]
    card_characters: ClassVar[int]
    max_file_bytes: ClassVar[int]  # of a file that it sends
    updates_cards: ClassVar[bool] = True  # if not, `update` is never called, and news comes as a message
    command_sign: ClassVar[str] = "/"  # what people are told to begin a command with
    writes_first: ClassVar[bool] = True  # if not, `send` may raise NOT_GREETED
    check_evicts: ClassVar[bool] = False  # if so, `check` is not called while a node runs the bot

    def __init__(self, settings: BotSettings) -> None:
        """No I/O happens here."""
        self.settings = settings

    @property
    def default_language(self) -> LanguageCode:
        return "zh"

    @abstractmethod
    async def check(self) -> str:
        """What `reach doctor` shows. Unless `check_evicts`, it takes nothing from a bot that is running."""

    @abstractmethod
    async def listen(self, receiver: Receiver) -> None:
        """Hold one connection until it ends or falls silent. The core then calls this again.

        It first waits for the `retry_after_seconds` of an error that has them.
        """

    async def locale_of(self, user: str) -> str:
        """The one that the person has chosen on the platform, if it tells."""
        return ""

    async def complete(self, message: Message) -> Message:
        """With the quoted text and the attachments that were too slow to fetch before acknowledging."""
        return message

    @abstractmethod
    async def download(self, attachment: Attachment, target: Path, max_bytes: int) -> str | None:
        """Write it through `limited_writer`. Returns its name, if only the download tells that."""

    @abstractmethod
    async def send(self, place: Place, content: Text | Card | Upload, key: str) -> str:
        """Returns the message's id. `key` is 32 hex digits, and the same on every try of this message."""

    async def find_sent(self, place: Place, key: str, since: float) -> str | None:
        """The id of the message, if an earlier try showed it. For a platform that takes no key."""
        return None

    async def update(self, place: Place, message_id: str, card: Card) -> None:
        raise NotImplementedError

    def quoted_as(self, message_id: str) -> str:
        """What `Message.replies_to` holds when someone quotes the message that `send` gave this id."""
        return message_id

    @abstractmethod
    async def close(self) -> None: ...


@contextmanager
def limited_writer(attachment: Attachment, target: Path, max_bytes: int) -> Iterator[Callable[[bytes], None]]:
    with target.open("wb") as file:

        def write(chunk: bytes) -> None:
            if file.tell() + len(chunk) > max_bytes:
                problem = phrase("chat.too_large_to_take", name=attachment.name, limit=max_bytes // MB)
                raise ToolError(problem, code="too_large")
            file.write(chunk)

        yield write

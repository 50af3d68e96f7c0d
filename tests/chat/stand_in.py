"""What the behaviour tests need of a platform. A stand-in plays it on loopback, and plays its users too."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from tests.connectors.serving import serving_handler
from tests.support.tasks import until

SECRET = "the-secret-of-the-bot-0123456789"


@dataclass
class Post:
    """A message of the bot, as its readers see it now."""

    id: str
    to: str  # the name of a person, or of a group
    thread: str = ""
    text: str = ""  # with the platform's escapes undone
    buttons: dict[str, str] = field(default_factory=dict)  # the id of each, by its label
    links: list[tuple[str, str]] = field(default_factory=list)  # each with its label and its address
    mentions: list[str] = field(default_factory=list)
    file: tuple[str, bytes] | None = None
    is_image: bool = False


class StandIn(ABC):
    name: str  # the platform's `type`
    updates_cards = True
    has_threads = True
    names_the_quoted_message = True
    takes_a_key_once = True  # so that a message which is sent again shows once

    def __init__(self):
        self.posts = []
        self.sockets = []  # the connections that are open
        self.throttles = 0  # how many of the next messages it refuses for coming too fast
        self.stalls = 0  # how many of the next messages it shows, and never confirms
        self.url = None
        self._numbers = itertools.count(1)

    @abstractmethod
    async def handle(self, request):
        """The aiohttp handler of all its addresses. It passes each new message to `shown`."""

    @abstractmethod
    def table(self):
        """The keys of `[chat.NAME]` that lead to it, with SECRET as a secret."""

    @abstractmethod
    def id_of(self, person):
        """Their id on the platform."""

    @abstractmethod
    def message(self, person, text, *, group=None, thread="", quoting=None, files=(), mentions_bot=True):
        """An event for `deliver`. `quoting` is a Post, or another's text. A file is a name and its bytes."""

    @abstractmethod
    async def deliver(self, event):
        """Returns once the bot has acknowledged it."""

    @abstractmethod
    async def click(self, person, post, button_id):
        """Returns what the person is told."""

    @asynccontextmanager
    async def serving(self):
        async with serving_handler(self.handle) as self.url:
            yield self

    def new_id(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def is_throttled(self):
        was_left = self.throttles > 0
        self.throttles -= was_left
        return was_left

    async def shown(self, post):
        self.posts.append(post)
        if self.stalls:
            self.stalls -= 1
            await asyncio.Future()

    async def say(self, person, text, **more):
        event = self.message(person, text, **more)
        await self.deliver(event)
        return event

    async def press(self, person, post, label):
        return await self.click(person, post, post.buttons[label])

    async def connection(self):
        return (await until(lambda: self.sockets))[-1]

    async def disconnect(self):
        await (await self.connection()).close()

    def to(self, reader, containing=""):
        return [post for post in self.posts if post.to == reader and containing in post.text]

    async def post_to(self, reader, containing=""):
        return (await until(lambda: self.to(reader, containing)))[-1]

"""Which pictures stay in the prompt.

Each is paid for in every request, and taking one out breaks the cached prefix from there on. So they leave
seldom and together: when there are too many, or two requests after their own. That depends only on the
messages so far, so a replay decides the same.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from agentreach.core.calls import CallState
from agentreach.core.codec import to_text
from agentreach.core.messages import CANNOT_SEE, Image, Message, Reply, without_images
from agentreach.core.outcome import MAX_PICTURES
from agentreach.store.files import Files

MAX_FOLLOW_UPS = 2

_LARGEST_TOKENS = 3300
_PUT_AWAY = "No longer in view, to save room"
_NO_ROOM = "Not shown, for lack of room. Ask for fewer at a time"
_LOST = "Not shown, because the stored picture is gone"


def images_of(task_id: str, calls: Iterable[CallState]) -> tuple[Image, ...]:
    return tuple(
        Image(
            f"{call.handle or call.id} {to_text(it.name)}" + (f" page {it.page}" if it.page else ""),
            it.media_type,
            tokens=it.width * it.height // 750 + 100,  # as Anthropic counts; most others count less
            place=(task_id, it.file),
        )
        for call in calls
        if call.stored
        for it in call.stored.pictures
    )


async def load(image: Image, files: Files) -> bool:
    """False if its file is gone."""
    if not image.data and (path := await files.fetch(*image.place)):
        image.data = await asyncio.to_thread(path.read_bytes)
    return bool(image.data)


def room_for_pictures(sees: bool, window_tokens: int) -> int:
    return min(MAX_PICTURES, max(1, window_tokens // 2 // _LARGEST_TOKENS)) if sees else 0


@dataclass(slots=True)
class PicturesInView:
    """It edits the conversation's messages. A method that returns True has changed one that was sent."""

    messages: list[Message]
    room: int  # 0 for a model that cannot see
    _places: dict[int, int] = field(default_factory=dict)  # of messages with pictures, each with its request
    _requests: int = 0

    @property
    def images(self) -> list[Image]:
        return [image for place in self._places for image in self._at(place)]

    def begin_request(self) -> bool:
        self._requests += 1
        return self._put_away([at for at, it in self._places.items() if self._requests - it > MAX_FOLLOW_UPS])

    def admit(self, start: int) -> bool:
        """Those of the messages from `start` on, which the model gets together."""
        earlier = list(self._places)
        free = self.room
        for place in range(start, len(self.messages)):
            if len(self._at(place)) > free:
                self._hide(place, _NO_ROOM if self.room else CANNOT_SEE, keep=free)
            if count := len(self._at(place)):
                self._places[place] = self._requests
                free -= count
        if len(self.images) <= self.room:
            return False
        spare = min(free, self.room // 2)  # far enough below, that the next picture breaks nothing
        while earlier and (spare := spare - len(self._at(earlier[-1]))) >= 0:
            earlier.pop()
        return self._put_away(earlier)

    async def load(self, files: Files) -> bool:
        lost = [at for at in self._places if not all([await load(it, files) for it in self._at(at)])]
        return self._put_away(lost, _LOST)

    def _put_away(self, places: list[int], why: str = _PUT_AWAY) -> bool:
        for place in places:
            self._hide(place, why)
            del self._places[place]
        return bool(places)

    def _hide(self, place: int, why: str, keep: int = 0) -> None:
        self.messages[place] = without_images(self.messages[place], why, keep)

    def _at(self, place: int) -> tuple[Image, ...]:
        message = self.messages[place]
        return () if isinstance(message, Reply) else message.images

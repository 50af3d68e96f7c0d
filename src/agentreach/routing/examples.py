"""The examples that routing learns from: requests, with the tools that served them.

An example names its task and holds none of its text, so pruning the task leaves nothing to read.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from agentreach.core.codec import digest
from agentreach.core.errors import NotFound
from agentreach.store import journal
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind

MAX_EXAMPLES = 5  # of one tool
MAX_REQUEST_CHARACTERS = 4000  # a longer one is mostly pasted data
_RENEWAL_SECONDS = 3600  # a busy tool must not cost a write and an embedding for every task
_MAX_RECENT = 200


class StoredExample(Struct, frozen=True, omit_defaults=True):
    tool: str
    key: str  # the same for the same request
    serial: int
    at: float
    task_id: str = ""
    request: str = ""  # only of a correction that an admin typed
    correction: bool = False


class Head(Struct, frozen=True):
    """How far the examples have come."""

    serial: int = 0
    recent: tuple[str, ...] = ()  # the tools of the latest, so that catching up need not read all
    withdrawn: int = 0


class Example(NamedTuple):
    """A request that led to a successful call of the tool, or for which a person named the tool."""

    request: str
    tool: str
    correction: bool = False


class Examples:
    """Each method is part of the caller's transaction."""

    def __init__(self, app: str) -> None:
        self._stored = Documents(app, Kind.TOOL_EXAMPLE, StoredExample)
        self._head = Documents(app, Kind.TOOL_EXAMPLE_HEAD, Head)

    def head(self, tx: Transaction) -> Head:
        return self._head.get(tx, "") or Head()

    def add_use(self, tx: Transaction, request: str, task_id: str, tools: Iterable[str], now: float) -> None:
        key = _key_of(request)
        for tool in tools:
            kept = self._stored.of(tx, tool)
            if len(kept) >= MAX_EXAMPLES and now < max(each.at for each in kept) + _RENEWAL_SECONDS:
                continue
            # The same request again tells nothing new, unless the task that it names has been pruned.
            if not any(each.key == key and _text(tx, each) for each in kept):
                self._add(tx, StoredExample(tool, key, self.head(tx).serial + 1, now, task_id))

    def add_correction(
        self, tx: Transaction, request: str, task_id: str, tools: Sequence[str], now: float
    ) -> list[str]:
        """Returns the other tools that had this request as an example. They lose it."""
        key = _key_of(request)
        wrong = [each.tool for each in self._stored.all(tx) if each.key == key and each.tool not in tools]
        for tool in wrong:
            self._stored.delete(tx, key, tool)
        head = self.head(tx)
        self._head.put(tx, "", Head(head.serial, head.recent, head.withdrawn + len(wrong)))
        for tool in tools:
            serial = self.head(tx).serial + 1
            self._add(tx, StoredExample(tool, key, serial, now, task_id, "" if task_id else request, True))
        return wrong

    def after(self, tx: Transaction, seen: Head) -> tuple[Head, list[Example]]:
        """Oldest first. If any was withdrawn since `seen`, all of them."""
        head = self.head(tx)
        serial = seen.serial if seen.withdrawn == head.withdrawn and seen.serial <= head.serial else 0
        if 0 < head.serial - serial <= len(head.recent):
            tools = set(head.recent[serial - head.serial :])
            found = [each for tool in tools for each in self._stored.of(tx, tool)]
        else:
            found = self._stored.all(tx)
        new = sorted((each for each in found if each.serial > serial), key=lambda each: each.serial)
        return head, [Example(request, it.tool, it.correction) for it in new if (request := _text(tx, it))]

    def _add(self, tx: Transaction, new: StoredExample) -> None:
        """The oldest makes room, but no correction does for a plain example."""
        others = [each for each in self._stored.of(tx, new.tool) if each.key != new.key]
        if len(others) >= MAX_EXAMPLES:
            least = min(
                [*others, new], key=lambda each: (bool(_text(tx, each)), each.correction, each.serial)
            )
            if least is new:
                return
            self._stored.delete(tx, least.key, least.tool)
        self._stored.put(tx, new.key, new, new.tool)
        head = self.head(tx)
        self._head.put(tx, "", Head(new.serial, (*head.recent, new.tool)[-_MAX_RECENT:], head.withdrawn))


def _key_of(request: str) -> str:
    return digest(request.casefold().split())[:12]


def _text(tx: Transaction, example: StoredExample) -> str:
    with suppress(NotFound):
        return example.request or journal.first_event(tx, example.task_id).request
    return ""

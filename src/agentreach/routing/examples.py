"""The examples that routing learns from: requests, with the tools that served them.

An example names its task and holds none of its text, so pruning the task leaves nothing to read.
A correction is an example that stays until a person removes it, and puts its tool first for its request.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.codec import digest
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.views import moment
from agentreach.i18n import phrase
from agentreach.store import journal
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind

MAX_EXAMPLES = 5  # of one tool
MAX_CORRECTIONS = 500  # of one tool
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
    by: str = ""  # who made the correction; 0.1.0 did not note it


class Head(Struct, frozen=True):
    """How far the examples have come."""

    serial: int = 0
    recent: tuple[str, ...] = ()  # the tools of the latest, so that catching up need not read all
    withdrawn: int = 0
    corrected: int = 0  # how often the corrections have changed


class Correction(Struct, frozen=True):
    id: str
    request: str | None  # None once its task is pruned
    tools: list[str]
    by: str | None
    time: datetime
    task_id: str | None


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
        key = key_of(request)
        for tool in tools:
            kept = self._stored.of(tx, tool)
            if len(kept) >= MAX_EXAMPLES and now < max(each.at for each in kept) + _RENEWAL_SECONDS:
                continue
            # The same request again tells nothing new, unless the task that it names has been pruned.
            if not any(each.key == key and (each.correction or _text(tx, each)) for each in kept):
                self._add(tx, StoredExample(tool, key, self.head(tx).serial + 1, now, task_id))

    def add_correction(
        self, tx: Transaction, request: str, task_id: str, tools: Sequence[str], by: str, now: float
    ) -> list[str]:
        """Returns the other tools that had this request as an example. They lose it."""
        key = key_of(request)
        wrong = [each for each in self._stored.all(tx) if each.key == key and each.tool not in tools]
        self._withdraw(tx, wrong)
        for tool in tools:
            if sum(it.correction and it.key != key for it in self._stored.of(tx, tool)) >= MAX_CORRECTIONS:
                raise ReachError(phrase("routing.too_many_corrections", tool=tool, limit=MAX_CORRECTIONS))
            serial = self.head(tx).serial + 1
            self._add(
                tx, StoredExample(tool, key, serial, now, task_id, "" if task_id else request, True, by)
            )
        return [each.tool for each in wrong]

    def remove_correction(self, tx: Transaction, key: str) -> None:
        self._withdraw(tx, self._corrected(tx).get(key, []))

    def corrections(self, tx: Transaction) -> list[Correction]:
        """Newest first."""
        return [_as_correction(tx, it) for it in reversed(self._corrected(tx).values())]

    def correction(self, tx: Transaction, key: str) -> Correction | None:
        examples = self._corrected(tx).get(key)
        return _as_correction(tx, examples) if examples else None

    def corrected_tools(self, tx: Transaction) -> dict[str, list[str]]:
        """By the key of each request."""
        return {key: [it.tool for it in examples] for key, examples in self._corrected(tx).items()}

    def _corrected(self, tx: Transaction) -> dict[str, list[StoredExample]]:
        found: dict[str, list[StoredExample]] = {}
        for each in sorted(self._stored.all(tx), key=lambda each: each.serial):
            if each.correction:
                found.setdefault(each.key, []).append(each)
        return found

    def _withdraw(self, tx: Transaction, examples: Sequence[StoredExample]) -> None:
        for each in examples:
            self._stored.delete(tx, each.key, each.tool)
        head = self.head(tx)
        self._head.put(
            tx, "", replace(head, withdrawn=head.withdrawn + len(examples), corrected=head.corrected + 1)
        )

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
        """The oldest plain example makes room. A correction never does."""
        others = [each for each in self._stored.of(tx, new.tool) if each.key != new.key]
        plain = [each for each in others if not each.correction]
        teaching = (each for each in others if not each.correction or _text(tx, each))
        if len(list(islice(teaching, MAX_EXAMPLES))) == MAX_EXAMPLES:
            if plain:
                least = min(plain, key=lambda each: (bool(_text(tx, each)), each.serial))
                self._stored.delete(tx, least.key, least.tool)
            elif not new.correction:
                return
        self._stored.put(tx, new.key, new, new.tool)
        head = self.head(tx)
        self._head.put(
            tx, "", replace(head, serial=new.serial, recent=(*head.recent, new.tool)[-_MAX_RECENT:])
        )


def _as_correction(tx: Transaction, examples: Sequence[StoredExample]) -> Correction:
    last = examples[-1]
    tools = [each.tool for each in examples]
    return Correction(
        last.key, _text(tx, last) or None, tools, last.by or None, moment(last.at), last.task_id or None
    )


def key_of(request: str) -> str:
    return digest(request.casefold().split())[:12]


def _text(tx: Transaction, example: StoredExample) -> str:
    with suppress(NotFound):
        return example.request or journal.first_event(tx, example.task_id).request
    return ""

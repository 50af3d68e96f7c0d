"""A card: what a person is shown of one wait, or of a turn's similar calls, to make one decision."""

from typing import Any, Literal

from msgspec import Struct, structs

from agentreach.core import codec
from agentreach.core.views import wait_json
from agentreach.core.waits import Wait


class CardData(Struct, frozen=True):
    """Rows or a file behind a call, which can be read in full."""

    name: str  # its place in the arguments or the preview, such as "attachments.0" or "preview.before"
    kind: Literal["table", "file"]
    rows: int | None = None
    file: str | None = None


class CardCall(Struct, frozen=True):
    wait: Wait  # with the preview and the number of records that the card shows
    seen: str  # names the state that is shown; an approval that quotes it is good for no other
    is_fresh: bool = False
    problem: str = ""  # why the preview could not be taken again
    data: tuple[CardData, ...] = ()
    obstacle: str = ""  # why it would be denied even if it were approved


def splittable(wait: Wait) -> tuple[str, int] | None:
    """The name and the length of the one list in a call's arguments of which a part can be approved."""
    lists = {name: size for name, value in (wait.arguments or {}).items() if (size := _length(value))}
    # Of several lists, the batch is the one that has an item for each record.
    found = [
        (name, size) for name, size in lists.items() if size > 1 and (len(lists) == 1 or size == wait.records)
    ]
    return found[0] if len(found) == 1 else None


def is_described(argument: Any) -> bool:
    """Whether a card shows it only by its handle, its size and its hash, since it is large."""
    return isinstance(argument, dict) and {"handle", "sha256"} <= argument.keys()


def _length(value: Any) -> int:
    if is_described(value):
        size = value.get("rows", value.get("items"))
        return size if type(size) is int else 0
    return len(value) if isinstance(value, list) else 0


class Card(Struct, frozen=True):
    calls: list[CardCall]  # in the order in which they would run
    request: str  # as the requester made it
    agent_request: str | None = None  # what the agent that made the calls was asked, if one did

    @property
    def id(self) -> str:
        return self.calls[0].wait.id

    @property
    def waits(self) -> list[Wait]:
        return [call.wait for call in self.calls]

    @property
    def seen(self) -> dict[str, str]:
        """By the id of each wait."""
        return {call.wait.id: call.seen for call in self.calls}

    @property
    def place(self) -> tuple[float, str]:
        """Where it stands in a list of cards."""
        return min((wait.opened_at, wait.id) for wait in self.waits)

    @property
    def version(self) -> str:
        """Stands for every call's `seen`, and is short enough to type."""
        halves = [(it.wait.id, *it.seen.replace(".", ":").split(":"), "") for it in self.calls]
        return "".join(codec.digest([(*it[:2], it[half]) for it in halves])[:6] for half in (2, 3))

    def has_version(self, version: str) -> bool:
        """As with a fingerprint, one half that matches is enough."""
        return version[:6] == self.version[:6] or version[6:] == self.version[6:]

    def to_json(self) -> dict[str, Any]:
        calls = [
            structs.asdict(call)
            | {
                "wait": wait_json(call.wait),
                "problem": codec.to_builtins(call.problem),
                "obstacle": codec.to_builtins(call.obstacle),
                "data": list(map(structs.asdict, call.data)),
            }
            for call in self.calls
        ]
        return {"id": self.id, **structs.asdict(self), "calls": calls}

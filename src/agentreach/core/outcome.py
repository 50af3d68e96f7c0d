"""How a call ended, and what is kept of its result."""

import mimetypes
from typing import Any, Literal

from msgspec import Struct

OutcomeStatus = Literal["success", "error", "timeout", "denied", "unknown"]
# Who says so: the handler, the pipeline, policy, the cache, a `reconcile` hook or a person.
OutcomeSource = Literal["tool", "runtime", "policy", "cache", "reconcile", "person"]

MAX_PICTURES = 20  # with one request or result, and in a prompt


class Outcome(Struct, frozen=True, omit_defaults=True):
    """What the caller is told. A result is whole in `data`, or described by `summary`."""

    status: OutcomeStatus
    code: str = "ok"
    message: str = ""
    retryable: bool = False
    source: OutcomeSource = "tool"
    handle: str | None = None
    data: Any = None
    summary: Any = None
    restricted_to: tuple[tuple[str, ...], ...] = ()  # another reader needs one role of each group

    @property
    def succeeded(self) -> bool:
        return self.status == "success"


def refusal(code: str, message: str, retryable: bool = False) -> Outcome:
    """The pipeline turned the call back before the handler ran."""
    return Outcome("error", code, message, retryable, "runtime")


def denial(code: str, message: str, source: OutcomeSource = "policy") -> Outcome:
    return Outcome("denied", code, message, source=source)


class Picture(Struct, frozen=True, omit_defaults=True):
    """An image or a page, in the size and format that models take. It is a file of its task."""

    file: str
    name: str  # of the file that it comes from
    media_type: str
    width: int
    height: int
    page: int = 0  # if that file has pages


class Stored(Struct, frozen=True, omit_defaults=True):
    """Where the whole result is: in the outcome's `data`, in a row of its own, or in a file."""

    kind: Literal["table", "text", "json", "file"]
    size_bytes: int
    sha256: str
    in_row: bool = False
    file: str = ""
    rows: int = 0
    columns: dict[str, str] = {}  # each with its type
    name: str = ""  # of a file
    is_scrubbed: bool = False  # whether a credential was taken out of it
    has_placeholder: bool = False  # whether "[redacted]" stands in it, whoever put it there
    pictures: tuple[Picture, ...] = ()  # that go to the model with it
    unshown: str = ""  # tells the model which pictures it does not get, and why

    @property
    def file_facts(self) -> dict[str, Any]:
        return {"file": self.name, "type": mimetypes.guess_type(self.name)[0], "bytes": self.size_bytes}

"""The shapes of answers, for the OpenAPI document. Where the library has a type, it is that type."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from agentreach.api import types
from agentreach.core import cards, grants, money, outcome, receipts, views, waits
from agentreach.core.events import Status

T = TypeVar("T")

COMPONENTS = "x-components"  # where a response keeps its schemas until the document gathers them


def answer(shape: Any, description: str) -> dict[str, Any]:
    """An entry of a route's `responses`."""
    (schema,), components = msgspec.json.schema_components(
        [shape], ref_template="#/components/schemas/{name}"
    )
    return {
        "description": description,
        "content": {"application/json": {"schema": schema}},
        COMPONENTS: components,
    }


def ok(shape: Any, description: str) -> dict[int | str, dict[str, Any]]:
    return {200: answer(shape, description)}


def _reshaped(struct: type[Struct], *without: str, **changed: Any) -> Any:
    """The struct's fields, all of them present, with some changed or added."""
    fields = {
        field.encode_name: field.type for field in msgspec.structs.fields(struct) if field.name not in without
    }
    return msgspec.defstruct(struct.__name__, list((fields | changed).items()))


Outcome = _reshaped(outcome.Outcome, "restricted_to")
Wait = _reshaped(
    waits.Wait,
    *waits.INTERNAL_FIELDS,
    task_id=str,
    decisions=list[str],
    opened_at=datetime,
    deadline=datetime | None,
)
CardCall = _reshaped(cards.CardCall, wait=Wait)
Card = _reshaped(cards.Card, id=str, calls=list[CardCall])  # type: ignore[valid-type]
Cost = _reshaped(money.Cost, amount=str | None, currency=str | None, amounts=dict[str, str])
CostTotal = msgspec.defstruct("CostTotal", [("name", str), ("cost", Cost)])
ReceiptEntry = _reshaped(receipts.ReceiptEntry, "facts", line=str)
Task = _reshaped(
    views.Task,
    standing=str,
    receipt=list[ReceiptEntry],  # type: ignore[valid-type]
    cost=Cost,
    waits=list[Wait],  # type: ignore[valid-type]
    outcome=Outcome | None,
)
Grant = _reshaped(
    grants.Grant,
    "edition",
    status=Literal["active", "expired", "revoked", "outdated"],
    created_at=datetime,
    expires_at=datetime,
    revoked_at=datetime | None,
)
SavedSequence = _reshaped(types.SavedSequence, saved_at=datetime)
Memory = _reshaped(types.Memory, "outside_text", created_at=datetime)
CallEnded = msgspec.defstruct("CallEnded", [("task_id", str)], bases=(Outcome,))
CallOpen = msgspec.defstruct(
    "CallOpen",
    [("task_id", str), ("status", Status), ("waits", list[Wait]), ("outcome", Outcome | None)],  # type: ignore[valid-type]
)
Undo = msgspec.defstruct("Undo", [("task", Task | None), ("left", list[types.LeftAsIs])])


class Error(Struct):
    code: str
    message: str


class Page(Struct, Generic[T]):
    """Pass `next` as `cursor` to get the next page. It is null on the last."""

    items: list[T]
    next: str | None = None


class Acknowledgement(Struct):
    task_id: str
    status: Status


class Settled(Struct):
    id: str
    task_id: str
    decision: str


class Decided(Struct):
    """The ids of the waits."""

    task_id: str
    approved: list[str]
    denied: list[str]


class Rows(Struct):
    """`next` is the `offset` of the next page, or null on the last."""

    columns: dict[str, str]
    total: int
    rows: list[dict[str, Any]]
    next: int | None


class ToolContract(Struct):
    name: str
    description: str
    risk: str
    idempotent: bool
    category: str
    version: str
    requires: list[str]
    parameters: dict[str, Any]
    returns: dict[str, Any] | None


class Erased(Struct):
    erased: int


class WebhookState(Struct):
    status: Literal["pending", "delivered", "failed"]
    attempts: int
    last_error: str | None


class Health(Struct):
    status: Literal["ok"]

"""Why a task is waiting, and the decisions that settle each kind of wait."""

import secrets
from typing import Any, Literal

from msgspec import Struct

WaitKind = Literal["approval", "outcome", "takeover", "input", "timer", "callback", "child"]
SettledBy = Literal["requester", "approver"]

MODEL_UNAVAILABLE = "model_unavailable"  # the rule of the waits during an outage

DECISIONS: dict[WaitKind, tuple[str, ...]] = {
    "approval": ("approve", "approve_part", "deny"),
    "outcome": ("done", "not_done", "retry"),
    "takeover": ("continue", "stop"),
    "input": ("answer",),
    "callback": ("answer",),
    "timer": (),
    "child": (),
}


class Wait(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    kind: WaitKind
    rule: str  # a code for the cause
    reason: str
    requested_by: str
    settler: SettledBy = "requester"  # an approver may settle either
    opened_at: float
    deadline: float | None = None
    call_id: str | None = None
    tool: str | None = None
    risk: str | None = None
    arguments: Any = None
    records: int | None = None
    preview: Any = None
    done: tuple[str, ...] = ()  # what the task has done so far, for a takeover
    child: str | None = None  # the id of its task
    binding: str = ""  # the hash of exactly what an approval allows

    @property
    def task_id(self) -> str:
        return task_of(self.id)


def open_wait(task_id: str, **fields: Any) -> Wait:
    return Wait(id=new_wait_id(task_id), **fields)


def new_wait_id(task_id: str) -> str:
    return f"{task_id}-{secrets.token_hex(3)}"


def task_of(wait_id: str) -> str:
    return wait_id.partition("-")[0]

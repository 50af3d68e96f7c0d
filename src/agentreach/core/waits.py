"""Why a task is waiting, and the decisions that settle each kind of wait."""

import secrets
from collections.abc import Hashable, Iterable
from typing import Any, Literal

from msgspec import Struct, structs

from agentreach.core.masking import mask

WaitKind = Literal["approval", "outcome", "takeover", "input", "timer", "callback", "child"]
SettledBy = Literal["requester", "approver"]

MODEL_UNAVAILABLE = "model_unavailable"  # the rule of the waits during an outage
PREVIEW_CHANGED = "preview_changed"  # the rule of an approval that is asked again
FOR_HOST = "host"  # the rule of a hosted call's wait for the agent that made it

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
    approver_role: str | None = None  # in place of `approver`. First, since the store finds waits by it
    id: str
    kind: WaitKind
    rule: str  # a code for the cause
    reason: str
    requested_by: str
    settler: SettledBy = "requester"  # an approver may settle either
    approvals: int = 1  # how many different people must approve
    approved_by: tuple[str, ...] = ()  # those who have so far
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
    batch: str = ""  # shared by a turn's approvals of one tool that opened together
    before: str = ""  # the fingerprint of its preview's "before"
    unsteady: tuple[str, ...] = ()  # the places in "before" that differ at every look

    @property
    def task_id(self) -> str:
        return task_of(self.id)

    def masked(self) -> "Wait":
        """As it is shown. The journal keeps the values, and the call runs with them."""
        return structs.replace(self, arguments=mask(self.arguments), preview=mask(self.preview))


INTERNAL_FIELDS = ("binding", "before", "unsteady")


def batches(waits: Iterable[Wait]) -> list[list[Wait]]:
    """The waits of each card, in the order of their first ones."""
    found: dict[Hashable, list[Wait]] = {}
    for wait in waits:
        found.setdefault(batch_key(wait), []).append(wait)
    return list(found.values())


def batch_key(wait: Wait) -> Hashable:
    """Equal for approvals that the same people can decide at once. Those of 0.1.0 have no `batch`."""
    deciders = (wait.settler, wait.approver_role, wait.approvals, wait.approved_by)
    return (wait.task_id, wait.tool, wait.batch, deciders) if wait.kind == "approval" else wait.id


def is_for_host(wait: Wait) -> bool:
    return wait.kind == "child" and wait.child is None


def open_wait(task_id: str, **fields: Any) -> Wait:
    return Wait(id=new_wait_id(task_id), **fields)


def new_wait_id(task_id: str) -> str:
    return f"{task_id}-{secrets.token_hex(3)}"


def task_of(wait_id: str) -> str:
    return wait_id.partition("-")[0]

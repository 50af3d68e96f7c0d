"""One call, as the events about it add up."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from agentreach.core.events import ApprovalAdded, Call, CallStarted, WaitSettled
from agentreach.core.messages import RawCall, Reply
from agentreach.core.outcome import Outcome, Stored
from agentreach.core.principal import APPROVER, Principal
from agentreach.core.receipts import ReceiptEntry
from agentreach.core.waits import Wait


class CallState(Struct, eq=False):  # a struct, since a long task's calls are copied at each load
    call: Call
    turn: "Turn"
    requested_at: float
    raw: RawCall | None = None  # if the model wrote it
    part_of: "CallState | None" = None

    # These start as the call has them. An edit, a split, a fallback or a takeover changes them.
    tool: str = ""
    contract: str = ""
    arguments: Any = None  # a dict, or the model's text
    part: tuple[str, int, int] | None = None

    attempts: int = 0
    failures: int = 0  # attempts of the present tool that failed; a crash is not the tool's failure
    running: bool = False  # an intent with no end: in flight, or lost in a crash
    in_doubt: bool = False  # an attempt of this write may have happened
    intent: CallStarted | None = None
    last_failure: Outcome | None = None
    approval: WaitSettled | None = None
    approvals: tuple[ApprovalAdded | WaitSettled, ...] = ()  # by approvers, of its present arguments
    charging_intents: tuple[CallStarted, ...] = ()  # those that added to running totals
    wait: Wait | None = None
    asked: Wait | None = None  # its latest approval, open or not
    preview: Any = None  # the latest of its present arguments, if it needed approval
    before_at_start: str | None = None  # see BeforeChanged
    values_left: tuple[str, ...] | None = None  # see ChangeSeen
    child: str | None = None
    callback: str | None = None
    decided_by: str | None = None
    outcome: Outcome | None = None
    stored: Stored | None = None
    started_at: float | None = None
    finished_at: float | None = None
    changed_by: int = 0  # the number of the last event about it
    receipt: list[ReceiptEntry] = []  # its entry, once made. Copies share it until an event changes the call

    def __post_init__(self) -> None:
        self.tool = self.call.tool
        self.contract = self.call.contract
        self.part = self.call.part
        self.arguments = self.written_arguments

    @property
    def id(self) -> str:
        return self.call.id

    @property
    def written_arguments(self) -> Any:
        return self.raw.arguments if self.raw and self.call.arguments is None else self.call.arguments

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.succeeded

    @property
    def rehearsed(self) -> bool:
        return self.outcome is not None and self.outcome.code == "dry_run"

    @property
    def handle(self) -> str | None:
        return self.outcome.handle if self.outcome else None

    @property
    def writes(self) -> bool:
        return self.intent is not None and self.intent.risk != "L0"

    @property
    def risk(self) -> str | None:
        return self.intent.risk if self.intent else self.asked.risk if self.asked else self.call.risk

    @property
    def may_have_happened(self) -> bool:
        return self.in_doubt or (self.running and self.writes)

    @property
    def degraded(self) -> bool:
        return self.tool != self.call.tool

    @property
    def charged(self) -> set[str]:
        """The running totals that it is counted in."""
        return {charge.total for intent in self.charging_intents for charge in intent.charges}

    def approvers(self, role: str | None = None) -> tuple[str, ...]:
        """Who has approved it, in that role if one is named. 0.1.0 knew only one, and stored none."""
        given = (Principal(it.by, it.roles or (APPROVER,)) for it in self.approvals)
        return tuple(dict.fromkeys(it.id for it in given if role is None or it.holds(role)))

    def before(self) -> "CallState | None":
        """The call listed just before this one in its turn."""
        position = self.turn.calls.index(self)
        return self.turn.calls[position - 1] if position else None


@dataclass(slots=True, eq=False)
class Turn:
    """A reply of the model with its calls, or a plan's calls with no reply."""

    reply: Reply | None
    prefix: str = ""
    is_from_model: bool = False
    calls: list[CallState] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the model, after the results
    returned: str = ""  # why the answer was sent back

"""The entries of a journal. Each holds only what is new, and none is ever changed."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.earlier import EarlierMessage
from agentreach.core.labels import Labels
from agentreach.core.messages import Reply
from agentreach.core.money import Cost
from agentreach.core.outcome import Outcome, Stored
from agentreach.core.principal import Origin, Principal
from agentreach.core.receipt_templates import ReceiptTemplates
from agentreach.core.waits import Wait
from agentreach.i18n import Phrase, Wording

Status = Literal["running", "waiting", "success", "failed", "cancelled"]
OPEN: tuple[Status, ...] = ("running", "waiting")
DEFAULT_QUEUE = "default"
NOTIFIER = "notify:"  # followed by a channel's name, it is the principal of its notifications
HOSTED = "hosted "  # begins the `call_key` of a task that has a `Host`


class Limits(Struct, frozen=True):
    """A task's allowance. Each `continue` at a takeover grants it again."""

    max_rounds: int = 50
    max_calls: int = 200  # attempts, so retries count
    max_tokens: int | None = None
    max_idle_rounds: int = 8  # in a row that bring nothing new
    max_cost: str | None = None  # such as "0.5 USD"


class Call(Struct, frozen=True, omit_defaults=True):
    id: str
    tool: str
    contract: str = ""  # the hash of the contract that the call was written for
    arguments: dict[str, Any] | str | None = None  # None where the model's reply holds them
    risk: str | None = None
    joins: bool = False  # may run beside the call before it
    chained: bool = False  # runs only if the call before it succeeded
    part: tuple[str, int, int] | None = None  # only these items of this argument
    undoes: tuple[str, str] | None = None  # a task, and its call
    copied: tuple[str, ...] = ()  # in a saved sequence: figures that the model took from earlier results
    redacted: bool = False  # a credential was taken out of its arguments
    labels: Labels | None = None  # of its tool


class Host(Struct, frozen=True, omit_defaults=True):
    """Of a call that another framework's agent makes. Only that agent can carry it out."""

    key: str  # the same when the framework resumes the call
    turn: str  # names the reply of the model that asked for it
    said: str = ""  # by the user, before the words that are the task's request
    contract: dict[str, Any] | None = None  # if the tool is the agent's own
    reconciles: bool = False  # whether the tool has a `reconcile` hook


class Charge(Struct, frozen=True):
    """What a call adds to a running total of policy's."""

    total: str
    amount: str  # an exact decimal
    since: float  # when the total's period began


class Entry(Struct, kw_only=True, omit_defaults=True, tag_field="event", tag=True):
    at: float = 0  # set when the event is recorded
    wording: Wording | None = None  # the keys and values of its message, by which that is translated

    def _worded(self, message: str) -> str:
        """A new entry takes the wording from its message. One that is read back returns it to the message."""
        if isinstance(message, Phrase):
            self.wording = message.wording
            return message
        return Phrase.of(message, self.wording) if self.wording else message


class OutcomeEntry(Entry):
    call_id: str
    outcome: Outcome

    def __post_init__(self) -> None:
        if (message := self.outcome.message) and (worded := self._worded(message)) is not message:
            self.outcome = replace(self.outcome, message=worded)


class TaskStarted(Entry):
    request: str
    app: str
    principal: Principal
    origin: Origin
    limits: Limits
    session: str | None = None
    trigger: str | None = None
    hops: int = 0  # how many tasks in a row have triggered each other to get here
    data: Any = None  # reaches the model as a result
    # Where there are agents, a task shares its handles, marks and counts with its children.
    scope: str | None = None
    root: str | None = None
    parent: str | None = None  # the task that it works for, or undoes
    parent_wait: str | None = None
    depth: int = 0
    agent: str | None = None
    instructions: str | None = None
    tools: tuple[str, ...] | None = None  # if it may use only these
    plan: tuple[Call, ...] | None = None  # calls to run with no model
    force_tool: str | None = None
    output: dict[str, Any] | None = None  # the schema of a typed answer
    dry_run: bool = False
    outside_text: bool = False
    by_model: bool = False  # a model wrote the request or the arguments, and no person confirmed them
    webhook: str | None = None
    redacted: bool = False  # a credential was taken out of the request or its data
    timezone: str | None = None  # an IANA name; None is the zone of the host that runs the task
    host: Host | None = None
    deps: Any = None  # the application's own JSON, from which tools' dependencies are made
    model: str | None = None  # only its name, so no key is stored
    added_instructions: str = ""  # follow the app's or the agent's
    history: tuple[EarlierMessage, ...] = ()
    history_until: float | None = None  # when its session's last task ended, if the clock has since gone back
    files: tuple[Stored, ...] = ()  # that came with the request
    memories: bool = True  # whether the model is told its principal's

    @property
    def is_notification(self) -> bool:
        return self.trigger == self.principal.id and self.principal.id.startswith(NOTIFIER)


class FilesReceived(Entry):
    """The request's files have taken their handles, which the tasks of a session number in turn."""

    handles: tuple[str, ...]


class TaskPaused(Entry):
    """Nothing can go on until a wait is settled."""


class CancelRequested(Entry):
    by: str


class TaskEnded(Entry):
    status: Literal["success", "failed", "cancelled"]
    result: Any = None
    code: str = ""
    message: str = ""
    unverified: tuple[str, ...] = ()
    sources: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        self.message = self._worded(self.message)


class ToolsOffered(Entry):
    """These tools are listed at the start of each request to the model."""

    names: tuple[str, ...]


class ToolsFound(Entry):
    """These tools are described to the model in the result of a call or, with no call, after the request."""

    names: tuple[str, ...]
    call_id: str = ""


class AccessGranted(Entry):
    """For this task, the principal may use a tool that its roles do not allow."""

    tool: str


class PrincipalChanged(Entry):
    """The principal's roles have changed since the task began, or its key is revoked."""

    principal: Principal


class ModelReplied(Entry):
    reply: Reply
    calls: tuple[Call, ...] = ()  # one for each of the reply's
    seconds: float = 0
    prefix: str = ""  # a hash of the system text, tools, notes and compaction that the model was given
    estimated_tokens: int = 0  # our guess for the request, to be set against the provider's count
    window_tokens: int = 0
    cost: Cost | None = None  # at the prices of that moment
    day: str = ""  # in the app's time zone, for the totals
    budgeted: bool = False  # whether a principal's or a trigger's budget covers it
    pictures: tuple[str, ...] = ()  # the handles whose pictures the model saw in this request


class ModelFailed(Entry):
    """The model gave no reply. A wait, or the end of the task, follows."""

    code: str
    model: str
    seconds: float = 0


class Digest(Struct, frozen=True, omit_defaults=True):
    """What survives of history that no longer fits."""

    said: tuple[str, ...] = ()  # by people: earlier requests, answers, advice, reasons for a denial
    noted: tuple[str, ...] = ()  # by the model
    counts: dict[str, int] = {}  # successful calls, by tool
    writes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    last_handle: int = 0


class HistoryCompacted(Entry):
    """From here on the model is sent less. Each replaces the one before."""

    folded: int  # results of this many turns, and of earlier tasks, shrink to their handles
    dropped: int = 0  # this many turns, and earlier tasks, give way to the digest
    digest: Digest | None = None
    window_tokens: int | None = None  # learned from a provider's overflow error


class OutsideTextSeen(Entry):
    """The model was given text that a task wrote after reading outside text."""


class AnswerReturned(Entry):
    """The answer went back to the model."""

    code: str
    feedback: str


class CallsAdded(Entry):
    """Calls that stand in for a part of another, and run right after it."""

    call_id: str
    calls: tuple[Call, ...]


class CallStarted(Entry):
    """The intent: committed before the handler runs, once for each attempt."""

    call_id: str
    tool: str
    risk: str
    arguments: dict[str, Any]  # resolved
    handle: str | None = None
    outside_text: bool = False
    binding: str = ""  # of a write: the hash of its contract and arguments
    effect: str = ""  # of a write: the same hash for any call that would do the same
    records: int = 0
    rows_out: int = 0  # that it sends to an outside destination
    grant: str | None = None
    rule: str = ""  # the name of the app's rule that let it run unasked
    charges: tuple[Charge, ...] = ()
    callback: str | None = None  # the call that waits for this one's outside job
    machine: str = ""  # in a cluster, where a write with a `reconcile` hook was made
    receipt: ReceiptTemplates | None = None  # how its tool words a success


class CallProgressed(Entry):
    call_id: str
    message: str
    queue: str | None = None  # if the call has begun to wait for a worker of this queue

    def __post_init__(self) -> None:
        self.message = self._worded(self.message)


class NoteKept(Entry):
    """By a handler, for itself."""

    name: str
    text: str


class AttemptFailed(OutcomeEntry):
    """An attempt ended without ending the call."""


class CallDiverted(Entry):
    """The call goes to its tool's fallback."""

    call_id: str
    tool: str
    outcome: Outcome

    def __post_init__(self) -> None:
        self.outcome = replace(self.outcome, message=self._worded(self.outcome.message))


class CallFinished(OutcomeEntry):
    stored: Stored | None = None


class WaitOpened(Entry):
    wait: Wait
    cost: Cost | None = None  # at a budget's takeover: of the whole tree so far

    def __post_init__(self) -> None:
        if (worded := self._worded(self.wait.reason)) is not self.wait.reason:
            self.wait = replace(self.wait, reason=worded)


class PreviewTaken(Entry):
    """The preview of a call as it is approved, where that is not the one that its wait holds."""

    call_id: str
    preview: Any = None


class BeforeChanged(Entry):
    """The "before" of a call's preview had changed by the time that its turn's first approved write began."""

    call_id: str
    before: str  # its fingerprint then


class ChangeSeen(Entry):
    """What an approved write has left in the "before" of its own preview."""

    call_id: str
    values: tuple[str, ...]  # as hashes


class ApprovalAdded(Entry):
    """One of the approvals that a wait needs, but not the last. The wait stays open."""

    wait_id: str
    by: str
    roles: tuple[str, ...]
    before: str = ""
    records: int = 0


class WaitSettled(Entry):
    wait_id: str
    decision: str  # also "expired", "ended" and "cancelled"
    by: str
    value: Any = None
    by_approver: bool = False
    roles: tuple[str, ...] = ()  # in which an approval is given; a requester's own has none
    # What an approval allows, which after an edit is not what was asked.
    binding: str = ""
    records: int = 0
    part: tuple[str, int, int] | None = None
    before: str = ""  # the fingerprint of the "before" that the person saw
    # What a child has used.
    calls: int = 0
    tokens: int = 0


Event = (
    TaskStarted
    | FilesReceived
    | TaskPaused
    | CancelRequested
    | TaskEnded
    | ToolsOffered
    | ToolsFound
    | AccessGranted
    | PrincipalChanged
    | ModelReplied
    | ModelFailed
    | HistoryCompacted
    | OutsideTextSeen
    | AnswerReturned
    | CallsAdded
    | CallStarted
    | CallProgressed
    | NoteKept
    | AttemptFailed
    | CallDiverted
    | CallFinished
    | WaitOpened
    | PreviewTaken
    | BeforeChanged
    | ChangeSeen
    | ApprovalAdded
    | WaitSettled
)

_LEADS_TO: dict[type, Status] = {TaskPaused: "waiting", WaitSettled: "running", CancelRequested: "running"}


def status_after(status: Status, event: Event) -> Status:
    if status not in OPEN:
        return status
    return event.status if type(event) is TaskEnded else _LEADS_TO.get(type(event), status)

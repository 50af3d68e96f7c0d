"""A task's state: a fold over its journal.

Events come from the task's owner and from outside it (a settle, a cancel, a late result), so an
event about a call that has ended in the meantime changes nothing.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, fields

from msgspec.structs import replace

from agentreach.core.calls import CallState, Turn
from agentreach.core.codec import as_text, to_text
from agentreach.core.events import (
    OPEN,
    AccessGranted,
    AnswerReturned,
    ApprovalAdded,
    AttemptFailed,
    BeforeChanged,
    Call,
    CallDiverted,
    CallFinished,
    CallsAdded,
    CallStarted,
    CancelRequested,
    ChangeSeen,
    Event,
    FilesReceived,
    HistoryCompacted,
    ModelFailed,
    ModelReplied,
    NoteKept,
    OutsideTextSeen,
    PreviewTaken,
    PrincipalChanged,
    Status,
    TaskEnded,
    TaskPaused,
    TaskStarted,
    ToolsFound,
    ToolsOffered,
    WaitOpened,
    WaitSettled,
    status_after,
)
from agentreach.core.messages import Usage
from agentreach.core.outcome import Outcome
from agentreach.core.principal import Principal
from agentreach.core.waits import MODEL_UNAVAILABLE, PREVIEW_CHANGED, SettledBy, Wait

UPLOAD = "upload"  # stands where a tool's name would, for a file that came with the request
POLLING_SECONDS = 5  # a call that takes this long may be waiting for something, so it can be repeated


@dataclass(slots=True)
class Spent:
    """How much of its allowance a task has used."""

    rounds: int = 0
    calls: int = 0
    tokens: int = 0
    idle_rounds: int = 0  # since a call last brought something new
    failed_rounds: int = 0  # since that was a success


@dataclass(slots=True)
class Outage:
    """The model's failures since its last reply, or since a person said to continue."""

    failures: int = 0
    seconds: float = 0  # of requests and pauses, so that time in which no worker ran does not count


@dataclass(slots=True, eq=False)
class TaskState:
    id: str
    started: TaskStarted  # with its principal as it is now
    events: list[Event] = field(default_factory=list)  # those that are folded in
    status: Status = "running"
    updated_at: float = 0
    working_seconds: float = 0
    ended: TaskEnded | None = None
    cancelling: bool = False
    pauses: int = 0
    turns: list[Turn] = field(default_factory=list)
    calls: dict[str, CallState] = field(default_factory=dict)
    diversions: list[tuple[CallState, CallDiverted]] = field(default_factory=list)  # each call as it was
    waits: dict[str, Wait] = field(default_factory=dict)  # the open ones
    settled: dict[str, WaitSettled] = field(default_factory=dict)
    handles: dict[str, CallState] = field(default_factory=dict)
    last_handle: int = 0
    uploads: tuple[CallState, ...] = ()  # the request's files: results that no call in `calls` gave
    notes: dict[str, str] = field(default_factory=dict)
    offered: list[str] = field(default_factory=list)
    found: dict[str, tuple[str, ...]] = field(default_factory=dict)  # tools, by the call that found them
    granted_tools: set[str] = field(default_factory=set)
    succeeded_tools: set[str] = field(default_factory=set)
    compaction: HistoryCompacted | None = None
    window_tokens: int = 0  # of the model, once it has replied
    tokens_per_estimate: float = 1
    usage: Usage = field(default_factory=Usage)
    spent: Spent = field(default_factory=Spent)
    outage: Outage = field(default_factory=Outage)
    # What policy counts.
    outside_text: bool = False
    records: int = 0
    effects: dict[str, str] = field(default_factory=dict)  # writes that succeeded, with their call ids
    sensitive_calls_at: list[float] = field(default_factory=list)
    first_principal: Principal = field(init=False)
    _seen: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.events.append(self.started)
        self.first_principal = self.started.principal
        self.updated_at = self.started.at
        # Whoever hands a file over has seldom written it. The request itself stays their own words.
        self.outside_text = self.started.outside_text or bool(self.started.files)
        if self.started.plan is not None:
            turn = Turn(None)
            self.turns.append(turn)
            self._add(turn, 0, [CallState(call, turn, self.started.at) for call in self.started.plan])

    @property
    def seq(self) -> int:
        return len(self.events)

    @property
    def is_open(self) -> bool:
        return self.status in OPEN

    @property
    def session_key(self) -> str | None:
        return session_key(self.started)

    @property
    def root(self) -> str:
        return self.started.root or self.id

    @property
    def is_single_call(self) -> bool:
        """It has no model, and nothing follows its one call."""
        return self.started.plan is not None and len(self.calls) == 1

    @property
    def overseer(self) -> SettledBy:
        """Who decides when the task cannot go on by itself. An automatic one has no person behind it."""
        return "approver" if self.started.origin == "automatic" else "requester"

    def unfinished(self) -> list[CallState]:
        return [call for call in self.turns[-1].calls if call.outcome is None] if self.turns else []

    def next_call_id(self, offset: int = 0) -> str:
        return f"c{len(self.calls) + offset + 1}"

    def is_from_model(self, event: ModelReplied) -> bool:
        """In a task with data, the first turn is the runtime's own: it reads that data."""
        return self.started.data is None or (bool(self.turns) and event.reply != self.turns[0].reply)

    def after(self, halt: TaskEnded | TaskPaused) -> "TaskState":
        """A copy to read from. These events change no call, so it shares the calls."""
        state = copy(self)
        state.events = [*self.events]
        state.apply(halt)
        return state

    def fork(self) -> "TaskState":
        """A copy that events can be applied to. It shares only the events, which nothing changes."""
        state = copy(self)
        for it in fields(self):
            setattr(state, it.name, copy(getattr(self, it.name)))
        calls = state.calls = {call_id: copy(call) for call_id, call in self.calls.items()}
        state.handles = {handle: calls.get(call.call.id, call) for handle, call in self.handles.items()}
        state.turns = [copy(turn) for turn in self.turns]
        for turn in state.turns:
            turn.notes = [*turn.notes]
            turn.calls = [calls[call.call.id] for call in turn.calls]
            for call in turn.calls:
                call.turn = turn
                call.part_of = call.part_of and calls[call.part_of.id]
        return state

    def apply(self, event: Event) -> None:
        self.events.append(event)
        self.working_seconds += event.at - self.updated_at if self.status == "running" else 0
        self.updated_at = event.at
        self.status = status_after(self.status, event)
        match event:
            case CallStarted():
                self._start(self._to_change(event.call_id), event)
            case CallFinished():
                self._finish(self._to_change(event.call_id), event)
            case ModelReplied():
                self._reply(event)
            case ModelFailed():
                self.outage.failures += 1
                self.outage.seconds += event.seconds
            case AttemptFailed() | CallDiverted():
                self._fail(self._to_change(event.call_id), event)
            case CallsAdded():
                whole = self.calls[event.call_id]
                root = whole.part_of or whole
                added = [CallState(call, whole.turn, event.at, part_of=root) for call in event.calls]
                self._add(whole.turn, whole.turn.calls.index(whole) + 1, added)
            case WaitOpened(wait=wait):
                self.waits[wait.id] = wait
                if wait.call_id in self.calls:
                    call = self._to_change(wait.call_id)
                    call.wait = wait
                    if wait.kind == "approval":
                        call.asked = wait
                        call.preview = wait.preview
                    call.child = wait.child
                    call.running = False
                    if wait.rule == PREVIEW_CHANGED:
                        call.approval = None
                        call.approvals = ()
                        call.before_at_start = None
            case ApprovalAdded():
                self._add_approval(self.waits[event.wait_id], event)
            case WaitSettled():
                self._settle(self.waits.pop(event.wait_id), event)
            case TaskPaused():
                self.pauses += 1
            case PreviewTaken():
                self._to_change(event.call_id).preview = event.preview
            case BeforeChanged():
                self.calls[event.call_id].before_at_start = event.before
            case ChangeSeen():
                self.calls[event.call_id].values_left = event.values
            case AnswerReturned():
                self.turns[-1].returned = event.code
                self.turns[-1].notes.append(event.feedback)
            case ToolsOffered():
                self.offered += [name for name in event.names if name not in self.offered]
            case ToolsFound():
                self.found[event.call_id] = event.names
            case HistoryCompacted():
                self.compaction = event
            case OutsideTextSeen():
                self.outside_text = True
            case FilesReceived():
                self._receive(event)
            case NoteKept():
                self.notes[event.name] = event.text
            case AccessGranted():
                self.granted_tools.add(event.tool)
            case PrincipalChanged():
                self.started = replace(self.started, principal=event.principal)
            case CancelRequested():
                self.cancelling = True
            case TaskEnded():
                self.ended = event

    def _add(self, turn: Turn, position: int, calls: list[CallState]) -> None:
        turn.calls[position:position] = calls
        for call in calls:
            self.calls[call.id] = call
            call.changed_by = self.seq

    def _to_change(self, call_id: str) -> CallState:
        call = self.calls[call_id]
        call.changed_by = self.seq
        call.receipt = []
        return call

    def _receive(self, event: FilesReceived) -> None:
        for handle, stored in zip(event.handles, self.started.files, strict=True):
            upload = CallState(Call(handle, UPLOAD, arguments={}), Turn(None), event.at, stored=stored)
            upload.outcome = Outcome("success", source="person", handle=handle, data=stored.file_facts)
            self.uploads += (upload,)
            self.handles[handle] = upload
            self.last_handle = handle_number(handle)

    def _reply(self, event: ModelReplied) -> None:
        turn = Turn(event.reply, event.prefix, self.is_from_model(event))
        usage = event.reply.usage
        self.turns.append(turn)
        pairs = zip(event.calls, event.reply.calls, strict=True)
        self._add(turn, 0, [CallState(call, turn, event.at, raw) for call, raw in pairs])
        self.usage += usage
        self.window_tokens = event.window_tokens
        self.outage = Outage()
        if usage.input_tokens and event.estimated_tokens:
            self.tokens_per_estimate = usage.input_tokens / event.estimated_tokens
        self.spent.rounds += turn.is_from_model
        self.spent.tokens += usage.input_tokens + usage.output_tokens or event.estimated_tokens
        self.spent.idle_rounds += 1
        self.spent.failed_rounds += 1

    def _start(self, call: CallState, intent: CallStarted) -> None:
        if call.intent is None:
            self.records += intent.records
            if intent.risk == "L2" and not intent.rule:
                self.sensitive_calls_at.append(intent.at)
        if intent.handle:
            self.last_handle = max(self.last_handle, handle_number(intent.handle))
        self.outside_text |= intent.outside_text
        self.spent.calls += 1
        if intent.charges:
            call.charging_intents += (intent,)
        call.attempts += 1
        call.intent = intent
        call.running = True
        call.callback = intent.callback
        call.started_at = call.started_at or intent.at

    def _fail(self, call: CallState, event: AttemptFailed | CallDiverted) -> None:
        if isinstance(event, CallDiverted):
            self.diversions.append((copy(call), event))
        if call.outcome is not None:
            return
        call.running = False
        call.last_failure = event.outcome
        call.in_doubt |= event.outcome.status == "unknown"
        call.failures += event.outcome.code != "interrupted"
        if isinstance(event, CallDiverted):
            self._give_back(call)
            call.tool = event.tool
            call.contract = ""
            call.failures = 0
            call.intent = None
            call.preview = None
            call.approval = None
            call.approvals = ()

    def _finish(self, call: CallState, event: CallFinished) -> None:
        if call.outcome is not None and call.outcome.status != "unknown":
            return
        outcome = call.outcome = event.outcome
        call.stored = event.stored
        call.finished_at = event.at
        call.running = False
        call.in_doubt = outcome.status == "unknown"
        self.spent.calls += call.attempts == 0
        if outcome.succeeded:
            self.succeeded_tools.add(call.tool)
            if outcome.handle:
                self.handles[outcome.handle] = call
            if call.intent and call.intent.effect:
                self.effects[call.intent.effect] = call.id
        elif not call.in_doubt:
            self._give_back(call)
        self._note_progress(call, outcome)

    def _give_back(self, call: CallState) -> None:
        """Nothing happened, so the call holds no records and, if it took the newest, no handle."""
        if call.intent:
            self.records -= call.intent.records
            if call.intent.handle == f"$r{self.last_handle}":
                self.last_handle -= 1

    def _note_progress(self, call: CallState, outcome: Outcome) -> None:
        went_well = outcome.succeeded or call.rehearsed
        if went_well or call.attempts:
            written = as_text(call.arguments)
            seen = hash((call.tool, written, call.stored.sha256 if call.stored else outcome.code))
        else:  # the same refusal is nothing new, whatever else in the arguments has changed
            seen = hash((call.tool, outcome.message))
        has_waited = went_well and call.intent and self.updated_at - call.intent.at >= POLLING_SECONDS
        if seen not in self._seen or has_waited:
            self._seen.add(seen)
            self.spent.idle_rounds = 0
            if went_well:
                self.spent.failed_rounds = 0

    def _add_approval(self, wait: Wait, event: ApprovalAdded) -> None:
        call = self._to_change(wait.call_id or "")
        call.approvals += (event,)
        call.wait = call.asked = self.waits[wait.id] = replace(
            wait, approved_by=(*wait.approved_by, event.by)
        )

    def _settle(self, wait: Wait, event: WaitSettled) -> None:
        self.settled[wait.id] = event
        call = self._to_change(wait.call_id) if wait.call_id else None
        if call:
            call.wait = None
            call.decided_by = event.by
            if wait.kind == "timer":  # polling: after a pause, the same call may give something else
                self.spent.idle_rounds = self.spent.failed_rounds = 0
        self.spent.calls += event.calls
        self.spent.tokens += event.tokens
        if wait.rule == MODEL_UNAVAILABLE and wait.deadline:
            self.outage.seconds += wait.deadline - wait.opened_at
        if event.decision == "continue":
            self.spent = Spent()
            self.outage = Outage()
            if event.value and self.turns:
                self.turns[-1].notes.append(f"Advice from the person in charge: {event.value}")
            if call:
                call.contract = ""
        elif call and event.decision == "retry":
            call.in_doubt = False
            call.failures = 0
            call.last_failure = None
        elif call and event.decision in ("approve", "approve_part"):
            call.approval = event
            if event.part or event.value is not None:  # the earlier ones were for other arguments
                call.preview = None
                call.approvals = ()
            if event.roles or event.by_approver:
                call.approvals += (event,)
            if event.part:
                call.part = event.part
            elif event.value is not None:
                call.arguments = event.value
                call.part = None


def fold(task_id: str, events: Iterable[Event]) -> TaskState:
    started, *later = events
    assert isinstance(started, TaskStarted)
    return fold_onto(TaskState(task_id, started), later)


def fold_onto(state: TaskState, events: Iterable[Event]) -> TaskState:
    for event in events:
        state.apply(event)
    return state


def session_key(started: TaskStarted) -> str | None:
    """Sessions of the same name are distinct for each app, principal and tenant."""
    if not started.session:
        return started.scope
    return to_text([started.app, *started.principal.namespace, started.session])


def handle_number(handle: str) -> int:
    return int(handle.removeprefix("$r"))

"""A task as callers see it, through every interface."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec import Struct

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.events import OPEN, CancelRequested, ModelReplied, Status
from agentreach.core.masking import mask
from agentreach.core.messages import Usage
from agentreach.core.money import UNKNOWN, Cost, total
from agentreach.core.outcome import Outcome
from agentreach.core.receipts import LineFacts, ReceiptEntry, Undone
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.waits import DECISIONS, INTERNAL_FIELDS, Wait, open_wait
from agentreach.i18n import joined, phrase, retold_as

UndoneCalls = Mapping[tuple[str, str], Undone]  # by task and call


class Task(Struct, frozen=True, rename={"id": "task_id", "request": "task"}):
    id: str
    request: str
    status: Status
    result: Any
    error: dict[str, str] | None
    receipt: list[ReceiptEntry]
    unverified: list[str]
    sources: list[dict[str, Any]]
    waits: list[Wait]
    usage: Usage
    cost: Cost
    principal: str
    origin: str
    session: str | None
    created_at: datetime
    updated_at: datetime
    outcome: Outcome | None  # of the last call, if the task has no model
    files: list[dict[str, Any]] = []  # that came with the request
    dry_run: bool = False

    @property
    def standing(self) -> str:
        """Its status, unless that alone would suggest that its work was done."""
        if self.status in OPEN or self.status == "cancelled":
            return self.status
        if self.dry_run and self.status == "success":
            return "dry_run"
        writes = [it.standing for it in self.receipt if it.risk != "L0" and it.status == "success"]
        if "undone" in writes:
            return "undone" if set(writes) == {"undone"} else "partly_undone"
        if self.status == "success" and self.receipt and all(it.status != "success" for it in self.receipt):
            return "nothing_done"
        return self.status

    def to_json(self, language: str = "en") -> dict[str, Any]:
        """`language` is that of the receipt's lines. All else is in English."""
        plain: dict[str, Any] = codec.decode(codec.encode(msgspec.structs.replace(self, receipt=[])))
        return plain | {
            "standing": self.standing,
            "receipt": [entry.to_json(language) for entry in self.receipt],
            "waits": [wait_json(wait) for wait in self.waits],
            "usage": msgspec.structs.asdict(self.usage),
            "cost": self.cost.to_json(),
            "outcome": self.outcome and outcome_json(self.outcome),
        }


def task_view(state: TaskState, *descendants: TaskState, undone: UndoneCalls | None = None) -> Task:
    started = state.started
    ended = state.ended
    tree = TaskTree(state, descendants)
    return Task(
        id=state.id,
        request=started.request,
        status=state.status,
        result=ended.result if ended else None,
        error={"code": ended.code, "message": ended.message} if ended and ended.code else None,
        receipt=[receipt_entry(task, call, undone) for task, call in calls_in_order(tree)],
        unverified=list(ended.unverified) if ended else [],
        sources=list(ended.sources) if ended else [],
        waits=open_waits(tree),
        usage=sum((task.usage for task in descendants), state.usage),
        cost=total(map(cost_of_task, tree)),
        principal=started.principal.id,
        origin=started.origin,
        session=started.session,
        created_at=moment(started.at),
        updated_at=moment(state.updated_at),
        outcome=plan_outcome(state) if started.plan else None,
        files=attached_files(state) if started.files else [],
        dry_run=started.dry_run,
    )


def attached_files(state: TaskState) -> list[dict[str, Any]]:
    """They have no handles until the task has begun."""
    pairs = zip_longest(state.started.files, state.uploads)
    return [{"handle": it and it.handle} | file.file_facts | {"sha256": file.sha256} for file, it in pairs]


def cost_of_task(state: TaskState) -> Cost:
    """Without its children. A turn that was stored with no cost has an unknown one."""
    turns = (event for event in state.events if type(event) is ModelReplied)
    return total(turn.cost or UNKNOWN for turn in turns if turn.cost or state.is_from_model(turn))


def calls_in_order(tree: TaskTree) -> Iterator[tuple[TaskState, CallState]]:
    """The calls of the root, each call of an agent followed by those of its child."""
    return _calls_under(tree.root, {task.id: task for task in tree})


def _calls_under(task: TaskState, by_id: dict[str, TaskState]) -> Iterator[tuple[TaskState, CallState]]:
    for call in (call for turn in task.turns for call in turn.calls):
        yield task, call
        if call.child in by_id:
            yield from _calls_under(by_id[call.child], by_id)


def open_waits(tree: TaskTree) -> list[Wait]:
    """In place of a wait for a child, whatever the child waits for."""
    ids = {task.id for task in tree}
    return [wait.masked() for task in tree for wait in task.waits.values() if wait.child not in ids]


def plan_outcome(state: TaskState) -> Outcome | None:
    """The outcome that stopped a plan, or else that of its last call."""
    calls = state.turns[0].calls
    stopping = (call for call in calls if not (call.succeeded or call.rehearsed))
    deciding = next(stopping, calls[-1])
    outcome = deciding.last_failure if deciding.wait and deciding.wait.kind == "outcome" else deciding.outcome
    if outcome and not outcome.succeeded and deciding.part and deciding.part[1]:
        name, start, stop = deciding.part
        note = phrase("call.about_part", first=start + 1, last=stop, name=name, done=start)
        return msgspec.structs.replace(outcome, message=joined([note, outcome.message]))
    return outcome


def canceller(state: TaskState) -> str | None:
    requests = (event.by for event in state.events if isinstance(event, CancelRequested))
    return next(requests) if state.cancelling else None


def standing(call: CallState) -> tuple[str, Outcome | None]:
    """A call's status in a receipt, and the outcome behind it."""
    if call.wait and call.in_doubt:
        return "unknown", call.last_failure
    if call.outcome:
        return call.outcome.status, call.outcome
    return "waiting" if call.wait else "running" if call.running else "pending", None


def receipt_entry(state: TaskState, call: CallState, undone: UndoneCalls | None = None) -> ReceiptEntry:
    entry = call.receipt[0] if call.receipt else _entry(state, call)
    if not (call.receipt or entry.facts.referred):  # what a reference stands for may come later
        call.receipt.append(entry)
    # The kept entry serves later readers too, so the caller gets values of its own.
    arguments, preview = codec.decode(codec.encode((entry.arguments, entry.preview)))
    undoing = undone.get((state.id, call.id)) if undone else None
    return msgspec.structs.replace(entry, arguments=arguments, preview=preview, undone=undoing)


def _entry(state: TaskState, call: CallState) -> ReceiptEntry:
    status, outcome = standing(call)
    shown = outcome.data if outcome and call.rehearsed else {}
    resolved = resolved_arguments(call)
    stated = shown.get("arguments", own_arguments(call))
    granted = call.intent and call.intent.grant and f"grant {call.intent.grant}"
    return ReceiptEntry(
        task_id=state.id,
        agent=state.started.agent,
        call_id=call.id,
        tool=call.tool,
        status=status,
        code=outcome.code if outcome else None,
        risk=call.risk,
        arguments=mask(resolved if call.intent or (call.part and resolved) else stated),
        preview=mask(shown.get("preview")),
        handle=call.handle,
        summary=phrase("receipt.dry_run") if call.rehearsed else brief(call, outcome) if outcome else "",
        approved_by=", ".join(call.approvers()) or (call.approval.by if call.approval else granted or None),
        attempts=call.attempts,
        degraded=call.degraded,
        seconds=round(call.finished_at - call.started_at, 3)
        if call.finished_at and call.started_at
        else None,
        edited_by=call.approval.by if call.approval and call.approval.value is not None else None,
        undoes=call.call.undoes,
        facts=_line_facts(state, call, resolved),
    )


def _line_facts(state: TaskState, call: CallState, resolved: Any) -> LineFacts:
    outcome = call.outcome
    labels = call.call.labels
    if not (outcome and outcome.succeeded):
        may_refer = not resolved and "$" in str(call.arguments)
        handles = state.handles if may_refer else {}
        referred = {at: it.stored for at, it in handles.items() if it.stored}
        return LineFacts(resolved=resolved, referred=referred, labels=labels)
    templates, records = (call.intent.receipt, call.intent.records) if call.intent else (None, 0)
    return LineFacts(
        templates, resolved, outcome.data, call.stored, call.preview, records, outcome.message, labels=labels
    )


def resolved_arguments(call: CallState) -> Any:
    """None if the call never got that far, or not since a person narrowed it."""
    if call.intent:
        return call.intent.arguments
    is_narrowed = call.approval and (call.approval.part or call.approval.value is not None)
    return call.asked.arguments if call.asked and not is_narrowed else None


def own_arguments(call: CallState) -> Any:
    """As written, with their handles. A part is written as the whole batch, but owns only its items."""
    written = readable(call.arguments)
    if call.part is None:
        return written
    name, start, stop = call.part
    if name not in written:  # the model wrapped them in one more object
        [written] = written.values()
    if isinstance(whole := readable(written[name]), list):
        return written | {name: whole[start:stop]}
    has_path = not re.fullmatch(r"\$\w+", whole)
    return written | {name: f"{whole}{' | ' if has_path else ''}[{start}:{stop}]"}


def edit_note(call: CallState, characters: int) -> str:
    """For the model that wrote the call. Pages show it too, and a person may have typed a secret."""
    arguments = codec.to_text(mask(readable(call.arguments)))
    return f"A person changed the arguments to {codec.clip(arguments, characters)}"


def readable(arguments: Any) -> Any:
    """The model's argument text as a value, where it is JSON."""
    try:
        return codec.decode(arguments) if isinstance(arguments, str) else arguments
    except (msgspec.DecodeError, RecursionError):
        return arguments


def brief(call: CallState, outcome: Outcome) -> str:
    """A call's ending in a few words."""
    stored = call.stored
    if stored and stored.kind == "table":
        return joined([phrase("count.rows", count=stored.rows), codec.clip(outcome.message, 300)], " · ")
    if outcome.message or stored is None:
        return retold_as(codec.clip(outcome.message, 300), outcome.message)
    if stored.kind == "file":
        return f"{stored.name} ({stored.size_bytes} bytes)"
    if outcome.summary is not None or stored.size_bytes > 300:
        return f"{stored.size_bytes} bytes of {stored.kind}"
    return outcome.data if stored.kind == "text" else codec.to_text(mask(outcome.data))


def one_line(call: CallState, characters: int = 80) -> str:
    """A call that has ended, with its arguments and its ending."""
    assert call.outcome is not None
    arguments = codec.clip(codec.to_text(own_arguments(call)), 100)
    ending = codec.clip(brief(call, call.outcome), characters)
    return f"{call.tool}({arguments}) → {call.handle or call.outcome.status}: {ending}"


def done_so_far(state: TaskState, most: int = 50) -> tuple[str, ...]:
    done = [call for call in state.calls.values() if call.succeeded][-most:]
    return tuple(f"{call.tool}: {brief(call, call.outcome)}" for call in done if call.outcome)


def takeover(state: TaskState, now: float, rule: str, reason: str, call: CallState | None = None) -> Wait:
    return open_wait(
        state.id,
        kind="takeover",
        rule=rule,
        reason=reason,
        requested_by=state.started.principal.id,
        settler=state.overseer,
        opened_at=now,
        call_id=call.id if call else None,
        tool=call.tool if call else None,
        done=done_so_far(state),
    )


def wait_json(wait: Wait) -> dict[str, Any]:
    shown = msgspec.structs.asdict(wait.masked())
    fields = {name: it for name, it in shown.items() if name not in INTERNAL_FIELDS}
    return fields | {
        "reason": codec.to_builtins(wait.reason),
        "task_id": wait.task_id,
        "decisions": list(DECISIONS[wait.kind]),
        "done": list(wait.done),
        "approved_by": list(wait.approved_by),
        "opened_at": timestamp(wait.opened_at),
        "deadline": wait.deadline and timestamp(wait.deadline),
    }


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    fields = {name: it for name, it in msgspec.structs.asdict(outcome).items() if name != "restricted_to"}
    return fields | {"message": codec.to_builtins(outcome.message)}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def timestamp(seconds: float) -> str:
    return moment(seconds).isoformat().replace("+00:00", "Z")

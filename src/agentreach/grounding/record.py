"""What the journal says that a session was told, has read and has done."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from agentreach.core.calls import CallState
from agentreach.core.events import Digest, ModelReplied
from agentreach.core.state import TaskState
from agentreach.core.views import readable

REQUEST, ANSWER, MEMORY, RECEIPT = NOT_RESULTS = ("request", "earlier answer", "memory", "receipt")
UNVERIFIED = "unverified"  # the code of an answer or a message that went back to the model

_QUOTES_THE_MODEL = ("param_error", "unknown_tool", "dry_run", UNVERIFIED)
_MOMENT = re.compile(r"\b\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d)?)?|^\d\d:\d\d$")
_NAMING = re.compile(r"(?i)name|path|file|title|slug|code|branch|tag|名")
_RECIPIENT = re.compile(r"(?i)(?:^|_)(?:to|b?cc|recipients?|e?mails?|phone|mobile)$|收件人|邮箱|手机")


class Evidence(NamedTuple):
    label: str
    value: Any  # JSON or text
    echoes: Any = None  # a write's arguments: what the value only repeats of them proves nothing


class Deed(NamedTuple):
    """A call that has ended."""

    call: CallState
    is_recent: bool  # it belongs to the task that is being checked

    @property
    def writes(self) -> bool:
        return self.call.risk not in (None, "L0")


@dataclass
class Record:
    tasks: Sequence[TaskState]  # of the session, oldest first; the last is being checked
    children: Sequence[TaskState] = ()
    given: Sequence[str] = ()  # the instructions, memories and whatever else the prompt tells
    writers: Mapping[str, str] = field(default_factory=dict)  # the tools on offer that write, described
    digest: Digest | None = None
    # Results that the model saw only in summary, by handle.
    unseen: Mapping[str, Callable[[], Iterable[str]]] = field(default_factory=dict)

    @cached_property
    def deeds(self) -> list[Deed]:
        """Newest first. An agent's words prove nothing; its calls do."""
        recent = [self.tasks[-1], *self.children]
        return [
            Deed(call, task in recent)
            for task in reversed([*self.tasks, *self.children])
            for call in reversed(task.calls.values())
            if call.outcome and not call.child
        ]

    @cached_property
    def pictures(self) -> tuple[str, ...]:
        """The handles of those that a model had before it, in the task being checked or one of its agents."""
        events = (event for task in (self.tasks[-1], *self.children) for event in task.events)
        return tuple(dict.fromkeys(it for e in events if type(e) is ModelReplied for it in e.pictures))

    @property
    def has_queried(self) -> bool:
        """Whether a call of this task gave rows."""
        return any(it.is_recent and it.call.stored and it.call.stored.kind == "table" for it in self.deeds)

    @cached_property
    def evidence(self) -> list[Evidence]:
        found = [piece for deed in self.deeds for piece in _evidence_of(deed)]
        for task in reversed(self.tasks):
            found += [Evidence(ANSWER, answer)] if (answer := verified_answer(task)) else []
            found += [Evidence(it.id, it.stored.file_facts) for it in task.uploads if it.stored]
            advice = [note for turn in task.turns if not turn.returned for note in turn.notes]
            found.append(Evidence(REQUEST, "\n".join([task.started.request, *advice])))
        given = list(self.given)
        if digest := self.digest:
            given += [*digest.said, *digest.noted, *(line.partition("→")[2] for line in digest.reads)]
        tools = [deed.call.tool for deed in self.deeds if deed.is_recent and deed.call.succeeded]
        counts = [len(tools), *map(tools.count, set(tools))]
        return [*found, Evidence(MEMORY, "\n".join(given)), Evidence(RECEIPT, "; ".join(map(str, counts)))]


def verified_answer(task: TaskState) -> str:
    if task.ended is None or task.started.plan or not isinstance(answer := task.ended.result, str):
        return ""
    for text in task.ended.unverified:
        answer = answer.replace(text, " ")
    return answer


def arguments_of(call: CallState) -> Any:
    return call.intent.arguments if call.intent else readable(call.arguments)


def leaves(value: Any) -> Iterator[tuple[str, Any]]:
    """Each plain value in some JSON, with the key that it stands under."""
    pending = [("", value)]
    for name, item in pending:  # grows as it is read, so deep nesting needs no recursion
        if isinstance(item, dict):
            pending += item.items()
        elif isinstance(item, list | tuple):
            pending += [(name, part) for part in item]
        else:
            yield name, item


def _evidence_of(deed: Deed) -> Iterator[Evidence]:
    call, outcome = deed.call, deed.call.outcome
    if outcome is None or outcome.code in _QUOTES_THE_MODEL:
        return
    label = call.handle or f"{call.tool} ({call.id})"
    echoes = readable(call.written_arguments) if deed.writes and outcome.source != "person" else None
    for part in (outcome.summary, outcome.data, outcome.message or None):
        if part is not None:
            yield Evidence(label, part, echoes)
    if call.approval and call.approval.value is not None:  # a person's edit
        yield Evidence(label, call.approval.value, echoes)
    if call.succeeded and (chosen := "\n".join(_chosen(deed))):
        yield Evidence(label, chosen)


def _chosen(deed: Deed) -> Iterator[str]:
    """What a call makes true by succeeding: the period that it read, and whom, when or what it named."""
    for name, value in leaves(arguments_of(deed.call)):
        if isinstance(value, str) and (not deed.writes or len(value) < 36):
            yield from _MOMENT.findall(value[:2000]) if not deed.writes or value[:1].isdigit() else ()
        if deed.writes and isinstance(value, str) and _NAMING.search(name):
            yield from re.findall(r"^\S*\.[A-Za-z]\w{1,6}$|^[A-Za-z][!-~]*$", value[:300])
        if deed.writes and isinstance(value, str) and _RECIPIENT.search(name):
            yield from re.findall(r"[\w.+-]+@[\w.-]+|^\+?\d[\d -]{9,18}$", value[:2000])

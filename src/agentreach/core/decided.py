"""A settled approval as it was given, which after an edit or a split is not what was asked."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentreach.core.calls import CallState
from agentreach.core.events import CallsAdded, CallStarted, Event, PreviewTaken, WaitOpened, WaitSettled
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait


class Split(NamedTuple):
    approved: int
    left: int
    rest: CallState  # the call that holds the items that were left


def as_decided(state: TaskState, wait: Wait) -> Wait:
    """With the arguments and the preview that were approved. Any other wait stays as it is."""
    settled = state.settled.get(wait.id)
    if settled is None or not settled.decision.startswith("approve"):
        return wait
    if settled.part:
        name, start, stop = settled.part
        wait = replace(wait, arguments=wait.arguments | {name: _first(wait.arguments[name], stop - start)})
    elif settled.value is not None:
        wait = replace(wait, arguments=settled.value)
    if settled.part or settled.value is not None:
        wait = replace(wait, preview=None, records=settled.records)
    for event in _following(state, wait, settled):
        if isinstance(event, PreviewTaken):
            wait = replace(wait, preview=event.preview)
        elif isinstance(event, CallStarted):  # it has the handles resolved
            return replace(wait, arguments=event.arguments)
    return wait


def split_by(state: TaskState, wait_id: str) -> Split | None:
    settled = state.settled.get(wait_id)
    if not (settled and settled.part):
        return None
    added = next(it for it in _after(state, settled) if isinstance(it, CallsAdded)).calls[0]
    assert added.part is not None
    return Split(settled.part[2] - settled.part[1], added.part[2] - added.part[1], state.calls[added.id])


def _following(state: TaskState, wait: Wait, settled: WaitSettled) -> Iterator[Event]:
    """The events about its call, until that waits again."""
    for event in _after(state, settled):
        if isinstance(event, WaitOpened) and event.wait.call_id == wait.call_id:
            return
        if getattr(event, "call_id", None) == wait.call_id:
            yield event


def _after(state: TaskState, settled: WaitSettled) -> list[Event]:
    return state.events[state.events.index(settled) + 1 :]


def _first(items: Any, count: int) -> Any:
    if isinstance(items, list):
        return items[:count]
    return items | {"rows" if "rows" in items else "items": count}  # a large list is only described

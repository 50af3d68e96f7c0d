"""What a person may put into a call's arguments while approving it."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import NotAllowed, NotFound, ReachError, ToolError
from agentreach.core.masking import HIDDEN, mask, unmask
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.core.views import own_arguments
from agentreach.core.waits import Wait
from agentreach.execution.pipeline import Pipeline
from agentreach.execution.stages.resolve import Resolver
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.results.references import Reference
from agentreach.store.database import Transaction

# Fields, items and slices. Any other JMESPath, such as `|| salaries`, could lead out of the part.
_FURTHER_IN = re.compile(r"(\.\w+|( \| )?\[[\d:*-]*\])*")


async def check_references(
    pipeline: Pipeline, state: TaskState, call: CallState, edited: dict[str, Any], by: Principal
) -> None:
    """A card shows what a reference leads to. So whoever may not read the task may add none."""
    if await pipeline.services.store.db.read(partial(_may_read, by=by, state=state)):
        return
    with_edit = state.fork()
    changed = with_edit.calls[call.id]
    changed.arguments = edited
    changed.part = None
    shown = await _followed(pipeline, state, call)
    for reference in await _followed(pipeline, with_edit, changed):
        if not any(_is_within(reference, it) for it in shown):
            raise NotAllowed(phrase("approval.other_result", reference=reference))


def with_secrets(edited: dict[str, Any], call: CallState, wait: Wait) -> Any:
    """An edit starts from a card, which masks them. No mask may be written in a secret's place."""
    written = own_arguments(call)
    try:
        restored = unmask(edited, written)
    except KeyError as hidden:
        raise ReachError(phrase("approval.still_masked", name=hidden.args[0])) from None
    if mask(wait.arguments) != wait.arguments:  # else whoever edits has typed that word
        for name, value in restored.items():
            if _has_mask(value) and not _has_mask(written.get(name)):
                raise ReachError(phrase("approval.still_masked", name=name))
    return restored


def _has_mask(value: Any) -> bool:
    """Anywhere in it, as after a program has built "Bearer [redacted]" from a masked value."""
    return HIDDEN in codec.to_text(value).lower()


def _may_read(tx: Transaction, by: Principal, state: TaskState) -> bool:
    with suppress(NotFound, NotAllowed):
        access.check_sees(by, state, state.started.app)
        if access.is_restrictable(by, state):
            access.check_cleared(tx, by, state)
        return True
    return False


async def _followed(pipeline: Pipeline, state: TaskState, call: CallState) -> list[Reference]:
    resolver = Resolver(pipeline.services, state, call)
    if tool := pipeline.tool_of(state, call):
        with suppress(ToolError):  # it may quote a result. The call's own check reports it afterwards
            await resolver.arguments(tool)
    return resolver.followed


def _is_within(part: Reference, whole: Reference) -> bool:
    if part.handle != whole.handle or not part.path.startswith(whole.path):
        return False
    return not whole.path or bool(_FURTHER_IN.fullmatch(part.path.removeprefix(whole.path)))

"""What a write keeps for its `undo` and `reconcile` hooks.

It is a file among the task's results, so it is shared, backed up and pruned as they are. It has no handle,
so no model and no interface can read it. A note in the journal names it.
"""

import asyncio
from pathlib import Path

import msgspec

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.core.events import NoteKept
from agentreach.core.state import TaskState
from agentreach.execution.invocation import Invocation
from agentreach.i18n import Phrase, Wording, phrase
from agentreach.results.spool import ResultError, Spool
from agentreach.store.database import StoreError
from agentreach.store.store import Store
from agentreach.store.task_writer import OwnershipLost


class _Kept(msgspec.Struct):
    file: str
    cannot_undo: str
    wording: Wording


def keep(
    invocation: Invocation, loop: asyncio.AbstractEventLoop, content: bytes, cannot_undo: str = ""
) -> None:
    """From the handler's thread. Raises ToolError unless all is on disk, so that the write is not made."""
    if _runs_here(loop):  # it would wait for itself, and stop every task of the process
        raise RuntimeError("`keep` blocks. In an async handler, call it with `asyncio.to_thread`.")
    services = invocation.services
    spool = Spool(services.store.files, invocation.state.id, invocation.call_id)
    try:
        if services.scrubber.for_holder_of(invocation.context.credential).finds(content):
            cannot_undo = cannot_undo or phrase("undo.held_credential")
        else:
            spool.spill()
            spool.write(content)
            spool.finish()
        wording = cannot_undo.wording if isinstance(cannot_undo, Phrase) else [cannot_undo]
        kept = _Kept(spool.file_name, cannot_undo, wording)
        asyncio.run_coroutine_threadsafe(_record(invocation, kept), loop).result()
    except (OSError, ResultError, StoreError, OwnershipLost) as error:
        raise ToolError(phrase("undo.not_kept", error=error), code="not_kept") from None


def _runs_here(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


async def _record(invocation: Invocation, kept: _Kept) -> None:
    text = codec.to_text(invocation.services.scrubber.json(codec.as_json(kept)))
    invocation.writer.record(NoteKept(_name(invocation.call_id), text))
    await invocation.writer.flush()


async def path_of(store: Store, state: TaskState, call_id: str) -> Path | None:
    kept = _find(state, call_id)
    return await store.files.fetch(state.id, kept.file) if kept and kept.file else None


def obstacle(state: TaskState, call_id: str) -> str | None:
    """Why a write whose undo needs what it kept cannot be undone."""
    kept = _find(state, call_id)
    if kept is None:
        return phrase("undo.nothing_kept")
    return Phrase.of(kept.cannot_undo, kept.wording) if kept.cannot_undo else None


def _find(state: TaskState, call_id: str) -> _Kept | None:
    text = state.notes.get(_name(call_id))
    return msgspec.json.decode(text, type=_Kept) if text else None


def _name(call_id: str) -> str:
    return f"reach:kept:{call_id}"

"""The stage that answers a read from an earlier, identical one by the same principal."""

import asyncio
from collections import OrderedDict
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from agentreach.execution.attempts import record_intent
from agentreach.execution.invocation import Ending, Invocation, Proceed, Step
from agentreach.toolkit.files import sync_folder

_MOST_ENTRIES = 1024  # each holds at most 64 KB; larger results stay on disk


@dataclass(slots=True)
class _Entry:
    ending: Ending
    folder: Path
    expires_at: float


class Cache:
    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[object, ...], _Entry] = OrderedDict()
        self._flights: dict[tuple[object, ...], asyncio.Event] = {}

    async def __call__(self, invocation: Invocation, proceed: Proceed) -> Step:
        tool, store = invocation.tool, invocation.services.store
        if not tool.cache_seconds:
            return await proceed(invocation)
        key = invocation.proposal.principal, invocation.proposal.binding
        while key in self._flights:
            await invocation.ledger.unless_stopped(self._flights[key].wait())
        folder, entry = store.results_folder(invocation.state.id), self._entries.get(key)
        if entry and entry.expires_at > store.clock() and _share(entry, folder):
            if not await record_intent(invocation):
                return None
            return Ending(replace(deepcopy(entry.ending.outcome), source="cache"), entry.ending.captured)
        self._flights[key] = asyncio.Event()
        try:
            step = await proceed(invocation)
        finally:
            self._flights.pop(key).set()
        if isinstance(step, Ending) and step.outcome.succeeded:
            kept = Ending(deepcopy(step.outcome), step.captured)  # the caller may change what it is given
            self._entries.pop(key, None)
            self._entries[key] = _Entry(kept, folder, store.clock() + tool.cache_seconds)
            if len(self._entries) > _MOST_ENTRIES:
                self._entries.popitem(last=False)
        return step


def _share(entry: _Entry, folder: Path) -> bool:
    """Give this task its own link to a result on disk, which outlives the first task's pruning."""
    name = entry.ending.captured.stored.file if entry.ending.captured else ""
    if name and not (folder / name).exists():
        try:
            folder.mkdir(exist_ok=True)
            (folder / name).hardlink_to(entry.folder / name)
            sync_folder(folder)
        except OSError:
            return False
    return True

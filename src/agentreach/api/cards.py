"""Cards: opening one, reading the data behind it, and deciding all of its calls at once.

Whoever may see a wait may see its card, which holds the task's request and nothing else of the task.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from msgspec.structs import replace

from agentreach.api import waits
from agentreach.api.app import App, Who
from agentreach.api.tasks import check_cleared
from agentreach.core.cards import Card, CardCall, CardData
from agentreach.core.errors import Conflict, NotFound, ReachError
from agentreach.core.inputs import to_unaltered_json
from agentreach.core.masking import mask
from agentreach.core.principal import OPERATOR
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait, batch_key, task_of
from agentreach.dispatch import looks
from agentreach.dispatch.waits import Decision, obstacle
from agentreach.i18n import ENGLISH, language_for, phrase
from agentreach.store import journal
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table

OPENING_SECONDS = 20  # a preview that is not ready by then is shown as it was stored
_LOOKS_AT_A_TIME = 4
_WAITS_AT_A_TIME = 500


async def find(
    app: App, *, after: tuple[float, str] | None = None, limit: int = 1000, principal: Who = OPERATOR
) -> list[Card]:
    """The cards of all that waits for a person, oldest first. Their previews are the stored ones."""
    found = await open_batches(app, after, limit, principal)
    return [await of_waits(app, task, batch, seconds=0) for task, batch in found]


async def get(app: App, wait_id: str, *, fresh: bool = True, principal: Who = OPERATOR) -> Card:
    """The card that holds an open wait, with its previews taken now, or else as they were stored."""
    task, wait = await waits.load(app, wait_id, principal)
    return await of_waits(app, task, batch_with(task, wait), OPENING_SECONDS if fresh else 0)


async def decide(
    app: App,
    calls: Card | Mapping[str, str | None],
    decision: str,
    *,
    leave_out: Collection[str] = (),
    reason: str | None = None,
    principal: Who = OPERATOR,
) -> None:
    """Approve or deny these calls, all or none. Those in `leave_out` are denied, with the `reason`.

    In place of a card, `calls` can be the `seen` of each call, by the id of its wait.
    """
    seen = calls.seen if isinstance(calls, Card) else calls
    if decision not in ("approve", "deny"):
        raise ReachError(phrase("card.wrong_decision"))
    if len(set(map(task_of, seen))) != 1:
        raise ReachError(phrase("card.one_task"))
    left_out = {leave_out} if isinstance(leave_out, str) else set(leave_out)
    if unknown := left_out - seen.keys():
        raise ReachError(phrase("card.not_on_it", id=str(min(unknown, key=str))[:60]))
    reason = to_unaltered_json(reason, app.scrubber)
    decisions = [
        Decision(wait_id, "deny", reason)
        if decision == "deny" or wait_id in left_out
        else Decision(wait_id, "approve", seen=shown)
        for wait_id, shown in seen.items()
    ]
    await app.runtime.settler.settle(decisions, app.principal(principal))


async def data(
    app: App, wait_id: str, name: str | None = None, *, language: str = "en", principal: Who = OPERATOR
) -> Table | File:
    """All of one of a call's `data`. The name may be left out if there is only one.

    `language` is that of "(before)" and "(after)" in the columns of `preview.changes`.
    """
    found = await _data(app, wait_id, name, principal)
    if name == looks.CHANGES and isinstance(found, Table) and language_for(language) != ENGLISH:
        return await asyncio.to_thread(looks.changes_in, found, language_for(language))
    return found


async def _data(app: App, wait_id: str, name: str | None, principal: Who) -> Table | File:
    task, wait = await waits.load(app, wait_id, principal)
    if wait.id in task.waits and isinstance(held := app.held_preview.get(wait.id, name), Table):
        return await asyncio.to_thread(_masked, held)
    look = await _fresh_look(app, task, wait) if wait.kind == "approval" else looks.stored(task, wait)
    if name is None and len(look.data) == 1:
        [name] = look.data
    if name in look.data:
        if name not in look.previewed:
            await check_cleared(app, task, principal)
        found = look.data[name]
        return await asyncio.to_thread(_masked, found) if isinstance(found, Table) else found
    if look.problem:
        raise Conflict(phrase("card.no_rows", reason=look.problem))
    if not look.data:
        raise NotFound(phrase("card.no_data"))
    raise NotFound(phrase("card.which_data", names=", ".join(look.data)))


def batch_with(task: TaskState, wait: Wait) -> list[Wait]:
    """The open waits that share a card with this one, in the order of their calls."""
    key = batch_key(wait)
    order = {call.id: place for place, call in enumerate(task.unfinished())}
    batch = [other for other in task.waits.values() if batch_key(other) == key]
    return sorted(batch, key=lambda it: order.get(it.call_id or "", 0))


async def open_batches(
    app: App, after: tuple[float, str] | None, limit: int, principal: Who
) -> list[tuple[TaskState, list[Wait]]]:
    """Each stands where its oldest wait does. Those of a damaged task are left out."""
    found: list[tuple[TaskState, list[Wait]]] = []
    while len(found) < limit:
        most = min(limit, _WAITS_AT_A_TIME)
        some = await waits.find(app, after=after, for_people=True, limit=most, principal=principal)
        tasks = await _tasks_of(app, some)
        for wait in some:
            if (task := tasks.get(wait.task_id)) and wait.id in task.waits:
                batch = batch_with(task, wait)
                if wait.id == min(batch, key=_place).id:
                    found.append((task, batch))
        if len(some) < most:
            break
        after = _place(some[-1])
    return found[:limit]


async def of_waits(app: App, task: TaskState, batch: Sequence[Wait], seconds: float) -> Card:
    """For a reader who may see these waits. It spends at most `seconds` on taking previews again."""
    found = {wait.id: looks.stored(task, wait) for wait in batch}
    turn = asyncio.Semaphore(_LOOKS_AT_A_TIME)

    async def look_again(wait: Wait) -> None:
        async with turn:
            found[wait.id] = await _fresh_look(app, task, wait)

    if seconds and (asking := [it for it in batch if it.kind == "approval" and it.id in task.waits]):
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(look_again, asking)), seconds)
    await app.runtime.registry.refresh()
    calls = [_call_of(wait, found[wait.id], obstacle(app.runtime.registry, task, wait)) for wait in batch]
    if task.root == task.id:
        return Card(calls, task.started.request)
    return Card(calls, (await app.runtime.store.load(task.root)).started.request, task.started.request)


async def _fresh_look(app: App, task: TaskState, wait: Wait) -> looks.Look:
    look = await looks.fresh(app.runtime.pipeline, task, wait)
    app.held_preview.offer(wait.id, look)
    return look


def _masked(table: Table) -> Table:
    """As the card is. Most tables hold no secret, and are not copied."""
    names = dict.fromkeys(table.columns)
    if table.types:
        is_flat = not {"json", "mixed"} & set(table.types.values())
    else:  # the rows of a preview
        is_flat = not {dict, list} & set(map(type, chain.from_iterable(row.values() for row in table)))
    return table if is_flat and mask(names) == names else Table(mask(list(table.raw())), table.columns)


def _call_of(wait: Wait, look: looks.Look, obstacle: str) -> CardCall:
    listed = tuple(
        CardData(name, "table", rows=len(it))
        if isinstance(it, Table)
        else CardData(name, "file", file=it.name)
        for name, it in look.data.items()
    )
    shown = replace(wait, preview=look.preview, records=look.records) if look.is_fresh else wait
    return CardCall(shown.masked(), look.seen, look.is_fresh, look.problem, listed, obstacle)


async def _tasks_of(app: App, some: Sequence[Wait]) -> dict[str, TaskState]:
    ids = {it.task_id for it in some}
    return {it.id: it for it in await app.runtime.store.db.read(lambda tx: journal.load_readable(tx, ids))}


def _place(wait: Wait) -> tuple[float, str]:
    return wait.opened_at, wait.id

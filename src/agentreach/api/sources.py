"""An answer's sources, followed to the results and the rows that hold them."""

import asyncio
import re
from contextlib import suppress
from typing import NamedTuple

from agentreach.api.app import App
from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound
from agentreach.core.task_tree import TaskTree
from agentreach.grounding.rows import rows_of

MAX_PLACES = 3  # for one figure
MAX_COMPARISONS = 200_000  # of a row with a figure, for one table. Past that, a link leads to the table

_OF_A_CALL = re.compile(r"(.+) \((c\d+)\)")


class Place(NamedTuple):
    label: str  # a handle, or a word such as "request"
    task_id: str = ""
    call: CallState | None = None
    row: int | None = None  # from 0


class TracedSource(NamedTuple):
    text: str
    how: str
    places: list[Place]

    @property
    def is_copied(self) -> bool:
        """Else it was worked out from what its places hold."""
        return self.how in ("exact", "rounded", "converted", "picture")


async def traced(app: App, tasks: TaskTree) -> list[TracedSource]:
    """For a reader who may see the task."""
    ended = tasks.root.ended
    if not (ended and ended.sources):
        return []
    labels = {label for source in ended.sources for label in source["labels"][:MAX_PLACES]}
    places = {label: await _place(app, tasks, label) for label in labels}
    copied = [it for it in ended.sources if it["how"] in ("exact", "rounded")]
    rows = {
        label: await _rows(
            app, place, [it["text"] for it in copied if label in it["labels"]], codec.as_text(ended.result)
        )
        for label, place in places.items()
    }
    return [
        TracedSource(
            it["text"],
            it["how"],
            [places[label]._replace(row=rows[label].get(it["text"])) for label in it["labels"][:MAX_PLACES]],
        )
        for it in ended.sources
    ]


async def _place(app: App, tasks: TaskTree, label: str) -> Place:
    if named := _OF_A_CALL.fullmatch(label):  # a call that left no handle
        calls = ((task.id, task.calls.get(named[2])) for task in tasks)
        found = (Place(label, task_id, call) for task_id, call in calls if call and call.tool == named[1])
        return next(found, Place(named[1]))
    if label.startswith("$"):
        holder = next((task for task in tasks if label in task.handles), tasks.root)
        with suppress(NotFound):  # its task has been pruned
            return Place(label, *await app.runtime.results.call_with(holder, label))
    return Place(label)


async def _rows(app: App, place: Place, texts: list[str], answer: str) -> dict[str, int]:
    stored = place.call.stored if place.call else None
    if not (
        place.call and stored and stored.kind == "table" and 0 < len(texts) * stored.rows <= MAX_COMPARISONS
    ):
        return {}
    try:
        result = await app.runtime.results.of_call(place.task_id, place.call)
    except NotFound:
        return {}
    return await asyncio.to_thread(rows_of, texts, answer, result, stored.rows)

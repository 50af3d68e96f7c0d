"""Looking at a call that waits for approval: its preview as it is now, and the data behind its arguments.

Nothing here is recorded. The tool's hooks run as they would for the requester.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from agentreach.core import codec
from agentreach.core.cards import is_described
from agentreach.core.errors import ReachError, ToolError
from agentreach.core.masking import is_secret_key, mask
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait
from agentreach.execution import previews
from agentreach.execution.explain import CallTrial, try_call
from agentreach.execution.invocation import Invocation
from agentreach.execution.pipeline import Pipeline
from agentreach.i18n import ENGLISH, Language, phrase
from agentreach.toolkit.files import File
from agentreach.toolkit.table import Table

CHANGES = "preview.changes"  # the name of the table that has both sides of each changed row
LONG_LIST = 10  # a list with more items can be paged and downloaded
_SEEN = re.compile(r"(\d{1,15}):([0-9a-f]{16}\.[0-9a-f]{16})?")

Data = Table | File


@dataclass(frozen=True, slots=True)
class Look:
    preview: Any
    before: str
    records: int
    is_fresh: bool = False
    problem: str = ""  # why it is not
    data: dict[str, Data] = field(default_factory=dict)
    previewed: Collection[str] = ()  # the names in `data` that the tool made for approvers

    @property
    def seen(self) -> str:
        """What an approval of the call as it looks here is good for."""
        return f"{self.records}:{self.before}"


def read_seen(seen: str) -> tuple[str, int]:
    """The fingerprint of "before", and the number of records."""
    if not (match := _SEEN.fullmatch(seen)):
        raise ReachError(phrase("approval.bad_seen"))
    return match[2] or "", int(match[1])


def stored(state: TaskState, wait: Wait) -> Look:
    """As the call looked when it asked."""
    return Look(wait.preview, previews.stored_before(state, wait), wait.records or 0)


async def fresh(pipeline: Pipeline, state: TaskState, wait: Wait) -> Look:
    """The stored look, with a `problem`, if the call cannot be looked at."""
    return await pipeline.services.callers.start(state, _fresh(pipeline, state, wait))


async def preview_of_edit(state: TaskState, wait: Wait, trial: CallTrial) -> previews.Preview | None:
    """Raises ReachError if the preview refuses the edited call. None if this node cannot take it."""
    invocation = trial.invocation
    if invocation is None or not invocation.services.store.serves(invocation.tool.queue):
        return None
    try:
        preview = await invocation.services.callers.start(state, previews.take(invocation, wait.unsteady))
    except ToolError as error:
        raise ReachError(phrase("approval.refused", reason=invocation.explain(error))) from None
    if preview.has_failed and preview.shown != wait.preview:  # else the hook is broken, whatever the edit
        raise ReachError(phrase("approval.refused", reason=preview.shown))
    return preview


async def _fresh(pipeline: Pipeline, state: TaskState, wait: Wait) -> Look:
    assert wait.call_id is not None
    look = stored(state, wait)
    trial = await try_call(pipeline, state, wait.call_id)
    invocation = trial.invocation
    if invocation is None:
        return replace(look, problem=trial.verdict.reason)
    if trial.binding != wait.binding:  # other content is no part of this wait, and is not for its readers
        return replace(look, problem=phrase("card.content_changed"))
    look = replace(look, data=dict(_data_of_arguments(invocation)))
    if not pipeline.services.store.serves(invocation.tool.queue):
        return look
    try:
        preview = await previews.take(invocation, wait.unsteady)
    except ToolError as error:
        return replace(look, problem=invocation.explain(error))
    if preview.has_failed:
        return replace(look, problem=preview.shown)
    previewed = dict(_data_of_preview(preview))
    records = look.records if trial.verdict.rule == "rule_failed" else trial.records
    return Look(
        preview.shown, preview.before, records, is_fresh=True, data=look.data | previewed, previewed=previewed
    )


def _data_of_arguments(invocation: Invocation) -> Iterator[tuple[str, Data]]:
    arguments = invocation.arguments
    signature = invocation.tool.signature
    for name, shown in _items(arguments.shown):
        if name in signature.tables | signature.table_lists | signature.files:
            yield from _tables_and_files(name, arguments.values.get(name))
        else:
            yield from _long_values(name, arguments.checked[name], shown)


def _data_of_preview(preview: previews.Preview) -> Iterator[tuple[str, Data]]:
    found = dict(_long_values("preview", preview.whole, preview.whole))
    yield from found.items()
    match found.get("preview.before"), found.get("preview.after"):
        case Table() as old, Table() as new if old.columns == new.columns and len(old) == len(new):
            yield CHANGES, _side_by_side(old, new)
    is_cut = preview.whole is not None and preview.shown is not preview.whole
    if is_cut and not (isinstance(preview.shown, dict) and "rows_in_all" in preview.shown):
        yield "preview", _as_table(preview.whole)


def _side_by_side(before: Table, after: Table) -> Table:
    """A column in which any row changes becomes two. A secret one keeps the name by which it is masked."""
    pairs = list(zip(before, after, strict=True))
    sources: dict[str, tuple[int, str]] = {}
    for name in before.columns:
        if not is_secret_key(name) and any(old.get(name) != new.get(name) for old, new in pairs):
            sources |= {label: (side, name) for side, label in enumerate(_sides(name, ENGLISH))}
        else:
            sources[name] = 0, name
    rows = [{label: pair[side].get(name) for label, (side, name) in sources.items()} for pair in pairs]
    return Table(rows, list(sources))


def _sides(name: str, language: Language) -> tuple[str, str]:
    before = language.say("card.column.before", name=name)
    after = language.say("card.column.after", name=name)
    return codec.to_builtins(before), codec.to_builtins(after)


def changes_in(table: Table, language: Language) -> Table:
    """The data `CHANGES`, with its pairs of columns named in a reader's language."""
    labels = {column: column for column in table.columns}
    for pair in pairwise(table.columns):
        name = pair[0].rpartition(" ")[0]
        if pair == _sides(name, ENGLISH):
            labels.update(zip(pair, _sides(name, language), strict=True))
    rows = [{label: row.get(column) for column, label in labels.items()} for row in table]
    return Table(rows, list(labels.values()))


def _tables_and_files(name: str, value: Any) -> Iterator[tuple[str, Data]]:
    if isinstance(value, Table | File):
        yield name, value
    for key, item in _items(value):
        yield from _tables_and_files(f"{name}.{key}", item)


def _long_values(name: str, value: Any, shown: Any) -> Iterator[tuple[str, Data]]:
    """Long lists, and whatever the card only describes by its handle and its hash."""
    if (is_described(shown) and shown != value) or (isinstance(value, list) and len(value) > LONG_LIST):
        yield name, _as_table(value)
        return
    for key, item in _items(value):
        yield from _long_values(f"{name}.{key}", item, shown[key])


def _items(value: Any) -> list[tuple[Any, Any]]:
    """Without the fields that a card masks."""
    if isinstance(value, dict):
        return [(key, item) for key, item in value.items() if not is_secret_key(key)]
    return list(enumerate(value)) if isinstance(value, list | tuple) else []


def _as_table(value: Any) -> Table:
    """A text by its lines, and an object by its fields."""
    if isinstance(value, dict):
        rows = [{"field": key, "value": item} for key, item in mask(value).items()]
    elif isinstance(value, list):
        are_rows = all(isinstance(item, dict) for item in value)
        rows = value if are_rows else [{"value": item} for item in value]
    else:
        rows = [{"line": line} for line in str(value).split("\n")]
    return Table(rows, list(dict.fromkeys(name for row in rows for name in row)))

"""The audit of changes. Each is a finished task of one call, so the journal's hash chain covers it."""

import secrets
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from msgspec import Struct

from agentreach.core.events import Call, CallFinished, CallStarted, Event, Limits, TaskEnded, TaskStarted
from agentreach.core.outcome import Outcome
from agentreach.core.principal import Principal
from agentreach.core.receipt_templates import LANGUAGES, ReceiptTemplates
from agentreach.core.views import moment
from agentreach.i18n import language_for
from agentreach.store import journal, listing
from agentreach.store.database import Transaction

_PREFIX = "registry."
_BESIDE_THE_TOOL = ("correct", "uncorrect", "add_rule", "delete_rule")


class Change(Struct, frozen=True):
    time: datetime
    by: str
    action: str
    tool: str
    before: Any
    after: Any
    task_id: str


def write(
    tx: Transaction, app: str, by: Principal, now: float, action: str, tool: str, before: Any, after: Any
) -> None:
    task_id = secrets.token_hex(8)
    name = _PREFIX + action
    arguments = {"tool": tool, "before": before, "after": after}
    plan = (Call("c1", name, arguments=arguments),)
    started = TaskStarted(f"{name} {tool}", app, by, "user", Limits(), plan=plan, at=now)
    # It ends in this transaction, so it needs no worker.
    journal.create(tx, task_id, started, owner=task_id, call_key=listing.key_of_changes(app))
    ending: list[Event] = [
        CallStarted("c1", name, "L2", arguments, at=now, receipt=_receipt(action)),
        CallFinished("c1", Outcome("success", source="runtime"), at=now),
        TaskEnded("success", at=now),
    ]
    journal.append(tx, journal.head(tx, task_id), ending)


def read(tx: Transaction, app: str, tool: str | None, limit: int) -> list[Change]:
    """Newest first."""
    return list(islice((change for change in _changes(tx, app) if tool in (None, change.tool)), limit))


def latest_to_tool(tx: Transaction, app: str, tool: str) -> Change | None:
    """Corrections and rules name a tool too, but leave it as it is."""
    return next(
        (it for it in _changes(tx, app) if it.tool == tool and it.action not in _BESIDE_THE_TOOL), None
    )


def _changes(tx: Transaction, app: str) -> Iterator[Change]:
    for task_id in listing.registry_changes(tx, app):
        started = journal.first_event(tx, task_id)
        for call in started.plan or ():
            action = call.tool.removeprefix(_PREFIX)
            what = call.arguments if isinstance(call.arguments, dict) else {}
            yield Change(moment(started.at), started.principal.id, action, **what, task_id=task_id)


def _receipt(action: str) -> ReceiptTemplates:
    english, chinese = (
        language.say("receipt.field", name=language.word(f"change.{action}"), value="{tool}")
        for language in map(language_for, LANGUAGES)
    )
    return ReceiptTemplates((english,), (chinese,))

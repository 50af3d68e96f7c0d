"""Events, and the triggers that hear them."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentreach.api.app import App, Who
from agentreach.core.inputs import to_storable_json
from agentreach.core.principal import EMITTER, OPERATOR
from agentreach.i18n import phrase
from agentreach.policy.access import require_role
from agentreach.triggers.cloud_events import parse_batch, parse_event
from agentreach.triggers.engine import Trigger
from agentreach.triggers.event_triggers import Emitted


async def emit(app: App, event: Mapping[str, Any], *, principal: Who = OPERATOR) -> Emitted:
    """Hand a CloudEvent to the triggers. It is stored when this returns."""
    require_role(app.principal(principal), EMITTER, phrase("purpose.send_events"))
    return await app.runtime.triggers.event_triggers.emit(parse_event(to_storable_json(event, app.scrubber)))


def starts_task(app: App, event: Mapping[str, Any]) -> bool:
    """Whether `emit` would start a task, rather than only hold the event or drop it."""
    parsed = parse_event(to_storable_json(event, app.scrubber))
    listeners = app.runtime.triggers.event_triggers.by_name.values()
    return any(it.starts_at_once and it.wants(parsed) for it in listeners)


async def emit_all(app: App, events: Iterable[Any], *, principal: Who = OPERATOR) -> list[Emitted]:
    """As `emit`, in fewer commits."""
    require_role(app.principal(principal), EMITTER, phrase("purpose.send_events"))
    batch = parse_batch(to_storable_json(list(events), app.scrubber))
    return await app.runtime.triggers.event_triggers.emit_all(batch)


async def receive_webhook(app: App, source: str, headers: Mapping[str, str], body: bytes) -> None:
    """The sender's signature stands in for a principal. Raises BadSignature."""
    await app.runtime.sources.receive(source, headers, body)


async def find(app: App, *, principal: Who = OPERATOR) -> list[Trigger]:
    """Those that run as the principal, or all for an auditor."""
    return await app.runtime.triggers.list(principal=app.principal(principal))

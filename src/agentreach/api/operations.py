"""Running the app as a service. Whoever runs the process is the operator, so most take no principal."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence

from agentreach.api import tasks
from agentreach.api.app import App, Who
from agentreach.config import Settings
from agentreach.core.principal import AUDITOR, OPERATOR, Principal
from agentreach.core.views import Task
from agentreach.i18n import phrase
from agentreach.notify.settings import WebhookSettings
from agentreach.policy.access import only_own, require_role
from agentreach.store.database import StoreError, StoreReplaced
from agentreach.store.documents import Documents, Kind
from agentreach.tool_loader import connectors_secrets
from agentreach.triggers.sources.catalog import sources_secrets

_HEALTH_SECONDS = 2


async def resume(app: App, *, principal: Who = OPERATOR) -> list[Task]:
    """Finish the tasks that can run and that no living process has. Returns those the principal may see."""
    own = only_own(app.principal(principal))
    app.runtime.webhooks.wake()
    resumed = await app.runtime.worker.catch_up()
    return [await tasks.view(app, it) for it in resumed if own in (None, it.started.principal.id)]


def serve(app: App, concurrency: int = 64, queue_size: int = 10_000, queues: Sequence[str] = ()) -> None:
    """From now on, work on this app's tasks in the background, and start those that are due."""
    app.runtime.worker.start(concurrency, queue_size, queues)
    app.runtime.triggers.start()
    app.runtime.jobs.start()
    app.runtime.webhooks.wake()


async def drain(app: App) -> None:
    """Take no more work, and return when the writes in flight have finished."""
    await app.runtime.worker.drain()


def stream_all_text(app: App, is_on: bool = True) -> None:
    """For listeners that come only after the model has been asked."""
    app.runtime.feed.always_stream = is_on


def watch_indexing(app: App, on_progress: Callable[[int, int], None]) -> None:
    """It is told how many tools are indexed, and of how many."""
    app.runtime.finder.on_progress = on_progress


def learn_secrets(app: App, settings: Settings) -> None:
    """Those of the connectors and sources in `settings`, for an app that was opened without them."""
    for secret in (*connectors_secrets(settings), *sources_secrets(settings.sources)):
        app.scrubber.learn(secret)


def model_name(app: App) -> str:
    """This loads the model, and so raises ConfigError if there is none."""
    return app.runtime.model().name


def is_running_tasks(app: App) -> bool:
    return bool(app.runtime.dispatcher.runs)


def configure_webhooks(app: App, settings: WebhookSettings) -> None:
    app.runtime.webhooks.configure(settings)


def set_local_url(app: App, url: str) -> None:
    """Where this process listens. Callbacks and links lead there, unless there is a `public_url`."""
    app.runtime.services.urls.local_url = url


def node_name(app: App) -> str:
    return app.runtime.dispatcher.name


async def mcp_state_key(app: App) -> str:
    """Seals what an MCP client carries between requests, which may cross a restart or reach another node."""
    keys = Documents(app.settings.app, Kind.GATEWAY_KEY, str)
    return await app.runtime.store.db.write(
        lambda tx: keys.setdefault(tx, "request_state", secrets.token_hex(32))
    )


def configure_logs(app: App, level: str, json: bool = False) -> None:
    from agentreach.telemetry import logs

    logs.configure_logs(app.scrubber, level, json)


async def check_health(app: App) -> None:
    """Raises StoreError if the store cannot take tasks. Anyone may ask, so its address is left out."""
    try:
        await asyncio.wait_for(app.runtime.store.db.check(), _HEALTH_SECONDS)
    except StoreReplaced:
        raise StoreError("The store was deleted or replaced. Put the right one there, and restart.") from None
    except (StoreError, TimeoutError):
        raise StoreError("The store does not answer. Check its server.") from None


def start_metrics(app: App) -> Callable[[Principal], Awaitable[tuple[bytes, str]]]:
    """Count from now on. The function that this returns gives the metrics and their media type."""
    from agentreach.telemetry.metrics import Metrics

    metrics = Metrics(app.runtime.store, app.settings.app, lambda: app.runtime.worker.queued)

    async def read(principal: Principal) -> tuple[bytes, str]:
        require_role(principal, AUDITOR, phrase("purpose.read_metrics"))  # they tell of everyone's tasks
        return await metrics.render(), Metrics.CONTENT_TYPE

    return read

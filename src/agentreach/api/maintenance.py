"""Pruning, backing up and moving a store. They need the store alone, so a broken connector stops none."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from agentreach.config import Settings
from agentreach.core.errors import ReachError
from agentreach.core.principal import ADMIN, OPERATOR, Principal
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.store import backup, copying, retention
from agentreach.store.store import Store, file_of


def missing_store(settings: Settings) -> Path | None:
    """Where the store's file would be, if it is a file and is not there."""
    if not settings.store.startswith("sqlite:///"):
        return None
    file = file_of(settings.store, settings.folder)
    return None if file.exists() else file


async def prune(
    settings: Settings,
    older_than_seconds: float,
    *,
    dry_run: bool = False,
    rewrite: bool = False,
    principal: Principal = OPERATOR,
) -> retention.Pruned:
    async with _opened(settings, principal, "prune") as store:
        return await retention.prune(
            store, settings.app, older_than_seconds, dry_run=dry_run, rewrite=rewrite
        )


async def back_up(settings: Settings, folder: Path, *, principal: Principal = OPERATOR) -> backup.Backup:
    async with _opened(settings, principal, "back up") as store:
        return await backup.back_up(store, folder)


async def move_to_postgresql(
    settings: Settings, url: str, *, principal: Principal = OPERATOR
) -> copying.Copied:
    _check(settings, principal, "copy")
    return await copying.move_to_postgresql(settings.store, settings.folder, url)


def _check(settings: Settings, principal: Principal, purpose: str) -> None:
    access.require_role(principal, ADMIN, f"{purpose} the store")
    if path := missing_store(settings):  # or we would make an empty one
        raise ReachError(phrase("store.missing", path=path))


@asynccontextmanager
async def _opened(settings: Settings, principal: Principal, purpose: str) -> AsyncIterator[Store]:
    _check(settings, principal, purpose)
    store = Store(settings.store, settings.folder, time.time)
    try:
        yield store
    finally:
        await store.close()

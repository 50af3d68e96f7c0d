"""The audit log: filtered, a page at a time or as a file."""

import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta
from itertools import islice
from typing import Any

from starlette.responses import Response

from agentreach import api
from agentreach.api.types import AuditEntry
from agentreach.core import codec
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages, attachment
from agentreach.text.formats import csv_chunks

pages = Pages()

_EXPORTED_AT_A_TIME = 500


@pages.get("/audit")
async def audit(page: PageRequest) -> Response:
    filters = _filters(page)
    after = page.given("after") or None
    found = await api.audit.first(
        page.reach, ROWS_ON_A_PAGE, principal=page.who, after=after, newest_first=True, **filters
    )
    entries = found[:ROWS_ON_A_PAGE]
    more = page.url_with(after=entries[-1].cursor) if len(found) > len(entries) else None
    asked = {name: page.given(name) for name, value in filters.items() if value}
    return await page.render("audit.html", entries=entries, more=more, asked=asked)


@pages.download("/audit/export")
async def export(page: PageRequest) -> Response:
    """Oldest first, as `reach audit` writes it."""
    batches = _batches(page.reach.audit(principal=page.who, **_filters(page)))
    if page.given("format") == "jsonl":
        return attachment("audit.jsonl", (codec.encode_lines(batch) async for batch in batches))
    return attachment("audit.csv", _as_csv(batches))


def _filters(page: PageRequest) -> dict[str, Any]:
    last_day = page.day("until")
    named = {
        name: page.given(name) or None for name in ("task_id", "tool", "status", "code", "risk", "asked_by")
    }
    return named | {"since": page.day("since"), "until": last_day and last_day + timedelta(days=1)}


async def _batches(entries: AsyncIterator[AuditEntry]) -> AsyncIterator[list[Any]]:
    batch = []
    async for entry in entries:
        batch.append(codec.to_builtins(entry))
        if len(batch) == _EXPORTED_AT_A_TIME:
            yield batch
            batch = []
    yield batch


async def _as_csv(batches: AsyncIterator[list[Any]]) -> AsyncIterator[bytes]:
    columns = AuditEntry.__struct_fields__
    yield next(csv_chunks(columns, []))
    async for rows in batches:
        yield await asyncio.to_thread(b"".join, islice(csv_chunks(columns, rows), 1, None))

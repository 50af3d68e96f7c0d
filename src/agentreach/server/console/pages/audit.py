"""The audit log: filtered, a page at a time or as a file."""

import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta, tzinfo
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import replace
from starlette.responses import Response

from agentreach import api
from agentreach.api.types import AuditEntry
from agentreach.core import codec
from agentreach.server.console.request import ROWS_ON_A_PAGE, PageRequest, Pages, attachment
from agentreach.text.formats import csv_chunks

pages = Pages()

_EXPORTED_AT_A_TIME = 500
_MAX_CHOICES = 500  # past these, a filter is a field to type in, with suggestions


@pages.get("/audit")
async def audit(page: PageRequest) -> Response:
    filters = _filters(page)
    offset = page.offset(ROWS_ON_A_PAGE)
    latest = partial(api.audit.latest, page.reach, ROWS_ON_A_PAGE, principal=page.who, **filters)
    (lines, total), choices = await asyncio.gather(latest(offset=offset), filter_choices(page))
    if offset >= total > 0:
        offset = page.offset(ROWS_ON_A_PAGE, total)
        lines, total = await latest(offset=offset)
    return await page.render(
        "audit.html",
        lines=lines,
        total=total,
        offset=offset,
        most=ROWS_ON_A_PAGE,
        filtered=any(filters.values()),
        **choices,
    )


async def filter_choices(page: PageRequest) -> dict[str, Any]:
    """What `ui.choice` needs."""
    return {"most_choices": _MAX_CHOICES} | await api.audit.choices(page.reach, _MAX_CHOICES + 1, page.who)


@pages.download("/audit/export")
async def export(page: PageRequest) -> Response:
    """Oldest first, as `reach audit` writes it, with times in the browser's zone."""
    batches = _batches(page.reach.audit(principal=page.who, **_filters(page)), page.zone)
    if page.given("format") == "jsonl":
        return attachment("audit.jsonl", (codec.encode_lines(batch) async for batch in batches))
    return attachment("audit.csv", _as_csv(batches))


def _filters(page: PageRequest) -> dict[str, Any]:
    last_day = page.day("until")
    named = {
        name: page.given(name) or None for name in ("task_id", "tool", "status", "code", "risk", "asked_by")
    }
    named["channel"] = page.given("origin") or None
    return named | {"since": page.day("since"), "until": last_day and last_day + timedelta(days=1)}


async def _batches(entries: AsyncIterator[AuditEntry], zone: tzinfo) -> AsyncIterator[list[Any]]:
    batch = []
    async for entry in entries:
        batch.append(codec.to_builtins(replace(entry, time=entry.time.astimezone(zone))))
        if len(batch) == _EXPORTED_AT_A_TIME:
            yield batch
            batch = []
    yield batch


async def _as_csv(batches: AsyncIterator[list[Any]]) -> AsyncIterator[bytes]:
    columns = AuditEntry.__struct_fields__
    yield next(csv_chunks(columns, []))
    async for rows in batches:
        yield await asyncio.to_thread(b"".join, islice(csv_chunks(columns, rows), 1, None))

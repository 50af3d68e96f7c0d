"""Files that a browser saves."""

import asyncio
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from starlette.responses import Response, StreamingResponse

from agentreach.connectors.export.csv import write_csv
from agentreach.toolkit.table import Table

Rows = Sequence[Mapping[str, Any]]


def attachment(name: str, chunks: AsyncIterable[bytes]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chunks, 200, headers, "application/octet-stream")


async def as_csv(columns: Sequence[str], batches: AsyncIterable[Rows]) -> AsyncIterator[bytes]:
    """As the export connector writes it, so that a spreadsheet runs none of the text."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")

        def written(rows: Rows) -> bytes:
            write_csv(path, Table([], list(columns)), ([row.get(name) for name in columns] for row in rows))
            return path.read_bytes()

        yield (header := written([]))
        async for rows in batches:
            yield (await asyncio.to_thread(written, rows)).removeprefix(header)

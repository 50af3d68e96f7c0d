"""Files that a browser saves."""

from collections.abc import AsyncIterable, Iterable

from starlette.responses import Response, StreamingResponse

from agentreach.text.formats import BYTES


def attachment(name: str, chunks: Iterable[bytes] | AsyncIterable[bytes]) -> Response:
    return StreamingResponse(chunks, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, BYTES)

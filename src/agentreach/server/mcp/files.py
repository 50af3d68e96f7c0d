"""Results that are files: in the reply if a model can take them in, and always as a resource."""

import asyncio
import base64
import re
from contextlib import suppress
from urllib.parse import quote

import mcp_types as types

from agentreach import api
from agentreach.api.types import WHOLE_BYTES, StoredResult
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.state import TaskState
from agentreach.reach import Reach
from agentreach.text.formats import media_type

MAX_MEDIA_BYTES = 1024**2
MAX_READ_BYTES = 16 * 1024**2  # a resource travels as one message, in base64

_URI = re.compile(r"reach://results/(\w+)/(\w+)/.*")
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # those that models take
_AUDIO_SINCE, _LINKS_SINCE = "2025-03-26", "2025-06-18"


async def attachments(reach: Reach, state: TaskState, version: str) -> list[types.ContentBlock]:
    blocks: list[types.ContentBlock] = []
    for call in state.turns[0].calls:
        if call.stored and call.stored.kind == "file":
            uri = f"reach://results/{state.id}/{call.id}/{quote(call.stored.name, safe='')}"
            with suppress(NotFound):  # a lost file must not make the call look failed
                blocks += await _blocks(await api.results.of_call(reach, state, call), uri, version)
    return blocks


def place_of(uri: str) -> tuple[str, str]:
    """The ids of the task and the call."""
    match = _URI.fullmatch(uri)
    if match is None:
        raise NotFound("Only the links in this server's tool results can be read.")
    return match[1], match[2]


async def contents(result: StoredResult, uri: str) -> types.TextResourceContents | types.BlobResourceContents:
    if result.stored.size_bytes > MAX_READ_BYTES:
        raise ReachError(
            f"{result.stored.name} is over {MAX_READ_BYTES // 1024**2} MB. "
            f"Pass {result.handle} to a tool, or download it over the HTTP API."
        )
    content = await _read(result)
    kind = media_type(result.stored.name)
    if _is_text(kind):
        with suppress(UnicodeDecodeError):
            return types.TextResourceContents(uri=uri, mime_type=kind, text=content.decode())
    return types.BlobResourceContents(uri=uri, mime_type=kind, blob=base64.b64encode(content).decode())


async def _blocks(result: StoredResult, uri: str, version: str) -> list[types.ContentBlock]:
    kind = media_type(result.stored.name)
    size = result.stored.size_bytes
    if _is_text(kind) and size < WHOLE_BYTES:
        return [types.EmbeddedResource(resource=await contents(result, uri))]
    blocks: list[types.ContentBlock] = []
    is_audio = kind.startswith("audio/") and version >= _AUDIO_SINCE
    if size <= MAX_MEDIA_BYTES and (kind in _IMAGES or is_audio):
        data = base64.b64encode(await _read(result)).decode()
        blocks.append((types.AudioContent if is_audio else types.ImageContent)(data=data, mime_type=kind))
    if version >= _LINKS_SINCE:
        blocks.append(types.ResourceLink(uri=uri, name=result.stored.name, mime_type=kind, size=size))
    return blocks


async def _read(result: StoredResult) -> bytes:
    return await asyncio.to_thread(b"".join, result.chunks())


def _is_text(kind: str) -> bool:
    return kind.startswith("text/") or kind == "application/json"

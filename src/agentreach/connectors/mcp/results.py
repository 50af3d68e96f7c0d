"""Turns a server's content blocks into one result: a table, JSON, text or a file."""

import base64
import re
from typing import Any
from urllib.parse import unquote

import mcp_types as types
import msgspec

from agentreach import Table, ToolContext
from agentreach.connectors.common import packed, received_name

_TELLING_KEY = re.compile("err|fail|warn|reject|skip|missing", re.IGNORECASE)  # such rows are not the answer
_SMALL_CHARACTERS = 20_000
_FEW_BLOCKS = 20


def is_small(result: types.CallToolResult) -> bool:
    """Whether `value_of` has little to parse, and no file to write."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    return len(texts) == len(result.content) <= _FEW_BLOCKS and sum(map(len, texts)) <= _SMALL_CHARACTERS


def value_of(result: types.CallToolResult, context: ToolContext) -> Any:
    texts = [text for block in result.content if (text := _text_in(block)) is not None]
    files = [file for block in result.content if (file := _file_in(block))]
    data = result.structured_content
    if files:
        if data is not None and not any(_parsed(text) == data for text in texts):
            texts.append(msgspec.json.encode(data).decode())
        return packed(files, "\n".join(texts), context.scratch() / f".mcp-{context.call_id}")
    if data is None:
        parsed = [_parsed(text) for text in texts]
        if not parsed or None in parsed:
            return "\n".join(texts)
        return _unwrapped(parsed[0] if len(parsed) == 1 else parsed)
    value = _unwrapped(data)
    mirrors = value if isinstance(value, list) else [value]
    said = [text for text in texts if text not in mirrors and not _is_json(text)]
    return {"text": "\n".join(said), "data": value} if said and not _is_rows(value) else value


def _unwrapped(data: Any) -> Any:
    """The protocol long took only objects, so servers wrap rows and plain values in one."""
    if isinstance(data, dict) and len(data) == 1:
        [(key, inner)] = data.items()
        is_table = _is_rows(inner) and not _TELLING_KEY.search(key)
        if is_table or key == "result" or (key == "content" and isinstance(inner, str)):
            data = inner
    return Table([]) if data == [] else data


def _is_rows(value: Any) -> bool:
    return isinstance(value, Table) or (isinstance(value, list) and all(type(row) is dict for row in value))


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def _parsed(text: str) -> Any:
    """The object or array that a text spells. A text such as "007" or "1.10" stays a text."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any] | list[Any])
    except (ValueError, RecursionError):
        return None


def _text_in(block: types.ContentBlock) -> str | None:
    if isinstance(block, types.ResourceLink):  # fetching it is another tool's business
        return " ".join(filter(None, [f"{block.name}: {block.uri}", block.description]))
    return block.text if isinstance(block, types.TextContent) else None


def _file_in(block: types.ContentBlock) -> tuple[str, bytes] | None:
    if isinstance(block, types.ImageContent | types.AudioContent):
        return received_name(block.type, block.mime_type), base64.b64decode(block.data)
    if not isinstance(block, types.EmbeddedResource):
        return None
    resource = block.resource
    name = received_name(unquote(re.split("[?#]", resource.uri)[0]), resource.mime_type)
    if isinstance(resource, types.TextResourceContents):
        return name, resource.text.encode()
    return name, base64.b64decode(resource.blob)

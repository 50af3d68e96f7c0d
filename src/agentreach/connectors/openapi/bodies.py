"""Encodes the body of a request."""

import asyncio
import mimetypes
import re
from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec

from agentreach import File, ToolError
from agentreach.connectors.common import MB
from agentreach.connectors.openapi.operations import FORM, JSON, MULTIPART, Operation, Parameter
from agentreach.connectors.openapi.styles import escaped, pairs
from agentreach.net.client import MAX_BODY_BYTES

_BINARY = "application/octet-stream"


async def body_of(operation: Operation, arguments: Mapping[str, Any]) -> tuple[bytes, str] | None:
    """With its media type."""
    files = [
        (operation.parameters[name], file)
        for name, value in arguments.items()
        for file in (value if isinstance(value, list) else [value])
        if isinstance(file, File)
    ]
    if sum(file.path.stat().st_size for _, file in files) > MAX_BODY_BYTES:
        raise ToolError(f"The files are over {MAX_BODY_BYTES // MB} MB. Send less.", code="too_large")
    if not files and "body" not in arguments:
        return None
    body, media_type = arguments.get("body"), operation.media_type
    if media_type == MULTIPART:
        return await _multipart(operation, body or {}, files)
    if media_type == FORM:
        fields = [
            pair for name, value in _filled(body) for pair in pairs(_field(operation, name), value, escaped)
        ]
        return "&".join(map("=".join, fields)).encode(), FORM
    for _, file in files:
        return await asyncio.to_thread(file.read_bytes), _type_of(file) if "*" in media_type else media_type
    is_json = operation.parameters["body"].style == "json"
    return msgspec.json.encode(body) if is_json else str(body).encode(), media_type


async def _multipart(
    operation: Operation, body: Any, files: list[tuple[Parameter, File]]
) -> tuple[bytes, str]:
    form = aiohttp.FormData(quote_fields=False, default_to_multipart=True)
    for name, value in _filled(body):
        field = _field(operation, name)
        if isinstance(value, dict) and field.style == "form":
            field = Parameter(name, "field", "json", media_type=field.media_type or JSON)
        for key, text in pairs(field, value, str):
            form.add_field(_one_line(key), text, content_type=field.media_type or None)
    for parameter, file in files:
        content = await asyncio.to_thread(file.read_bytes)
        media_type = parameter.media_type or _type_of(file)
        form.add_field(
            _one_line(parameter.name), content, filename=_one_line(file.name), content_type=media_type
        )
    payload = form()
    return await payload.as_bytes(), payload.content_type


def _filled(body: Any) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in (body or {}).items() if value is not None]


def _field(operation: Operation, name: str) -> Parameter:
    return operation.fields.get(name) or Parameter(name, "field")


def _type_of(file: File) -> str:
    return mimetypes.guess_type(file.name)[0] or _BINARY


def _one_line(name: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", name)

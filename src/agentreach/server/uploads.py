"""Receiving a form with files. They go to temporary files, so memory does not grow with their size."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import IO

from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from agentreach.api.types import MAX_FILES, check_upload_limits
from agentreach.core.errors import ReachError
from agentreach.i18n import phrase

MAX_FIELDS = 20
_FRAMING_BYTES = 64 * 1024  # the parts' headers and boundaries


@dataclass
class Form:
    fields: dict[str, str] = field(default_factory=dict)
    files: list[tuple[str, IO[bytes]]] = field(default_factory=list)  # as the option `files` takes them


class _Parser(MultiPartParser):
    is_whole = False  # Starlette takes a form that was cut short, with the half of its last file

    def on_end(self) -> None:
        self.is_whole = True


def has_files(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def received_form(
    request: Request, max_field_bytes: int, max_files: int = MAX_FILES
) -> AsyncIterator[Form]:
    """For a request that `has_files` and whose body is unread. The files are gone when the block ends."""
    declared = request.headers.get("content-length", "")
    _check_size(int(declared) if declared.isdecimal() else 0)
    async with aclosing(_limited(request)) as body:
        parser = _Parser(
            request.headers, body, max_files=max_files, max_fields=MAX_FIELDS, max_part_size=max_field_bytes
        )
        try:
            parts = await parser.parse()
        except MultiPartException as error:
            raise ReachError(phrase("upload.bad_form", error=error.message)) from None
    try:
        if not parser.is_whole:
            raise ReachError(phrase("upload.cut_short"))
        form = Form()
        for name, part in parts.multi_items():
            if isinstance(part, str):
                form.fields[name] = part
            elif part.filename or part.size:  # a browser sends an empty part where no file was chosen
                form.files.append((part.filename or "", part.file))
        yield form
    finally:
        await parts.close()


async def _limited(request: Request) -> AsyncGenerator[bytes]:
    """A body that is sent in chunks declares no length."""
    size_bytes = 0
    async for chunk in request.stream():
        size_bytes += len(chunk)
        _check_size(size_bytes)
        yield chunk


def _check_size(body_bytes: int) -> None:
    check_upload_limits(0, body_bytes - _FRAMING_BYTES)

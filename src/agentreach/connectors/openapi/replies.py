"""What an operation promises to answer, and the result that is made of a reply."""

import mimetypes
import re
from contextlib import suppress
from dataclasses import dataclass
from email.message import EmailMessage
from itertools import islice
from typing import Any

from agentreach import File, Table, ToolContext
from agentreach.connectors.common import excerpt
from agentreach.connectors.openapi.document import Document, Node, Unusable, as_dict, as_list, as_text
from agentreach.connectors.openapi.operations import Operation, is_json
from agentreach.connectors.openapi.shapes import Shapes
from agentreach.net.client import HttpReply

_TEXT_TYPE = re.compile(r"$|text/|[^;]*(json|xml|yaml|javascript|urlencoded) *(;|$)", re.IGNORECASE)
_TELLING_HEADER = re.compile(r"location|etag|(x-)?(total|next|page|pagination).*", re.IGNORECASE)


@dataclass(frozen=True)
class Promise:
    accept: str
    has_json: bool  # in an HTTP 200
    headers: frozenset[str]
    returns: Node  # only in words: a reply that strays from the document is still the API's answer


def promise_of(operation: Operation, document: Document, shapes: Shapes) -> Promise:
    responses = as_dict(operation.given.get("responses"))
    status = min((key for key in responses if key.startswith("2")), default="default")
    response: Node = {}
    with suppress(Unusable):
        response = document.resolved(responses.get(status))
    content = as_dict(response.get("content"))
    if document.is_swagger:
        produces = as_list(operation.given.get("produces") or document.root.get("produces"))
        content = dict.fromkeys(map(as_text, produces or ["*/*"]), response)
    media_types = [name for name in content if name and name.isascii() and name.isprintable()]
    in_json = [name for name in media_types if is_json(name)]
    shape = shapes.of(as_dict(content[(in_json or media_types)[0]]).get("schema") if media_types else None)
    row = shapes.of(shape.inner["items"]) if "items" in shape.inner else shape
    fields = ", ".join(islice(row.properties, 100))
    about = "\n".join(filter(None, [as_text(response.get("description")), fields and f"Fields: {fields}"]))
    return Promise(
        accept=", ".join([*(in_json or media_types)[:3], "*/*;q=0.1"]),
        has_json=status == "200" and bool(in_json) and shape.has_children,
        headers=frozenset(name.lower() for name in as_dict(response.get("headers"))),
        returns={"description": excerpt(about, 300) or "The status and the body of the reply."},
    )


def result_of(reply: HttpReply, operation: Operation, promise: Promise, context: ToolContext) -> Any:
    if file := _file_in(reply, operation, context):
        return file
    body = reply.body
    headers = {
        name.lower(): value
        for name, value in reply.headers.items()
        if operation.method == "HEAD" or name.lower() in promise.headers or _TELLING_HEADER.fullmatch(name)
        if name.lower() not in ("set-cookie", "authorization")
    }
    if isinstance(body, list) and all(isinstance(row, dict) for row in body) and _is_whole(reply, headers):
        return body or Table([])
    more = {"next_page": reply.next_page, "headers": headers}
    return {"status": reply.status, **{key: value for key, value in more.items() if value}, "body": body}


def _is_whole(reply: HttpReply, headers: dict[str, str]) -> bool:
    """One page of several is no table, lest it pass for all the rows."""
    totals = [value for name, value in headers.items() if re.fullmatch(r"(x-)?total(-count)?", name)]
    has_next = reply.next_page or any(value for name, value in headers.items() if "next" in name)
    return not has_next and all(total == str(len(reply.body)) for total in totals)


def _file_in(reply: HttpReply, operation: Operation, context: ToolContext) -> File | None:
    media_type = reply.headers.get("Content-Type", "")
    about = EmailMessage()
    with suppress(ValueError):
        about["Content-Disposition"] = reply.headers.get("Content-Disposition", "inline")
    is_text = _TEXT_TYPE.match(media_type) and (reply.body is not None or is_json(media_type))
    # Spring marks some JSON replies as attachments, which they are not meant to be.
    if not reply.content or (is_text and (is_json(media_type) or not about.is_attachment())):
        return None
    name = re.sub(r"[\x00-\x1f]", "", re.split(r"[/\\]", about.get_filename(""))[-1]).strip(". ")[-150:]
    path = context.scratch() / f".reply-{context.call_id}"
    path.write_bytes(reply.content)
    extension = mimetypes.guess_extension(media_type.partition(";")[0].strip()) or ".bin"
    return File(path, name or operation.name + extension)

"""Makes the request of one operation from a call's arguments.

Values are written in OpenAPI's parameter styles, where only the separators are left unescaped.
"""

import asyncio
import inspect
import mimetypes
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import aiohttp
import msgspec
from yarl import URL

from agentreach import File, ToolContext, ToolError
from agentreach.connectors.common import MB
from agentreach.connectors.openapi.operations import FORM, JSON, MULTIPART, VARIABLE, Operation, Parameter
from agentreach.connectors.openapi.replies import Promise, result_of
from agentreach.connectors.openapi.security import SchemeCredentials
from agentreach.i18n import phrase
from agentreach.net.client import MAX_BODY_BYTES, HttpClient, Request

Escape = Callable[[str], str]

_BINARY = "application/octet-stream"
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}

escaped: Escape = partial(quote, safe="")


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    operation: Operation
    others: Sequence[Operation]  # all that the document has, chosen or not
    base_url: URL
    client: HttpClient
    promise: Promise
    login: SchemeCredentials
    headers: Mapping[str, str]
    idempotency_header: str | None

    @property
    def writes(self) -> bool:
        return self.operation.method not in ("GET", "HEAD")

    def handler(self) -> Callable[..., Any]:
        # No argument of an operation has a name that starts with an underscore.
        async def call(_context_: ToolContext, **arguments: Any) -> Any:
            return await self._send(arguments, _context_)

        # A handler gets handles as files under those parameters that its signature types as File.
        if files := [name for name, it in self.operation.parameters.items() if it.location == "file"]:
            signature = inspect.signature(call)
            context, rest = signature.parameters.values()
            named = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in files]
            call.__dict__["__signature__"] = signature.replace(parameters=[context, *named, rest])
            call.__annotations__ |= dict.fromkeys(files, File)
        return call

    def preview(self, /, **arguments: Any) -> dict[str, Any]:
        return {"method": self.operation.method, "url": str(self._url(arguments, []))}

    async def _send(self, arguments: dict[str, Any], context: ToolContext) -> Any:
        secrets: dict[str, list[tuple[str, str]]] = {"header": [], "query": [], "cookie": []}
        for scheme, fixed in self.login:
            secrets[scheme.location].append((scheme.name, scheme.written(fixed or context.credential or "")))
        url = self._url(arguments, [(escaped(name), escaped(value)) for name, value in secrets["query"]])
        headers = self._headers(arguments, secrets["header"], secrets["cookie"])
        body, media_type = await body_of(self.operation, arguments) or (None, None)
        if media_type:
            headers["content-type"] = media_type
        writes = context.writes if context.call_id else self.writes
        if writes and self.idempotency_header:
            headers[self.idempotency_header.lower()] = context.idempotency_key
        request = Request(
            method=self.operation.method,
            url=url,
            writes=writes,
            headers=headers,
            body=body,
            expects_json=self.promise.has_json,
            keyed=self.idempotency_header is not None,
        )
        return result_of(await self.client.send(request), self.operation, self.promise, context)

    def _url(self, arguments: dict[str, Any], secrets: list[tuple[str, str]]) -> URL:
        values = {
            it.name: _joined(it, arguments.get(name), escaped)
            for name, it in self.operation.parameters.items()
            if it.location == "path"
        }
        path, _, fixed = filled_path(self.operation, values, self.others).partition("?")
        query = "&".join(map("=".join, self._pairs(arguments, "query", secrets) + secrets))
        base = self.base_url
        return URL.build(
            scheme=base.scheme,
            authority=base.raw_authority,
            path=base.raw_path.rstrip("/") + path,
            query_string="&".join(filter(None, [base.raw_query_string, fixed, query])),
            encoded=True,
        )

    def _headers(
        self, arguments: dict[str, Any], secrets: list[tuple[str, str]], secret_cookies: list[tuple[str, str]]
    ) -> dict[str, str]:
        given = [
            (it.name, _joined(it, arguments[name], str))
            for name, it in self.operation.parameters.items()
            if it.location == "header" and arguments.get(name) is not None
        ]
        every = [("accept", self.promise.accept), *given, *self.headers.items(), *secrets]
        headers = {name.lower(): value for name, value in every}
        if cookies := self._pairs(arguments, "cookie", secret_cookies) + secret_cookies:
            headers["cookie"] = "; ".join(filter(None, [headers.get("cookie"), *map("=".join, cookies)]))
        return headers

    def _pairs(
        self, arguments: dict[str, Any], location: str, secrets: list[tuple[str, str]]
    ) -> list[tuple[str, str]]:
        """The keys of an exploded object are the caller's, so they must not pose as another parameter."""
        declared = {name: it for name, it in self.operation.parameters.items() if it.location == location}
        taken = {*(escaped(it.name) for it in declared.values()), *dict(secrets)}
        found = []
        for name, parameter in declared.items():
            own = [] if arguments.get(name) is None else pairs(parameter, arguments[name], escaped)
            if clashes := dict(own).keys() & (taken - {escaped(parameter.name)}):
                message = phrase("openapi.holds_a_parameter", name=name, other=min(clashes))
                raise ToolError(message, code="param_error")
            found += own
        return found


def filled_path(operation: Operation, values: Mapping[str, str], others: Sequence[Operation]) -> str:
    """With the query that some documents write into a path. The values are escaped already."""
    pieces = VARIABLE.split(operation.path.partition("#")[0])
    filled = "".join(
        values.get(piece, "") if place % 2 else quote(piece, safe="/?%:@!$&'()*+,;=")
        for place, piece in enumerate(pieces)
    )
    # Many servers and proxies decode a path, and tidy it, before they route it.
    for name, value in values.items():
        steps = {step.partition(";")[0].strip() for step in re.split(r"[/\\]", unquote(unquote(value)))}
        if steps & {".", ".."} or not unquote(value).strip("/\\ "):
            raise _refusal(phrase("openapi.bad_step", name=name))
    steps_taken = [step for step in re.split(r"[/\\]", unquote(filled.partition("?")[0])) if step]
    if values:
        for other in others:
            if other.method == operation.method and _leads_to(steps_taken, other, operation):
                raise _refusal(phrase("openapi.other_operation", other=other))
    return filled


def _leads_to(steps: list[str], other: Operation, own: Operation) -> bool:
    """Of two templates that fit, a server takes the one with more fixed text."""
    if len(other.steps) != len(steps) or _fixed_length(other) <= _fixed_length(own):
        return False
    return all(
        fnmatchcase(step.lower(), it) if "*" in it else step.lower() == it
        for step, it in zip(steps, other.steps, strict=True)
    )


def _fixed_length(operation: Operation) -> int:
    return len(operation.pattern.replace("*", ""))


def _refusal(problem: str) -> ToolError:
    return ToolError(phrase("openapi.not_sent", problem=problem), code="param_error")


async def body_of(operation: Operation, arguments: Mapping[str, Any]) -> tuple[bytes, str] | None:
    """With its media type."""
    files = [
        (operation.parameters[name], file)
        for name, value in arguments.items()
        for file in (value if isinstance(value, list) else [value])
        if isinstance(file, File)
    ]
    if sum(file.path.stat().st_size for _, file in files) > MAX_BODY_BYTES:
        raise ToolError(phrase("openapi.files_too_large", megabytes=MAX_BODY_BYTES // MB), code="too_large")
    if not files and "body" not in arguments:
        return None
    body = arguments.get("body")
    media_type = operation.media_type
    if media_type == MULTIPART:
        return await _multipart(operation, body or {}, files)
    if media_type == FORM:
        fields = [it for key, value in _filled(body) for it in pairs(_field(operation, key), value, escaped)]
        return "&".join(map("=".join, fields)).encode(), FORM
    if files:
        _, file = files[0]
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


def _text_of(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:  # it passes as an integer
        value = int(value)
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()


def _joined(parameter: Parameter, value: Any, escape: Escape) -> str:
    """As one text, for a path or a header."""
    style = parameter.style
    explode = parameter.explode
    if style == "json":
        return escape(msgspec.json.encode(value).decode())
    if style == "matrix":
        return "".join(f";{name}={text}" for name, text in pairs(parameter, value, escape))
    if isinstance(value, dict):
        between = "=" if explode else ","
        items = [escape(key) + between + escape(_text_of(item)) for key, item in value.items()]
    else:
        items = [escape(_text_of(item)) for item in (value if isinstance(value, list) else [value])]
    if style == "label":
        return "." + ("." if explode else ",").join(items)
    return (escape(_SEPARATORS[style]) if style in _SEPARATORS else ",").join(items)


def pairs(parameter: Parameter, value: Any, escape: Escape) -> list[tuple[str, str]]:
    """As names and values, for a query, a cookie or a form."""
    name = parameter.name
    style = parameter.style
    if style == "deepObject":
        return [(escape(key), escape(text)) for key, text in _deep(name, value)]
    if style == "json" or not (parameter.explode and isinstance(value, dict | list)):
        whole = Parameter(name, parameter.location, "form" if style == "matrix" else style, explode=False)
        return [(escape(name), _joined(whole, value, escape))]
    found = []
    for key, item in value.items() if isinstance(value, dict) else [(name, value)]:
        many = item if isinstance(item, list) else [item]
        found += [(escape(key), escape(_text_of(each))) for each in many if each is not None]
    return found


def _deep(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _deep(f"{name}[{key}]", item)
    elif value is not None:
        yield name, _text_of(value)

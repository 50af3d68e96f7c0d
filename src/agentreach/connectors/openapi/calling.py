"""Makes the request of one operation from a call's arguments."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from agentreach import File, ToolContext, ToolError
from agentreach.connectors.openapi.bodies import body_of
from agentreach.connectors.openapi.operations import VARIABLE, Operation
from agentreach.connectors.openapi.replies import Promise, result_of
from agentreach.connectors.openapi.security import Login
from agentreach.connectors.openapi.styles import escaped, joined, pairs
from agentreach.net.client import HttpClient, Request


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    operation: Operation
    others: Sequence[Operation]  # all that the document has, chosen or not
    base_url: URL
    client: HttpClient
    promise: Promise
    login: Login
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
            it.name: joined(it, arguments.get(name), escaped)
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
            (it.name, joined(it, arguments[name], str))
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
            for key in dict(own).keys() & (taken - {escaped(parameter.name)}):
                message = f'{name} may not hold "{key}", which is a parameter of its own. Remove it there.'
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
            raise _refusal(f'{name} may not be empty, or have "." or ".." as a step')
    steps_taken = [step for step in re.split(r"[/\\]", unquote(filled.partition("?")[0])) if step]
    for other in others if values else ():
        if other.method == operation.method and _leads_to(steps_taken, other, operation):
            raise _refusal(f"These values would make it a call of {other}, which is another operation")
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
    return ToolError(f"{problem}. Nothing was sent; give another value.", code="param_error")

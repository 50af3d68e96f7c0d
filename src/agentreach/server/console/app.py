"""What every request to the console passes: its session, rate, size, CSRF token and scope.

A page needs a session unless it names no scope. A GET never changes anything.
"""

import hmac
import logging
from contextlib import AsyncExitStack
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.server.auth import require_scope
from agentreach.server.console.actions import act_once, notice_for
from agentreach.server.console.pages import (
    ask,
    audit,
    entry,
    inbox,
    overview,
    results,
    routing,
    rules,
    tasks,
    tools,
    triggers,
)
from agentreach.server.console.request import PageRequest, Route
from agentreach.server.console.sessions import Sessions
from agentreach.server.limits import Allowances, read_body
from agentreach.server.responses import Refusal, as_refusal
from agentreach.server.service import Service
from agentreach.server.uploads import has_files, received_form

log = logging.getLogger("agentreach")

_MODULES = (entry, ask, inbox, tasks, results, routing, tools, triggers, rules, audit, overview)
PAGES: list[Route] = [route for module in _MODULES for route in module.pages]
_SECTIONS = {route.path.split("/")[1] for route in PAGES}

_MAX_FIELDS = 2000
_MAX_FILES_READ = 200  # more than a request may have, so that its refusal can keep what was typed
_MAX_BYTES_OF_A_STRANGER = 64 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, our own forms would come from the origin "null"
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Console:
    def __init__(self, service: Service, allowances: Allowances) -> None:
        self._service = service
        self._allowances = allowances

    @staticmethod
    def serves(path: str) -> bool:
        return path.removeprefix("/").partition("/")[0] in _SECTIONS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        page = PageRequest(Request(scope, receive), self._service)
        async with AsyncExitStack() as while_open:
            try:
                response = await self._answer(page, while_open)
            except ClientDisconnect:
                return
            except Exception as error:
                if not isinstance(error, Refusal | ReachError):
                    log.exception("The console failed at %s.", page.path)
                _note(page, error)
                response = await page.render("error.html")
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            await response(scope, receive, send)

    async def _answer(self, page: PageRequest, while_open: AsyncExitStack) -> Response:
        page.session = await Sessions(self._service).current(page.request.scope, page.cookie("session"))
        if page.session:
            while_open.enter_context(self._allowances.request(page.who.id))
        route = _route_for(page)
        if route.scope and not page.session:
            return self._to_sign_in(page, route)
        if route.method == "POST":
            page.values = await self._form(page, route, while_open) | page.path_values
        if route.scope and page.session:
            require_scope(page.session.caller, route.scope)
        try:
            if route.scope and route.method == "POST":
                return await act_once(page, route.answer)
            if route.scope:
                page.notice = await notice_for(page)
            return await route.answer(page)
        except (Refusal, ReachError) as error:
            if route.form is None or (route.scope and not page.can("read")):
                raise
            _note(page, error)
            return await route.form(page)  # again, with what was typed

    def _to_sign_in(self, page: PageRequest, route: Route) -> Response:
        if route.method == "POST" or (route.is_download and page.came_from):
            return page.redirect("/sign-in", next=page.came_from or page.here, not_done=1)
        if url := page.login_url(page.here):
            return RedirectResponse(url, 303)
        return page.redirect("/sign-in", next=page.here)

    async def _form(self, page: PageRequest, route: Route, while_open: AsyncExitStack) -> dict[str, str]:
        """Without a session, the guard's check of the Origin is what refuses another site's form."""
        request = page.request
        session = page.session
        most = self._service.settings.max_body_bytes if session else _MAX_BYTES_OF_A_STRANGER
        if route.takes_files and route.scope and session and has_files(request.headers):
            require_scope(session.caller, route.scope)  # before any file is stored
            received = await while_open.enter_async_context(received_form(request, most, _MAX_FILES_READ))
            page.files = received.files
            # With other files, the same form is another action.
            pairs = [*received.fields.items(), ("files", "/".join(name for name, _ in page.files))]
        else:
            pairs = _pairs(await read_body(request.receive, request.headers.get("content-length"), most))
        form = {name: value.replace("\r\n", "\n") for name, value in pairs}
        if session is None or page.path == "/sign-in":
            return form
        if not hmac.compare_digest(form.get("csrf", "").encode(), session.csrf.encode()):
            raise Refusal(403, "csrf", phrase("form.out_of_date"))
        if session.token and any(session.token in value for value in form.values()):
            self._service.reach.scrubber.learn(session.token, rotating=True)
        return form


async def error_page(request: Request, error: ReachError) -> Response:
    """For a person who has followed a link to a route of the API."""
    page = PageRequest(request, request.app.state.service)
    _note(page, error)
    response = await page.render("error.html")
    response.headers.update(_HEADERS)
    return response


def _pairs(body: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise ReachError(phrase("form.unreadable")) from None


def _route_for(page: PageRequest) -> Route:
    method = "GET" if page.request.method == "HEAD" else page.request.method
    for route in PAGES:
        if route.method == method and (match := route.pattern.match(page.path)):
            page.path_values = match.groupdict()
            page.values |= page.path_values
            return route
    raise Refusal(404, "no_such_route", phrase("server.no_such_page"))


def _note(page: PageRequest, error: Exception) -> None:
    """With the status and the words that the API would give."""
    refusal = as_refusal(error)
    page.status = refusal.status_code
    page.error = refusal.detail
    page.notice = None

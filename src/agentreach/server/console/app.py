"""What every request to the console passes: its session, rate, size, CSRF token and scope.

A page needs a session unless it names no scope. A GET never changes anything.
"""

import hmac
import logging
from contextlib import ExitStack
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.server.auth import require_scope
from agentreach.server.console.pages import ask, audit, entry, inbox, overview, results, routing, tasks, tools
from agentreach.server.console.pages import triggers as triggers_and_grants
from agentreach.server.console.request import Page, PageRequest
from agentreach.server.console.sessions import Sessions
from agentreach.server.limits import Allowances, read_body
from agentreach.server.responses import Refusal, as_refusal
from agentreach.server.service import Service

log = logging.getLogger("agentreach")

_MODULES = (entry, ask, inbox, tasks, results, routing, tools, triggers_and_grants, audit, overview)
PAGES: list[Page] = [page for module in _MODULES for page in module.pages]
_SECTIONS = {page.path.split("/")[1] for page in PAGES}

_MAX_FIELDS = 2000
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
        self._service, self._allowances = service, allowances

    @staticmethod
    def serves(path: str) -> bool:
        return path.removeprefix("/").partition("/")[0] in _SECTIONS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = PageRequest(Request(scope, receive), self._service)
        with ExitStack() as while_open:
            try:
                response = await self._answer(visit, while_open)
            except ClientDisconnect:
                return
            except Exception as error:
                if not isinstance(error, Refusal | ReachError):
                    log.exception("The console failed at %s.", visit.path)
                _note(visit, error)
                response = await visit.render("error.html")
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            await response(scope, receive, send)

    async def _answer(self, visit: PageRequest, while_open: ExitStack) -> Response:
        visit.session = await Sessions(self._service).find(visit.cookie("session"))
        if visit.session:
            while_open.enter_context(self._allowances.request(visit.who.id))
        page = _page_for(visit)
        if page.scope and not visit.session:
            return visit.redirect("/sign-in", next=visit.here)
        if page.method == "POST":
            visit.values = await self._form(visit) | visit.path_values
        if page.scope and visit.session:
            require_scope(visit.session.caller, page.scope)
        try:
            return await page.answer(visit)
        except (Refusal, ReachError) as error:
            if page.form is None or (page.scope and not visit.can("read")):
                raise
            _note(visit, error)
            return await page.form(visit)  # again, with what was typed

    async def _form(self, visit: PageRequest) -> dict[str, str]:
        """Without a session, the guard's check of the Origin is what refuses another site's form."""
        request, session = visit.request, visit.session
        most = self._service.settings.max_body_bytes if session else _MAX_BYTES_OF_A_STRANGER
        body = await read_body(request.receive, request.headers.get("content-length"), most)
        try:
            pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MAX_FIELDS)
        except ValueError:
            raise ReachError(phrase("form.unreadable")) from None
        form = {name: value.replace("\r\n", "\n") for name, value in pairs}
        if session is None or visit.path == "/sign-in":
            return form
        if not hmac.compare_digest(form.get("csrf", "").encode(), session.csrf.encode()):
            raise Refusal(403, "csrf", phrase("form.out_of_date"))
        if any(session.token in value for value in form.values()):
            self._service.reach.runtime.scrubber.learn(session.token, rotating=True)
        return form


def _page_for(visit: PageRequest) -> Page:
    method = "GET" if visit.request.method == "HEAD" else visit.request.method
    for page in PAGES:
        if page.method == method and (match := page.pattern.match(visit.path)):
            visit.path_values = match.groupdict()
            visit.values |= visit.path_values
            return page
    raise Refusal(404, "no_such_route", phrase("server.no_such_page"))


def _note(visit: PageRequest, error: Exception) -> None:
    """With the status and the words that the API would give."""
    refusal = as_refusal(error)
    visit.status = refusal.status_code
    visit.error = refusal.detail

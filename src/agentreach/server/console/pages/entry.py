"""Signing in and out, language and theme, and the files that pages load."""

from pathlib import PurePath

from starlette.responses import Response

from agentreach.core.errors import NotFound, ReachError
from agentreach.i18n import phrase
from agentreach.server.console.request import PageRequest, Pages
from agentreach.server.console.sessions import SESSION_SECONDS, Sessions
from agentreach.server.console.templating import assets

pages = Pages()

_CHOICES = {"language": ("en", "zh"), "theme": ("system", "light", "dark")}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@pages.get("/sign-in", None)
async def sign_in_form(visit: PageRequest) -> Response:
    if visit.can("read"):
        return visit.go_on()
    return await visit.render("sign_in.html")


@pages.post("/sign-in", None, sign_in_form)
async def sign_in(visit: PageRequest) -> Response:
    sessions, code = Sessions(visit.service), visit.given("code")
    token = await sessions.accept(code) if code else visit.given("token").removeprefix("Bearer ")
    if not token:
        raise ReachError(phrase("token.missing"))
    response = visit.go_on()
    visit.set_cookie(response, "session", await sessions.open(token), SESSION_SECONDS)
    return response


@pages.post("/sign-out", None)
async def sign_out(visit: PageRequest) -> Response:
    if visit.session:
        await Sessions(visit.service).close(visit.cookie("session"))
    response = visit.redirect("/sign-in")
    visit.set_cookie(response, "session", "", 0)
    return response


@pages.post("/preferences", None)
async def prefer(visit: PageRequest) -> Response:
    response = visit.go_on()
    for name, choices in _CHOICES.items():
        if visit.given(name) in choices:
            visit.set_cookie(response, name, visit.given(name), 365 * 86_400)
    return response


@pages.get("/assets/{name}", None)
async def asset(visit: PageRequest) -> Response:
    if (name := visit.given("name")) not in assets():
        raise NotFound(phrase("server.no_such_page"))
    lasting = {"Cache-Control": "max-age=31536000, immutable"}  # pages ask for it by a hash of the content
    return Response(assets()[name], 200, lasting, _MEDIA_TYPES[PurePath(name).suffix])

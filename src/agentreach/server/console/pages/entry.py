"""Signing in and out, language and theme, and the files that pages load."""

import secrets
import shlex
from pathlib import Path, PurePath

from starlette.responses import RedirectResponse, Response

from agentreach.core.errors import NotFound, ReachError
from agentreach.i18n import phrase
from agentreach.server.console.provider import ATTEMPT_SECONDS, Provider
from agentreach.server.console.request import PageRequest, Pages
from agentreach.server.console.sessions import PROVIDER_SESSION_SECONDS, SESSION_SECONDS, Sessions
from agentreach.server.console.templating import assets

pages = Pages()

_CHOICES = {"language": ("en", "zh"), "theme": ("system", "light", "dark")}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@pages.get("/sign-in", None)
async def sign_in_form(page: PageRequest) -> Response:
    if page.can("read"):
        return page.go_on()
    if page.given("not_done"):
        page.error = phrase("console.sign_in.not_done")
    return await _ways_in(page)


async def _ways_in(page: PageRequest) -> Response:
    token_file = page.service.authenticator.admin_token_file
    config = page.reach.config_file
    return await page.render(
        "sign_in.html",
        token_file=_for_strangers(token_file) if token_file else "$REACH_ADMIN_TOKEN",
        config_option=f" --config {_for_strangers(config)}" if config else "",
    )


def _for_strangers(file: Path) -> str:
    """From the folder that the server was started in. The page is public, so it names nothing above that."""
    here = Path.cwd()
    shown = file.relative_to(here) if file.is_relative_to(here) else Path("PATH_TO", file.name)
    return shlex.quote(str(shown))


@pages.post("/sign-in", None, sign_in_form)
async def sign_in(page: PageRequest) -> Response:
    sessions = Sessions(page.service)
    code = page.given("code")
    token = await sessions.accept(code) if code else page.given("token").removeprefix("Bearer ")
    if not token:
        raise ReachError(phrase("token.missing"))
    response = page.go_on()
    page.set_cookie(response, "session", await sessions.open(token), SESSION_SECONDS)
    return response


@pages.get("/sign-in/provider", None)
async def go_to_provider(page: PageRequest) -> Response:
    secret = page.cookie("attempt") or secrets.token_urlsafe()  # kept, as other tabs may be signing in too
    url = await Provider(page, secret).authorization_url(page.next, ask_again=bool(page.given("signed_out")))
    response = RedirectResponse(url, 303)
    page.set_cookie(response, "attempt", secret, ATTEMPT_SECONDS)
    return response


@pages.get("/sign-in/callback", None)
async def come_from_provider(page: PageRequest) -> Response:
    provider = Provider(page, page.cookie("attempt"))
    try:
        page.values["next"] = provider.next_page()
        claims = await provider.claims()
    except ReachError as error:
        page.status, page.error = 400, str(error)
        return await _ways_in(page)
    response = page.go_on()
    cookie = await Sessions(page.service).open_for_claims(claims)
    page.set_cookie(response, "session", cookie, PROVIDER_SESSION_SECONDS)
    return response


@pages.post("/sign-out", None)
async def sign_out(page: PageRequest) -> Response:
    if page.session:
        await Sessions(page.service).close(page.cookie("session"))
    response = page.redirect("/sign-in", signed_out=1)
    page.set_cookie(response, "session", "", 0)
    return response


@pages.post("/preferences", None)
async def prefer(page: PageRequest) -> Response:
    response = page.go_on()
    for name, choices in _CHOICES.items():
        if page.given(name) in choices:
            page.set_cookie(response, name, page.given(name), 365 * 86_400)
    return response


@pages.get("/assets/{name}", None)
async def asset(page: PageRequest) -> Response:
    if (name := page.given("name")) not in assets():
        raise NotFound(phrase("server.no_such_page"))
    lasting = {"Cache-Control": "max-age=31536000, immutable"}  # pages ask for it by a hash of the content
    return Response(assets()[name], 200, lasting, _MEDIA_TYPES[PurePath(name).suffix])

"""The login of the application in which the server is mounted."""

import inspect
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Scope

from agentreach.core.principal import ADMIN, OPERATOR, Principal
from agentreach.i18n import phrase
from agentreach.reach import Reach
from agentreach.server.auth import Caller, bearer_token, signed_in_person
from agentreach.server.responses import Refusal

SignedIn = Principal | Caller | str | None
Authenticate = Callable[[Request], SignedIn | Awaitable[SignedIn]]

_FORM_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data", "text/plain")


class HostLogin:
    def __init__(self, reach: Reach, authenticate: Authenticate) -> None:
        self._reach = reach
        self._authenticate = authenticate

    async def caller(self, scope: Scope) -> Caller | None:
        """Asked at each request, so that signing out of the application holds here at once."""
        who = await self._signed_in(Request(scope))
        if not who:
            return None
        if isinstance(who, Caller):
            return Caller(self._principal(who.principal), frozenset(who.scopes))
        return signed_in_person(self._principal(who))

    async def _signed_in(self, request: Request) -> SignedIn:
        try:
            if inspect.iscoroutinefunction(self._authenticate):
                who: SignedIn | Awaitable[SignedIn] = self._authenticate(request)
            else:
                who = await run_in_threadpool(self._authenticate, request)
            return await who if inspect.isawaitable(who) else who
        except HTTPException as error:  # which is how an application's own login refuses
            if error.status_code < 400 or error.status_code == 401:
                return None
            raise Refusal(error.status_code, "not_allowed", str(error.detail)) from None

    def _principal(self, who: Principal | str) -> Principal:
        if not isinstance(who, Principal | str) or not isinstance(getattr(who, "id", who), str):
            raise TypeError("`authenticate` must return a Principal whose id is text, a name or None.")
        # Anyone might sign up under that name.
        if who == OPERATOR.id or (
            isinstance(who, Principal) and who.id == OPERATOR.id and not who.holds(ADMIN)
        ):
            raise Refusal(403, "not_allowed", phrase("login.reserved_name", name=OPERATOR.id))
        return self._reach.principal(who)


def refuse_forgery(method: str, headers: Headers) -> None:
    """A browser adds cookies to another site's request too. Where it names an Origin, that is checked."""
    if method in ("GET", "HEAD", "OPTIONS") or "origin" in headers or bearer_token(headers):
        return
    is_form = headers.get("content-type", "").strip().lower().startswith(_FORM_TYPES)
    if is_form or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise Refusal(403, "csrf", phrase("login.maybe_forged"))

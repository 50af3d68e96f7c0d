"""Signing in through the identity provider: the authorization code flow, with PKCE.

An attempt is stored nowhere, so it may end on another server. Its state, nonce and verifier are derived from
a secret in the browser's cookie, so only the browser that began it can finish it.
"""

import base64
import hashlib
import hmac
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
from starlette.datastructures import URL

from agentreach.core.errors import NotFound, ReachError
from agentreach.i18n import phrase
from agentreach.net.sessions import open_session
from agentreach.server.console.request import PageRequest
from agentreach.server.console.sessions import derived
from agentreach.server.responses import Refusal

log = logging.getLogger("agentreach")

ATTEMPT_SECONDS = 900


class Provider:
    def __init__(self, page: PageRequest, secret: str) -> None:
        settings, oidc = page.service.settings.oidc, page.service.authenticator.oidc
        if not (oidc and settings and settings.client_id):
            raise NotFound(phrase("provider.not_set_up"))
        self._page = page
        self._secret = secret
        self._oidc = oidc
        self._settings = settings
        self._client_id = settings.client_id
        self._redirect_uri = page.public_url("/sign-in/callback")

    async def authorization_url(self, next_page: str, ask_again: bool) -> str:
        state = self._state(secrets.token_hex(8), next_page)
        challenge = hashlib.sha256(derived(self._secret, f"verifier {state}").encode()).digest()
        async with self._talking() as session:
            endpoint = await self._oidc.endpoint(session, "authorization_endpoint")
        url = URL(endpoint).include_query_params(
            response_type="code",
            client_id=self._client_id,
            redirect_uri=self._redirect_uri,
            scope="openid profile email",
            state=state,
            nonce=derived(self._secret, f"nonce {state}"),
            code_challenge=base64.urlsafe_b64encode(challenge).decode().rstrip("="),
            code_challenge_method="S256",
        )
        return str(url.include_query_params(prompt="login") if ask_again else url)

    def next_page(self) -> str:
        """Where the attempt began. It refuses an attempt that this browser did not begin."""
        state = self._page.given("state")
        salt, _, rest = state.partition(".")
        next_page = rest.partition(".")[2]
        if not (self._secret and hmac.compare_digest(state.encode(), self._state(salt, next_page).encode())):
            raise ReachError(phrase("provider.wrong_state"))
        return next_page

    async def claims(self) -> dict[str, Any]:
        if problem := self._page.given("error"):
            raise ReachError(phrase("provider.refused", problem=problem[:100]))
        state = self._page.given("state")
        claims = await self._oidc.verified(await self._id_token(state), self._client_id)
        if claims.get("nonce") != derived(self._secret, f"nonce {state}"):
            raise ReachError(phrase("provider.wrong_state"))
        return claims

    def _state(self, salt: str, next_page: str) -> str:
        return f"{salt}.{derived(self._secret, f'state {salt} {next_page}')}.{next_page}"

    async def _id_token(self, state: str) -> str:
        form = {
            "grant_type": "authorization_code",
            "code": self._page.given("code"),
            "redirect_uri": self._redirect_uri,
            "code_verifier": derived(self._secret, f"verifier {state}"),
        }
        headers = {"Accept": "application/json"}
        if secret := self._settings.client_secret:
            pair = f"{quote(self._client_id, safe='')}:{quote(secret.get_secret_value(), safe='')}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        else:
            form["client_id"] = self._client_id
        async with self._talking() as session:
            endpoint = await self._oidc.endpoint(session, "token_endpoint")
            async with session.post(endpoint, data=form, headers=headers, allow_redirects=False) as response:
                reply = await response.json(content_type=None)
            if not (isinstance(reply, dict) and (reply.get("id_token") or reply.get("error"))):
                raise ValueError(f"{endpoint} answered {response.status} with no ID token")
        if problem := reply.get("error"):
            raise ReachError(phrase("provider.refused", problem=str(problem)[:100]))
        return str(reply["id_token"])

    @asynccontextmanager
    async def _talking(self) -> AsyncIterator[aiohttp.ClientSession]:
        try:
            async with open_session(aiohttp.ClientTimeout(10)) as session:
                yield session
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            reason = str(error) or type(error).__name__  # its repr could hold the proxy's password
            log.error("Cannot sign in through %s: %s", self._settings.issuer, reason)
            raise Refusal(503, "provider_unreachable", phrase("provider.unreachable")) from None

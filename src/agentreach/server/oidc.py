"""Tokens from an OpenID Connect provider."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, get_args

import aiohttp
import jwt

from agentreach import api
from agentreach.core.errors import ConfigError
from agentreach.core.keys import Scope
from agentreach.core.principal import Principal
from agentreach.core.zones import checked_zone
from agentreach.i18n import phrase
from agentreach.net.sessions import open_session
from agentreach.reach import Reach
from agentreach.server.auth import Caller
from agentreach.server.responses import Refusal, retry_after
from agentreach.server.settings import OidcSettings, secure_url

log = logging.getLogger("agentreach")

_FRESH_SECONDS = 300  # a key that the provider withdraws works this much longer
_STALE_SECONDS = 86_400  # how long known keys carry us through the provider's outage
_PAUSE_SECONDS = 5  # between fetches, so that made-up key ids cannot flood the provider
_LEEWAY_SECONDS = 30


class Oidc:
    def __init__(self, settings: OidcSettings, reach: Reach) -> None:
        self._settings = settings
        self._reach = reach
        self._keys = SigningKeys(settings, reach.clock)

    async def caller(self, token: str) -> Caller:
        claims = await self.verified(token, self._settings.audience)
        return Caller(await self.principal(claims), _scopes(claims) or self._settings.scopes)

    async def endpoint(self, session: aiohttp.ClientSession, name: str) -> str:
        return await _discover(session, self._settings.issuer, name)

    async def verified(self, token: str, audience: str) -> dict[str, Any]:
        settings = self._settings
        try:
            claims = jwt.decode(
                token,
                await self._keys.find(jwt.get_unverified_header(token).get("kid")),
                algorithms=settings.algorithms,
                audience=audience,
                issuer=[settings.issuer],
                leeway=_LEEWAY_SECONDS,
                options={"require": ["exp", "sub"]},
            )
            if not claims["sub"]:
                raise jwt.MissingRequiredClaimError("sub")
        except jwt.PyJWTError as error:
            message = phrase("token.not_verified", problem=str(error)[:200].rstrip("."))
            raise Refusal(401, "bad_token", message) from None
        return claims

    async def principal(self, claims: Mapping[str, Any]) -> Principal:
        settings = self._settings
        roles = _names(_claim(claims, settings.roles_claim))
        issued_at = float(claims.get("iat") or claims["exp"])
        principal = await api.keys.oidc_principal(self._reach, claims["sub"], roles, issued_at)
        return principal.with_attributes(_attributes(claims, settings) | principal.attributes)


class SigningKeys:
    def __init__(self, settings: OidcSettings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        try:
            secure_url(settings.jwks_url or settings.issuer)
        except ValueError as error:
            raise ConfigError(f"server.oidc.issuer: {error}.") from None
        self._by_id: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._fetching = asyncio.Lock()

    async def find(self, key_id: str | None) -> jwt.PyJWK:
        age = abs(self._clock() - self._fetched_at)  # the clock may have been set back
        must_wait = key_id not in self._by_id or age > _STALE_SECONDS
        if must_wait or (age > _FRESH_SECONDS and not self._fetching.locked()):
            await self._refresh()
        if abs(self._clock() - self._fetched_at) > _STALE_SECONDS:
            message = phrase("token.no_signing_keys")
            raise Refusal(503, "provider_unreachable", message, retry_after(_PAUSE_SECONDS))
        if key_id not in self._by_id:
            raise jwt.InvalidTokenError("it is signed with a key that the provider does not list")
        return self._by_id[key_id]

    async def _refresh(self) -> None:
        async with self._fetching:
            if abs(self._clock() - self._tried_at) < _PAUSE_SECONDS:
                return
            try:
                keys = [key for key in await self._fetch() if key.public_key_use in (None, "sig")]
                self._by_id = {key.key_id: key for key in keys} | ({None: keys[0]} if len(keys) == 1 else {})
                self._fetched_at = self._clock()
            except (aiohttp.ClientError, TimeoutError, ValueError, jwt.PyJWTError) as error:
                reason = str(error) or type(error).__name__  # its repr could hold the proxy's password
                log.error("Cannot fetch the signing keys of %s: %s", self._settings.issuer, reason)
            self._tried_at = self._clock()

    async def _fetch(self) -> jwt.PyJWKSet:
        async with open_session(aiohttp.ClientTimeout(5)) as session:
            url = self._settings.jwks_url or await _discover(session, self._settings.issuer, "jwks_uri")
            return jwt.PyJWKSet.from_dict(await _get(session, url))


async def _discover(session: aiohttp.ClientSession, issuer: str, endpoint: str) -> str:
    provider = await _get(session, secure_url(issuer).rstrip("/") + "/.well-known/openid-configuration")
    if provider.get("issuer") != issuer:
        raise ValueError(f"it calls itself {provider.get('issuer')}; set server.oidc.issuer to that")
    return secure_url(str(provider.get(endpoint)))


async def _get(session: aiohttp.ClientSession, url: str) -> dict[str, Any]:
    async with session.get(url, allow_redirects=False) as response:
        found = await response.json(content_type=None) if response.status == 200 else None
    if not isinstance(found, dict):
        raise ValueError(f"{url} answered {response.status} with no JSON object")
    return found


def _claim(claims: Any, name: str) -> Any:
    """By its whole name, which may be a URL, or else by a path such as `realm_access.roles`."""
    if not isinstance(claims, dict):
        return None
    first, dot, rest = name.partition(".")
    return claims.get(name) if name in claims or not dot else _claim(claims.get(first), rest)


def _attributes(claims: Mapping[str, Any], settings: OidcSettings) -> dict[str, Any]:
    """A claim that is not fit for its attribute is left out, since the person cannot mend the token."""
    sources = {"name": "name", "email": "email", "timezone": "zoneinfo", "tenant": settings.tenant_claim}
    if claims.get("email_verified") in (False, "false"):
        del sources["email"]
    found = {key: _claim(claims, name) for key, name in (sources | settings.attribute_claims).items() if name}
    for key in found.keys() & {"name", "email", "tenant"}:
        found[key] = str(found[key]) if isinstance(found[key], str | int) else None
    if zone := found.pop("timezone"):
        with suppress(ValueError):
            found["timezone"] = checked_zone(zone)
    return {key: value for key, value in found.items() if value is not None}


def _names(value: Any) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def _scopes(claims: Mapping[str, Any]) -> frozenset[Scope]:
    named = " ".join(_names(claims.get("scope") or claims.get("scp"))).split()
    return frozenset(scope for scope in get_args(Scope) if f"reach:{scope}" in named)

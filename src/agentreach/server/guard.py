"""What every request passes before any route: Host, Origin, token, rate, size and nesting.

A path needs a token unless it is listed here as public, so a new route cannot be left open.
"""

from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentreach.api.keys import KEY_PREFIX
from agentreach.core.codec import clip
from agentreach.core.errors import ReachError
from agentreach.i18n import phrase
from agentreach.server.auth import Caller, bearer_token
from agentreach.server.console.app import Console
from agentreach.server.limits import Allowances, read_body
from agentreach.server.login import refuse_forgery
from agentreach.server.responses import Refusal, error_response
from agentreach.server.service import Service
from agentreach.server.settings import host_name, origin_of

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
AGENT_CARD = "/.well-known/agent-card.json"
_WELL_KNOWN = (RESOURCE_METADATA, f"{RESOURCE_METADATA}/mcp", AGENT_CARD)
PUBLIC_PATHS = {"/healthz", "/openapi.json", "/docs", *_WELL_KNOWN}
MCP_PATHS = ("/mcp", "/mcp/")
UPLOAD_PATH = "/agent/reach/files"  # its route reads the body as it comes, under limits of its own
_API_SECTIONS = ("agent", "a2a", "mcp", "docs")
PUBLIC_FILES = "/docs/files/"
SIGNED_PATHS = ("/agent/callback/", "/agent/link/", "/agent/hooks/")  # their routes check a signature


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._settings = service.settings
        self._allowances = Allowances(self._settings.requests_per_minute, self._settings.max_open_requests)
        self._console = Console(service, self._allowances)
        self._hosts = {"localhost", self._settings.host.lower(), *self._settings.allowed_hosts}
        self._origins = set(self._settings.allowed_origins)
        if urlsplit(public := service.reach.settings.public_url or "").hostname:  # a proxy may rewrite Host
            self._hosts.add(host_name(public))
            self._origins.add(origin_of(public))
        self._public_prefix = unquote(urlsplit(public).path).rstrip("/")
        self._is_our_host = lru_cache(256)(self._is_allowed_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            try:
                await self._admit(scope, receive, send)
            except (Refusal, ReachError) as error:
                await error_response(error)(scope, receive, send)
            except ClientDisconnect:
                pass

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._public_prefix:
            scope = _under(self._public_prefix, scope)
        headers = Headers(scope=scope)
        path = _own_path(scope)
        if path != "/healthz":  # probes come under any name, and learn nothing
            self._check_host_and_origin(headers.get("host", ""), headers.get("origin"))
        self._service.check_running()
        if Console.serves(path):  # it takes a session in place of a token
            return await self._console(scope, receive, send)
        if path in PUBLIC_PATHS or path.startswith(PUBLIC_FILES):
            return await self._app(scope, receive, send)
        token = ""
        if path.startswith(SIGNED_PATHS):
            sender = f"address {(scope.get('client') or '-')[0]}"
        else:
            token = bearer_token(headers)
            caller = await self._caller(token, scope)
            scope["state"] = {**scope.get("state", {}), "caller": caller}
            sender = caller.principal.id
        with self._allowances.request(sender):
            if path == UPLOAD_PATH:
                return await self._app(scope, receive, send)
            body = await read_body(receive, headers.get("content-length"), self._settings.max_body_bytes)
            if token and token.encode() in body:  # teaching the scrubber every token would slow each result
                self._service.reach.scrubber.learn(token, rotating=True)
            return await self._app(scope, _replaying(body, receive), send)

    async def _caller(self, token: str, scope: Scope) -> Caller:
        try:
            return await self._service.authenticator.caller(token)
        except Refusal as refusal:
            login = self._service.login
            if login and not token.startswith(KEY_PREFIX):  # the token may be the application's own
                if caller := await login.caller(scope):
                    refuse_forgery(scope["method"], Headers(scope=scope))
                    return caller
                if not token:
                    refusal.detail = phrase("login.needed")
            if refusal.status_code == 401:
                refusal.headers = {"WWW-Authenticate": self._challenge(token, scope)}
            raise

    def _challenge(self, token: str, scope: Scope) -> str:
        parts = ['Bearer realm="Agent-Reach"', *(['error="invalid_token"'] if token else [])]
        if self._settings.oidc:
            resource = "/mcp" if _own_path(scope) in MCP_PATHS else ""
            parts.append(f'resource_metadata="{base_url(scope, self._service)}{RESOURCE_METADATA}{resource}"')
        return ", ".join(parts)

    def _check_host_and_origin(self, host: str, origin: str | None) -> None:
        if not self._is_our_host(host):
            message = f'The host "{clip(host, 100)}" is not ours. Add it to `allowed_hosts` under [server].'
            raise Refusal(403, "host_not_allowed", message)
        if origin is None or origin in self._origins:
            return
        if origin.partition("://")[2] != host.lower():
            message = (
                f'Pages of "{clip(origin, 100)}" may not call us. Add it to `allowed_origins` under [server].'
            )
            raise Refusal(403, "origin_not_allowed", message)

    def _is_allowed_host(self, host: str) -> bool:
        """An address is always allowed: DNS rebinding needs a name."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return any(fnmatchcase(name, pattern) for pattern in self._hosts) or bool(ip_address(name))
        except ValueError:
            return False


def base_url(scope: Scope, service: Service) -> str:
    """Where callers find us, with the prefix that we are mounted under."""
    if public := service.reach.settings.public_url:
        return quote(public.rstrip("/"), safe="/:[]%")
    place = Headers(scope=scope).get("host", "") + scope.get("root_path", "")
    return f"{scope['scheme']}://{quote(place, safe='/:[]')}"


def _own_path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def _under(prefix: str, scope: Scope) -> Scope:
    """The request as if we were mounted at the path of `public_url`, which a proxy may have taken off.

    A prefix that is also one of our own paths, such as /agent, can only be read as taken off.
    """
    path = _own_path(scope)
    is_ambiguous = Console.serves(prefix) or prefix.split("/")[1] in _API_SECTIONS
    if not (is_ambiguous or scope.get("root_path")) and f"{path}/".startswith(f"{prefix}/"):
        path = path.removeprefix(prefix)
    return {**scope, "root_path": prefix, "path": prefix + (path or "/")}


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay

"""One request to the console, as pages and templates see it."""

import re
import secrets
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property, partial
from typing import IO, Any
from urllib.parse import quote, unquote, urlencode, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import compile_path

from agentreach.api import inbox, tasks
from agentreach.api.sent_forms import Notice
from agentreach.api.types import has_an_address
from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.core.keys import Scope
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.i18n import Language, language_for, phrase
from agentreach.server.console.sessions import Session
from agentreach.server.console.templating import templates
from agentreach.server.service import Service
from agentreach.text.formats import BYTES

PageAnswer = Callable[["PageRequest"], Awaitable[Response]]

ROWS_ON_A_PAGE = 50


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    scope: Scope | None  # None if it is open to all
    answer: PageAnswer
    form: PageAnswer | None  # the page to show again if a form is refused
    is_download: bool = False
    takes_files: bool = False

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return compile_path(self.path)[0]


class Pages(list[Route]):
    def get(self, path: str, scope: Scope | None = "read") -> Callable[[PageAnswer], PageAnswer]:
        return partial(self._add, "GET", path, scope, None)

    def download(self, path: str) -> Callable[[PageAnswer], PageAnswer]:
        """For a file. Link to it without the `download` attribute, which would save an error page too."""

        def add(answer: PageAnswer) -> PageAnswer:
            self.append(Route("GET", path, "read", answer, None, is_download=True))
            return answer

        return add

    def post(
        self, path: str, scope: Scope | None, form: PageAnswer | None = None, *, takes_files: bool = False
    ) -> Callable[[PageAnswer], PageAnswer]:
        return partial(self._add, "POST", path, scope, form, takes_files=takes_files)

    def _add(
        self,
        method: str,
        path: str,
        scope: Scope | None,
        form: PageAnswer | None,
        answer: PageAnswer,
        takes_files: bool = False,
    ) -> PageAnswer:
        self.append(Route(method, path, scope, answer, form, takes_files=takes_files))
        return answer


def attachment(name: str, chunks: Iterable[bytes] | AsyncIterable[bytes]) -> Response:
    return StreamingResponse(chunks, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, BYTES)


class PageRequest:
    def __init__(self, request: Request, service: Service) -> None:
        self.request = request
        self.service = service
        self.reach = service.reach
        self.now = self.reach.clock()
        root: str = request.scope.get("root_path", "")
        self.prefix = quote(root)
        self.path = request.scope["path"].removeprefix(root) or "/"
        self.values = dict(request.query_params) if request.method != "POST" else {}
        self.path_values: dict[str, str] = {}
        self.files: list[tuple[str, IO[bytes]]] = []  # of a form, by name
        self.session: Session | None = None
        self.status = 200
        self.error = ""
        self.notice: Notice | None = None

    # Who it is

    @property
    def who(self) -> Principal:
        assert self.session is not None
        return self.session.caller.principal

    def can(self, scope: Scope, *roles: str) -> bool:
        """For leaving out controls that would be refused. It is never the check itself."""
        has_scope = self.session is not None and scope in self.session.caller.scopes
        return has_scope and (not roles or self.who.holds(*roles))

    @cached_property
    def language(self) -> Language:
        return language_for(self.cookie("language") or self.request.headers.get("accept-language", ""))

    @cached_property
    def zone(self) -> tzinfo:
        """The browser's, which its script has left in a cookie."""
        try:
            return ZoneInfo(unquote(self.request.cookies.get("reach_zone", "")))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            return datetime.now().astimezone().tzinfo or UTC

    def cookie(self, name: str) -> str:
        return self.request.cookies.get(self._cookie_name(name), "")

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        """Lax and not Strict, or each link from a chat would ask to sign in again."""
        is_secure = (
            self.request.url.scheme == "https" or self.request.headers.get("origin", "")[:6] == "https:"
        )
        place = {"path": self.prefix or "/", "secure": is_secure}
        response.set_cookie(self._cookie_name(name), value, seconds, httponly=True, samesite="lax", **place)  # type: ignore[arg-type]

    def _cookie_name(self, name: str) -> str:
        """Browsers share cookies between ports, where two consoles would sign each other out."""
        place = self.reach.settings.public_url or [self.request.headers.get("host"), self.prefix]
        return f"reach_{name}_{codec.digest(place)[:6]}"

    # What it brings

    def given(self, name: str) -> str:
        return self.values.get(name, "").strip()

    def number(self, name: str, default: int = 0) -> int:
        text = self.given(name)
        if text and not re.fullmatch(r"\d{1,15}", text):
            raise ReachError(phrase("form.not_whole", field=name))
        return int(text) if text else default

    def offset(self, size: int, total: int | None = None) -> int:
        """From `page`, which counts from 1, or else from `offset`. Past the end is the last page."""
        offset = max(0, self.number("page") - 1) * size if self.given("page") else self.number("offset")
        return offset if total is None or offset < total else max(0, total - 1) // size * size

    def day(self, name: str) -> datetime | None:
        """When the day in a date field begins, in the browser's time zone. The field may hold a time too."""
        form = "%Y-%m-%dT%H:%M" if "T" in self.given(name) else "%Y-%m-%d"
        try:
            day = datetime.strptime(self.given(name), form) if self.given(name) else None
        except ValueError:
            day = datetime.min
        if day and not 1970 < day.year < 9999:
            raise ReachError(phrase("form.not_a_date", field=name))
        return day and day.replace(tzinfo=self.zone)

    @cached_property
    def nonce(self) -> str:
        """For a form that starts a task, so that sending it twice starts one."""
        return secrets.token_hex(8)

    def new_form_id(self) -> str:
        return f"{self.now:.0f}-{secrets.token_hex(8)}"

    def idempotency_key(self) -> str | None:
        return f"console-{codec.digest(self.values)}" if self.given("nonce") else None

    # What it reads

    async def task(self) -> TaskState:
        return await tasks.load(self.reach, self.given("task_id"), self.who)

    # What it did

    def did(self, message: str) -> None:
        """Say so on the page that comes next."""
        self.notice = Notice(self.language.retell(message), changed=True)

    def did_nothing(self, reason: str) -> None:
        self.notice = Notice(
            self.language.retell(phrase("form.nothing_changed", reason=reason)), changed=False
        )

    # Where it goes

    def url(self, path: str, /, **query: Any) -> str:
        wanted = {name: value for name, value in query.items() if value}
        return self.prefix + quote(path) + (f"?{urlencode(wanted)}" if wanted else "")

    def public_url(self, path: str) -> str:
        place = urlsplit(self.reach.settings.public_url or str(self.request.url))
        return f"{place.scheme}://{place.netloc}{self.url(path)}"

    def tool_url(self, tool: str, /, **query: Any) -> str:
        if has_an_address(tool):
            return self.url(f"/tools/{tool}", **query)
        return self.url("/tools/-/show", name=tool, **query)

    def url_with(self, /, **changes: Any) -> str:
        return self.url(
            self.path, **dict(self.request.query_params) | {"done": None, "again": None} | changes
        )

    @property
    def here(self) -> str:
        """Without the prefix. A form's own address cannot be loaded, so its section stands in."""
        if self.request.method == "POST":
            return f"/{self.section}"
        return self.url_with().removeprefix(self.prefix)

    @property
    def came_from(self) -> str | None:
        """The page of ours that held the form or the link, without the prefix."""
        referer = self.request.headers.get("referer", "")
        public_host = urlsplit(self.reach.settings.public_url or "").netloc  # a proxy may rewrite Host
        for host in (self.request.headers.get("host"), public_host):
            _, is_ours, rest = referer.partition(f"://{host}{self.prefix}/")
            if is_ours:
                return f"/{rest}"
        return None

    @property
    def section(self) -> str:
        name: str = self.path.split("/")[1]
        return name or "ask"

    def login_url(self, back: str) -> str | None:
        """The application's own, if it has one."""
        url = self.service.settings.login_url
        return url and f"{url}{'&' if '?' in url else '?'}{urlencode({'next': self.prefix + back})}"

    def redirect(self, path: str, **query: Any) -> Response:
        return RedirectResponse(self.url(path, **query), 303)

    def go_on(self, otherwise: str = "/") -> Response:
        """To the page that `next` names, if it is one of ours."""
        target = self.next
        return RedirectResponse(self.prefix + target, 303) if target else self.redirect(otherwise)

    @property
    def next(self) -> str:
        target = self.given("next")
        is_ours = re.fullmatch(r"/(?:[a-z][!-\[\]-~]*|\?[!-~]*)?", target) and ".." not in unquote(
            target.partition("?")[0]
        )
        return target if is_ours else ""

    async def render(self, template: str, **context: Any) -> Response:
        waiting = await inbox.count(self.reach, self.who) if self.can("read") and self.status < 500 else 0
        is_told = self.section in ("inbox", "ask", "overview") and self.can("read") and self.status < 500
        context["held"] = await self.reach.schedules.held(principal=self.who) if is_told else []
        language = self.language
        words = {"_": language.say, "word": language.word, "retell": language.retell}
        html = templates.get_template(template).render(context, page=self, waiting=waiting, **words)
        return HTMLResponse(html, self.status)

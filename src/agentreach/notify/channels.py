"""Sending notices. Each is a direct call under an idempotency key, so it is journalled and sent once."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from agentreach.agent.next_action import MAX_HOPS
from agentreach.core.clock import seconds_left
from agentreach.core.codec import digest
from agentreach.core.errors import ConfigError, KeyReused, NotFound
from agentreach.core.events import (
    NOTIFIER,
    Event,
    TaskEnded,
    TaskPaused,
    TaskStarted,
    WaitOpened,
    WaitSettled,
)
from agentreach.core.holds import Hold
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.core.stored_json import Damaged
from agentreach.core.views import plan_outcome
from agentreach.dispatch.intake import Intake, TaskOptions
from agentreach.dispatch.task_tree import TreeRunner
from agentreach.execution.invocation import Services
from agentreach.execution.stages.resolve import parse_arguments
from agentreach.i18n import language_for
from agentreach.notify.notices import Notice, Topic, lines_of, notices, text_of
from agentreach.notify.sender import RETRY_SECONDS, Sender
from agentreach.store.cursors import Cursor

log = logging.getLogger("agentreach")

_PAUSE_SECONDS = RETRY_SECONDS[: MAX_HOPS - 1]  # a further try would be stopped as a trigger loop
_NEWS_SECONDS = 7 * 86400  # outlasts an outage, and spares a channel that is turned on again a flood
_QUICK_LOOK_SECONDS = 0.25


class ChannelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool: str
    """The chat or mail tool that sends the notifications."""
    to: list[str] | str | None = None
    """The recipients, for a mail tool."""
    on: list[Topic] = Field(["approval", "outcome", "takeover", "input", "expired", "held"], min_length=1)
    """The kinds of wait and task ending to notify about. `held` is for a schedule that is held."""
    principals: list[str] | None = None
    """Notify only about the tasks of these principals. `*` is a wildcard."""
    triggers: list[str] | None = None
    """Notify only about the tasks of these triggers. `*` is a wildcard."""
    approver_roles: list[str] | None = Field(None, min_length=1)
    """Notify only about the waits that a rule gives to one of these roles. Other channels then skip those."""
    details: bool = False
    """Whether notifications also quote the request and the arguments."""
    language: Literal["en", "zh"] = "en"
    """The language of the notifications."""
    roles: list[str] = []
    """The roles to call the tool with, if it requires any."""

    def follows(self, principal: str, trigger: str | None) -> bool:
        return all(
            patterns is None or (name is not None and any(fnmatchcase(name, it) for it in patterns))
            for name, patterns in ((principal, self.principals), (trigger, self.triggers))
        )


class Channel(Sender):
    def __init__(
        self,
        name: str,
        channels: Mapping[str, ChannelSettings],
        app: str,
        services: Services,
        intake: Intake,
        trees: TreeRunner,
        holds: Callable[[], Awaitable[list[Hold]]],
    ) -> None:
        super().__init__(services.store)
        self.where = f"notify.{name}"
        self._settings = channels[name]
        self._for_roles = [it for it in channels.values() if it.approver_roles]
        self._principal = Principal(NOTIFIER + name, tuple(self._settings.roles))
        self._services = services
        self._intake = intake
        self._trees = trees
        self._holds = holds
        self._next_look = 0.0
        self._told: set[str] = set()  # spares the store; the idempotency key is what makes it once
        self._cursor = Cursor(self._store, app, name)

    def check(self) -> None:
        """Refuse now what could never be sent."""
        registry = self._services.registry
        name = self._settings.tool
        if (tool := registry.get(name)) is None:
            raise ConfigError(f"{self.where}.tool: {registry.no_such_tool(name, self._principal)}")
        if not self._principal.may_use(tool.roles):
            raise ConfigError(f'{self.where}.roles: "{name}" needs one of {list(tool.roles)}. Add it.')
        given = self._arguments("", "").keys()
        if not given <= tool.parameters.get("properties", {}).keys():
            raise ConfigError(
                f'{self.where}: "{name}" does not take {", ".join(given)}. '
                "Name a tool that takes `text`; or give `to`, for one that takes `to`, `subject` and `body`."
            )

    def is_news(self, state: TaskState, event: Event) -> bool:
        return isinstance(event, WaitOpened | TaskPaused | WaitSettled | TaskEnded)

    async def send_due(self) -> None:
        """One at a time, which keeps to a chat's rate and passes over what is settled in the meantime."""
        seen: dict[str, int | None] = {}
        for task_id, before in (await self._cursor.moved()).items():
            if (after := await self._tell(task_id, before)) != before:
                seen[task_id] = after
            await asyncio.sleep(0)
        await self._cursor.move_on(seen)
        if "held" in self._settings.on and not self._settings.approver_roles:
            await self._tell_holds()

    async def _tell_holds(self) -> None:
        if time.monotonic() < self._next_look:
            return
        began = time.monotonic()
        holds = {f"held {digest([it.schedule, it.since])}": it for it in await self._holds()}
        # With thousands of schedules a look is slow, and must not keep the store busy.
        took = time.monotonic() - began
        self._next_look = began + 20 * took if took > _QUICK_LOOK_SECONDS else 0
        language = language_for(self._settings.language)
        for key, hold in holds.items():
            if key not in self._told and self._settings.follows(hold.principal, hold.schedule):
                lines = [language.retell(it) for it in lines_of(hold, self._services.urls.public_url)]
                await self._call(self._arguments(lines[0], "\n".join(lines)), key)
        self._told = set(holds)

    async def _tell(self, task_id: str, seen: int) -> int | None:
        """Returns how many of the task's events are dealt with, or None if all are that will ever be."""
        try:
            state = await self._store.load(task_id)
        except (NotFound, Damaged):  # the first, if it was pruned
            return None
        if state.started.trigger == self._principal.id and not await self._is_finished_with(state):
            return seen
        started = state.started
        if not started.is_notification and self._settings.follows(started.principal.id, started.trigger):
            since = max(self._cursor.began_at, self._store.clock() - _NEWS_SECONDS)
            for notice in notices(state, state.events, seen, since):
                if notice.topic in self._settings.on and self._is_for_us(notice, started):
                    await self._send(notice, state)
        return state.seq if state.is_open else None

    def _is_for_us(self, notice: Notice, started: TaskStarted) -> bool:
        if roles := self._settings.approver_roles:
            return notice.approver_role in roles
        return not any(
            notice.approver_role in (it.approver_roles or ())
            and notice.topic in it.on
            and it.follows(started.principal.id, started.trigger)
            for it in self._for_roles
        )

    async def _send(self, notice: Notice, state: TaskState) -> None:
        language = language_for(self._settings.language)
        text = text_of(notice, state, self._services.urls.public_url, self._settings.details, language)
        headline = language.retell(notice.headline)
        await self._call(self._arguments(headline, text), f"{notice.topic} {notice.about}")

    async def _is_finished_with(self, sending: TaskState) -> bool:
        """A notice that is known not to have gone out is sent again later. `hops` counts the tries."""
        outcome = plan_outcome(sending)
        tries = sending.started.hops
        # Whatever the refusal: platforms add codes for throttling, and wrong settings get corrected.
        was_refused = outcome and (outcome.retryable or outcome.status == "error")
        if not (sending.status == "failed" and was_refused and tries < len(_PAUSE_SECONDS)):
            return True
        pause = _PAUSE_SECONDS[tries]
        if seconds_left(sending.updated_at + pause, self._store.clock(), pause):
            return False
        await self._call(parse_arguments(sending.calls["c1"].arguments), f"again {sending.id}", tries + 1)
        return True

    async def _call(self, arguments: Mapping[str, Any], key: str, tries: int = 0) -> None:
        # Its origin is "user": the operator asked for just this call in the config, and no model has a say.
        options: TaskOptions = {"idempotency_key": key, "trigger": self._principal.id, "hops": tries}
        try:
            accepted = await self._intake.call(self._settings.tool, arguments, self._principal, options)
        except KeyReused:  # sent before, in other words
            return
        with suppress(NotFound):  # sent before, and pruned
            state = await self._trees.advance(accepted.task_id)
            if accepted.is_new and state.status in ("failed", "waiting"):
                log.error("A notice of %s may not have gone out. See `reach show %s`.", self.where, state.id)

    def _arguments(self, headline: str, text: str) -> dict[str, Any]:
        if (to := self._settings.to) is None:
            return {"text": text}
        return {"to": to, "subject": headline, "body": text}

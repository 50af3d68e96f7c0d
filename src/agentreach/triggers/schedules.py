"""Schedules. A run is a task keyed by its due time, so however often we restart, it starts once."""

import logging
import math
import secrets
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

from msgspec import Struct

from agentreach.core.errors import Conflict, NotFound, ReachError, did_you_mean
from agentreach.core.events import OPEN
from agentreach.core.inputs import to_unaltered_json
from agentreach.core.principal import ADMIN, OPERATOR, Principal, revoked_message
from agentreach.core.validation import validated
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.policy.grants import Grants
from agentreach.policy.rights import Rights
from agentreach.store import journal
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.pubsub import TRIGGERS
from agentreach.store.store import Store
from agentreach.triggers.definitions import Timing, in_zone
from agentreach.triggers.launcher import Actor, Launcher

log = logging.getLogger("agentreach")

MAX_FOR_EACH_PRINCIPAL = 100
MAX_PREVIEWED = 1000
_ON_TIME_SECONDS = 300  # later than this, a run counts as missed


class _Stored(Struct, frozen=True):
    name: str
    timing: dict[str, Any]
    principal: Principal


class _Progress(Struct, frozen=True):
    until: float  # every run up to this time has been started or passed over
    times: str  # which these are the runs of
    task_id: str | None = None


class Schedule(Struct, frozen=True):
    """`name` is the trigger that grants go by."""

    name: str
    timing: dict[str, Any]
    principal: str
    from_config: bool
    next_runs: list[datetime]
    last_task: str | None
    stopped: str | None = None  # why it has no next runs


@dataclass(eq=False, repr=False)
class Schedules:
    _store: Store
    _app: str
    _rights: Rights
    _grants: Grants
    _launcher: Launcher
    _configured: Mapping[str, tuple[Timing, Actor]]
    _timezone: str | None

    def __post_init__(self) -> None:
        self._stored = Documents(self._app, Kind.SCHEDULE, _Stored)
        self._progress = Documents(self._app, Kind.SCHEDULE_PROGRESS, _Progress)
        self._revision = Documents(self._app, Kind.SCHEDULES_REVISION, str)
        self._loaded: str | None = ""
        self._all = dict(self._configured)
        self._next_due: dict[str, float] = {}
        self._looked_at = 0.0

    def preview(self, count: int = 5, **timing: Any) -> list[datetime]:
        """The next runs of a `cron` or an `at`, in its `timezone`."""
        return preview(self._store.clock(), count, in_zone(timing, self._timezone))

    async def create(self, name: str, *, principal: Principal = OPERATOR, **timing: Any) -> Schedule:
        """Takes the keys of a scheduled trigger. Its tasks run as the principal, and are `automatic`."""
        checked = _checked(in_zone(to_unaltered_json(timing, self._launcher.intake.scrubber), self._timezone))
        principal = self._rights.identify(principal)
        now = self._store.clock()
        if not 0 < len(name) <= 100 or "/" in name:
            raise ReachError(phrase("schedule.name"))
        if not self._next_runs(checked, 1):
            raise ReachError(phrase("schedule.passed", time=checked.at))
        await self._launcher.check(checked, principal)
        # Under its owner's name, so that it cannot come under the grants of another's trigger.
        stored = _Stored(f"{principal.id}/{name}", checked.described(), principal)

        def put(tx: Transaction) -> None:
            if self._stored.get(tx, stored.name, principal.id):
                raise Conflict(phrase("schedule.exists", name=stored.name))
            is_limited = not principal.holds(ADMIN)
            if is_limited and len(self._stored.of(tx, principal.id)) >= MAX_FOR_EACH_PRINCIPAL:
                raise ReachError(phrase("schedule.too_many", limit=MAX_FOR_EACH_PRINCIPAL))
            self._grants.end_leftovers(tx, stored.name)
            self._stored.put(tx, stored.name, stored, principal.id)
            self._progress.put(tx, stored.name, _Progress(now, _times(checked)))
            self._revision.put(tx, "", secrets.token_hex(8))
            tx.publish(TRIGGERS)

        await self._store.db.write(put)
        return Schedule(stored.name, stored.timing, principal.id, False, self._next_runs(checked), None)

    async def delete(self, name: str, *, principal: Principal = OPERATOR) -> None:
        visible = {schedule.name: schedule for schedule in await self.list(principal=principal)}
        found = visible.get(f"{principal.id}/{name}") or visible.get(name)
        if found is None:
            raise NotFound(phrase("schedule.not_found", name=name[:100], hint=did_you_mean(name, visible)))
        if found.from_config:
            raise Conflict(phrase("schedule.in_config", name=name))
        if found.principal != principal.id:
            access.require_role(principal, ADMIN, phrase("purpose.delete_schedule"))

        def remove(tx: Transaction) -> None:
            self._remove(tx, found.name, found.principal)
            self._grants.end_with_schedule(tx, found.name, principal.id)

        await self._store.db.write(remove)

    async def due(self) -> Sequence[str]:
        await self._refresh()
        now = self._store.clock()
        if now < self._looked_at:  # the clock was set back
            self._next_due.clear()
        self._looked_at = now
        return [name for name in self._all if self._next_due.get(name, 0) <= now]

    def due_in(self, skipping: Container[str]) -> float:
        times = (self._next_due.get(name, 0) for name in self._all if name not in skipping)
        return min(times, default=math.inf) - self._store.clock()

    async def start(self, name: str) -> None:
        """Start the latest run that is due, if one is. Earlier ones that were missed are passed over."""
        if name not in self._all:  # deleted just now
            return
        (timing, actor) = self._all[name]
        db = self._store.db
        now = self._store.clock()
        progress = await db.read(lambda tx: self._progress.get(tx, name))
        task_id = progress.task_id if progress else None
        if progress and self._store.spans_machines and "timezone" not in timing.model_fields_set:
            # The machines' own zones may differ, so the first to see the schedule decides.
            timing = timing.model_copy(update={"timezone": progress.times.rpartition(" ")[2]})
        # Times that were only just written into the config have missed nothing.
        # Nor have those of a clock that was set back. A run that it brings round again has its task already.
        carries_on = progress and progress.times == _times(timing) and progress.until <= now
        until = progress.until if progress and carries_on else None
        due = until and timing.latest_run(until, now)
        if due and timing.overlap == "wait" and await db.read(lambda tx: _is_open(tx, task_id)):
            self._next_due[name] = now + 1
            return
        if until is None or due:
            if due and (timing.missed == "run_once" or now - due <= _ON_TIME_SECONDS):
                task_id = await self._launch(timing, actor, due) or task_id
            advanced = _Progress(now, _times(timing), task_id)
            await db.write(lambda tx: self._advance(tx, timing, actor, advanced))
        upcoming = next(timing.runs_after(now), None)
        self._next_due[name] = upcoming.timestamp() if upcoming else math.inf

    async def _launch(self, timing: Timing, actor: Actor, due: float) -> str | None:
        if actor.trigger not in self._configured:
            owner = await self._store.db.read(partial(self._rights.now, stored=actor.principal))
            if owner.is_revoked:
                log.warning("Schedule %s did not run. %s", actor.trigger, revoked_message(owner))
                return None
            actor = Actor(actor.trigger, owner, owner)
        return (await self._launcher.launch(timing, actor, due)).task_id

    def _advance(self, tx: Transaction, timing: Timing, actor: Actor, progress: _Progress) -> None:
        name = actor.trigger
        if name in self._configured:
            self._progress.put(tx, name, progress)
        elif (stored := self._progress.get(tx, name)) and stored.times == progress.times:  # or else deleted
            if timing.at and not any(timing.runs_after(progress.until)):  # it has had its one run
                self._remove(tx, name, actor.principal.id)
                self._grants.end_with_schedule(tx, name, "runtime", last_task=progress.task_id)
            else:
                self._progress.put(tx, name, progress)

    def _remove(self, tx: Transaction, name: str, owner: str) -> None:
        self._stored.delete(tx, name, owner)
        self._progress.delete(tx, name)
        self._revision.put(tx, "", secrets.token_hex(8))

    async def _refresh(self) -> None:
        revision = await self._store.db.read(lambda tx: self._revision.get(tx, ""))
        if revision != self._loaded:
            stored = await self._store.db.scan(self._stored.all)
            made = {
                it.name: (Timing.model_validate(it.timing), Actor(it.name, it.principal, it.principal))
                for it in stored
            }
            for name in self._next_due.keys() - self._configured.keys():
                if made.get(name) != self._all.get(name):
                    del self._next_due[name]
            self._all = {**self._configured, **made}
            self._loaded = revision

    def _next_runs(self, timing: Timing, count: int = 5) -> list[datetime]:
        return list(islice(timing.runs_after(self._store.clock()), count))

    async def list(self, *, principal: Principal = OPERATOR) -> list[Schedule]:
        await self._refresh()
        own = access.only_own(principal)
        schedules = []
        for name, (timing, actor) in self._all.items():
            if own in (None, actor.principal.id):
                progress = await self._store.db.read(partial(self._progress.get, key=name))
                last = progress.task_id if progress else None
                owner = await self._store.db.read(
                    partial(self._rights.now, stored=actor.principal, trigger=name)
                )
                schedules.append(
                    Schedule(
                        name,
                        timing.described(),
                        actor.principal.id,
                        name in self._configured,
                        [] if owner.is_revoked else self._next_runs(timing),
                        last,
                        revoked_message(owner) if owner.is_revoked else None,
                    )
                )
        return schedules


def preview(now: float, count: int, timing: Mapping[str, Any]) -> list[datetime]:
    if not 0 < count <= MAX_PREVIEWED:
        raise ReachError(f"A preview shows 1 to {MAX_PREVIEWED} runs.")
    work = {} if timing.get("sequence") or timing.get("task") else {"task": "-"}
    return list(islice(_checked({**timing, **work}).runs_after(now), count))


def _times(timing: Timing) -> str:
    return f"{timing.cron or timing.at} {timing.timezone}"


def _checked(timing: Mapping[str, Any]) -> Timing:
    return validated(Timing, timing, "schedule")


def _is_open(tx: Transaction, task_id: str | None) -> bool:
    with suppress(NotFound):
        return task_id is not None and journal.head(tx, task_id)["status"] in OPEN
    return False

"""Schedules. A run is a task keyed by its due time, so however often we restart, it starts once."""

import logging
import math
import secrets
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.errors import Conflict, NotFound, ReachError, did_you_mean
from agentreach.core.events import OPEN
from agentreach.core.grants import Grant
from agentreach.core.holds import Hold
from agentreach.core.inputs import to_unaltered_json
from agentreach.core.principal import ADMIN, OPERATOR, Principal, revoked_message
from agentreach.core.validation import validated
from agentreach.i18n import joined, phrase
from agentreach.policy import access
from agentreach.policy.grants import Grants
from agentreach.policy.rights import Rights
from agentreach.store import journal
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.pubsub import TRIGGERS
from agentreach.store.store import Store
from agentreach.toolkit.agents import AgentTool
from agentreach.triggers import holds
from agentreach.triggers.definitions import Timing, in_zone
from agentreach.triggers.launcher import Actor, Launcher
from agentreach.triggers.needs import NeededGrant, Needs, needs_of, of_steps, of_words, stated

log = logging.getLogger("agentreach")

MAX_FOR_EACH_PRINCIPAL = 100
MAX_PREVIEWED = 1000
GRANT_DAYS = 90  # from the first run, unless an end is given
_ON_TIME_SECONDS = 300  # later than this, a run counts as missed


class _Stored(Struct, frozen=True):
    name: str
    timing: dict[str, Any]
    principal: Principal
    by_model: bool = False
    deps: Any = None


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
    held: str | None = None  # why it is not running as asked
    # Only in the answer to creating it:
    needs: Needs | None = None
    grants: list[str] = []  # the ids of those that were made with it
    approval: str | None = None  # the id of a wait. Until that is approved, the schedule does not exist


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
        self._held_since = Documents(self._app, Kind.SCHEDULE_HOLD, float)
        self._registry = self._launcher.intake.registry
        self._loaded: str | None = ""
        self._all = dict(self._configured)
        self._next_due: dict[str, float] = {}
        self._looked_at = 0.0

    def preview(self, count: int = 5, **timing: Any) -> list[datetime]:
        """The next runs of a `cron` or an `at`, in its `timezone`."""
        return preview(self._store.clock(), count, in_zone(timing, self._timezone))

    def draft(self, name: str, principal: Principal, timing: Mapping[str, Any]) -> Schedule:
        """The schedule as it would be."""
        zone = principal.timezone or self._timezone
        checked = _checked(in_zone(to_unaltered_json(timing, self._launcher.intake.scrubber), zone))
        if not 0 < len(name) <= 100 or "/" in name:
            raise ReachError(phrase("schedule.name"))
        if not (runs := self._next_runs(checked)):
            raise ReachError(phrase("schedule.passed", time=checked.at))
        # Under its owner's name, so that it cannot come under the grants of another's trigger.
        return Schedule(f"{principal.id}/{name}", checked.described(), principal.id, False, runs, None)

    async def needs(
        self,
        name: str,
        principal: Principal,
        timing: Mapping[str, Any],
        writes: Mapping[str, Any] | None,
        until: datetime | str | None,
    ) -> Needs:
        """Without `writes`, they are read from the sequence's steps, or guessed from the task's words."""
        draft = self.draft(name, principal, timing)
        work = _checked(draft.timing)
        await self._registry.refresh()
        await self._launcher.check(work, principal)
        await self._store.db.read(lambda tx: self._check_room(tx, draft.name, principal))
        if writes is not None:
            plain = to_unaltered_json(writes, self._launcher.intake.scrubber)
            wanted = stated(plain, self._registry, principal)
        elif work.sequence:
            steps = await self._launcher.sequences.steps(work.sequence, work.parameters, principal)
            wanted = of_steps(steps, self._registry)
        else:
            agent = self._registry.get(work.agent or "")
            usable = self._registry.usable(principal).values()
            tools = [it for it in usable if not isinstance(agent, AgentTool) or it.name in agent.tool_names]
            wanted = of_words(work.task or "", tools)
        end = _end(until, draft.next_runs[0], work.timezone)
        return needs_of(
            wanted,
            principal,
            draft.next_runs,
            end,
            self._grants.rule_book.rules,
            is_stated=writes is not None,
        )

    async def create(
        self,
        name: str,
        principal: Principal,
        timing: Mapping[str, Any],
        grants: Sequence[NeededGrant] = (),
        granted_by: str = "",
        by_model: bool = False,
        deps: Any = None,
    ) -> Schedule:
        """The schedule and its grants are one transaction. The caller has checked who may grant."""
        draft = self.draft(name, principal, timing)
        stored = _Stored(
            draft.name, draft.timing, principal, by_model, self._launcher.intake.storable_deps(deps)
        )
        progress = _Progress(self._store.clock(), _times(_checked(draft.timing)))

        def grant(tx: Transaction, needed: NeededGrant) -> str:
            tool = self._registry.get(needed.tool)
            if tool is None or tool.contract_hash != needed.contract:
                raise Conflict(phrase("schedule.tool_changed", tool=needed.tool))
            if needed.until <= draft.next_runs[0]:
                raise ReachError(phrase("grant.ends_before_run", time=draft.next_runs[0]))
            until = needed.until.timestamp()
            return self._grants.add(
                tx,
                tool,
                needed.bounds,
                until,
                trigger=stored.name,
                principal=principal.id,
                by=granted_by,
                unnamed_destinations=needed.unnamed_destinations,
            ).id

        def put(tx: Transaction) -> list[str]:
            self._check_room(tx, stored.name, principal)
            self._grants.end_leftovers(tx, stored.name)
            self._stored.put(tx, stored.name, stored, principal.id)
            self._progress.put(tx, stored.name, progress)
            self._revision.put(tx, "", secrets.token_hex(8))
            tx.publish(TRIGGERS)
            return [grant(tx, needed) for needed in grants]

        return replace(draft, grants=await self._store.db.write(put))

    def _check_room(self, tx: Transaction, name: str, owner: Principal) -> None:
        if self._stored.get(tx, name, owner.id):
            raise Conflict(phrase("schedule.exists", name=name))
        if not owner.holds(ADMIN) and len(self._stored.of(tx, owner.id)) >= MAX_FOR_EACH_PRINCIPAL:
            raise ReachError(phrase("schedule.too_many", limit=MAX_FOR_EACH_PRINCIPAL))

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
            actor = Actor(actor.trigger, owner, owner, actor.by_model, actor.deps)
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
        self._held_since.delete(tx, name)
        self._revision.put(tx, "", secrets.token_hex(8))

    async def _refresh(self) -> None:
        revision = await self._store.db.read(lambda tx: self._revision.get(tx, ""))
        if revision != self._loaded:
            stored = await self._store.db.scan(self._stored.all)
            made = {
                it.name: (
                    Timing.model_validate(it.timing),
                    Actor(it.name, it.principal, it.principal, it.by_model, it.deps),
                )
                for it in stored
            }
            for name in self._next_due.keys() - self._configured.keys():
                if made.get(name) != self._all.get(name):
                    del self._next_due[name]
            self._all = {**self._configured, **made}
            self._loaded = revision

    def _next_runs(self, timing: Timing, count: int = 5) -> list[datetime]:
        return list(islice(timing.runs_after(self._store.clock()), count))

    async def owner_of(self, name: str) -> Principal:
        """With the roles that it holds now."""
        stored = self._all[name][1].principal
        return await self._store.db.read(partial(self._rights.now, stored=stored, trigger=name))

    async def is_due(self, name: str) -> bool:
        """Whether a run is under way, or is waiting to be started."""
        progress = await self._store.db.read(partial(self._progress.get, key=name))
        if progress is None:
            return False
        is_missed = self._all[name][0].latest_run(progress.until, self._store.clock()) is not None
        return is_missed or await self._store.db.read(lambda tx: _is_open(tx, progress.task_id))

    async def holds(self) -> list[Hold]:
        """A hold lasts, whatever its reasons, until the schedule is clear and has no run under way."""
        db = self._store.db
        found = []
        for it in await self.list():
            since = await db.read(partial(self._held_since.get, key=it.name))
            if it.held:
                if since is None:
                    noticed = partial(self._held_since.setdefault, key=it.name, document=self._store.clock())
                    since = await db.write(noticed)
                found.append(Hold(it.name, it.principal, it.held, since))
            elif since is not None and not await db.read(partial(_is_open, task_id=it.last_task)):
                await db.write(partial(self._held_since.delete, key=it.name))
        return found

    async def held(self, principal: Principal) -> list[Schedule]:
        def is_theirs(actor: Actor) -> bool:
            return actor.principal.id == principal.id or (
                actor.trigger in self._configured and principal.holds(ADMIN)
            )

        return [it for it in await self._listed(is_theirs) if it.held]

    async def _listed(self, is_wanted: Callable[[Actor], bool]) -> list[Schedule]:
        await self._refresh()
        wanted = [(timing, actor) for timing, actor in self._all.values() if is_wanted(actor)]
        if not wanted:
            return []
        await self._registry.refresh()
        grants = await self._grants.list()
        return [await self._view(timing, actor, grants) for timing, actor in wanted]

    async def _view(self, timing: Timing, actor: Actor, grants: Sequence[Grant]) -> Schedule:
        name = actor.trigger
        db = self._store.db
        progress = await db.read(partial(self._progress.get, key=name))
        last = progress.task_id if progress else None
        owner = await db.read(partial(self._rights.now, stored=actor.principal, trigger=name))
        stopped = revoked_message(owner) if owner.is_revoked else None
        runs = [] if stopped else self._next_runs(timing)
        reasons = [
            stopped,
            holds.ended_grant(name, owner, grants, self._registry, self._store.clock()) if runs else None,
            holds.stopped_run(await holds.last_run(self._store, last)),
        ]
        held = joined([it for it in reasons if it]) or None
        return Schedule(
            name, timing.described(), owner.id, name in self._configured, runs, last, stopped, held
        )

    async def list(self, *, principal: Principal = OPERATOR) -> list[Schedule]:
        own = access.only_own(principal)
        return await self._listed(lambda actor: own in (None, actor.principal.id))


def preview(now: float, count: int, timing: Mapping[str, Any]) -> list[datetime]:
    if not 0 < count <= MAX_PREVIEWED:
        raise ReachError(f"A preview shows 1 to {MAX_PREVIEWED} runs.")
    work = {} if timing.get("sequence") or timing.get("task") else {"task": "-"}
    return list(islice(_checked({**timing, **work}).runs_after(now), count))


def _end(until: datetime | str | None, first_run: datetime, zone: str) -> datetime:
    """When a new schedule's grants end. A date alone counts to the end of that day."""
    if until is None:
        return first_run + timedelta(days=GRANT_DAYS)
    if isinstance(until, str):
        try:
            until = datetime.fromisoformat(until) + timedelta(days=1 if len(until) <= 10 else 0)
        except (ValueError, OverflowError):
            raise ReachError("until: " + phrase("schedule.bad_time", given=str(until)[:60])) from None
    end = until if until.tzinfo else until.replace(tzinfo=ZoneInfo(zone))
    if end <= first_run:
        raise ReachError(phrase("grant.ends_before_run", time=first_run))
    return end


def _times(timing: Timing) -> str:
    return f"{timing.cron or timing.at} {timing.timezone}"


def _checked(timing: Mapping[str, Any]) -> Timing:
    return validated(Timing, timing, "schedule")


def _is_open(tx: Transaction, task_id: str | None) -> bool:
    with suppress(NotFound):
        return task_id is not None and journal.head(tx, task_id)["status"] in OPEN
    return False

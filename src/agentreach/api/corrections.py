"""Corrections of routing: the part of `ToolManager` that is open to every requester."""

from collections.abc import Sequence

from agentreach.api import tasks
from agentreach.api.app import App
from agentreach.core.errors import Conflict, NotFound, ReachError
from agentreach.core.inputs import to_storable_json
from agentreach.core.principal import ADMIN, AUDITOR, OPERATOR, Principal
from agentreach.core.views import moment
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.registry import history
from agentreach.registry.registry import Registry
from agentreach.routing.examples import MAX_REQUEST_CHARACTERS, key_of
from agentreach.routing.examples import Correction as Correction
from agentreach.routing.finder import ToolFinder
from agentreach.store.database import Transaction
from agentreach.store.store import Store


class Corrections:
    _app: App
    _registry: Registry
    _finder: ToolFinder
    _store: Store

    async def correct(
        self,
        tools: Sequence[str] | str,
        *,
        request: str | None = None,
        task_id: str | None = None,
        by: Principal = OPERATOR,
    ) -> Correction:
        """Put these tools first for a request. Anyone may for their own task; an admin, for any text."""
        text = await self._request_of(request, task_id, by)
        await self._registry.refresh()
        named = [tools] if isinstance(tools, str) else tools
        names = list(dict.fromkeys(self._usable_name(name, by) for name in named))
        if not names:
            raise ReachError(phrase("routing.name_the_tool"))

        examples = self._finder.examples

        def commit(tx: Transaction) -> Correction:
            now = self._store.clock()
            earlier = examples.correction(tx, key_of(text))
            if earlier and earlier.by != by.id and earlier.task_id != task_id and not by.holds(ADMIN):
                raise Conflict(phrase("routing.corrected_by_another"))
            wrong = examples.add_correction(tx, text, task_id or "", names, by.id, now)
            before = {"tools": wrong} if by.holds(AUDITOR) else None  # the author can read this entry
            after = {"tools": names} | ({"task_id": task_id} if task_id else {"request": text})
            history.write(tx, self._app.settings.app, by, now, "correct", names[0], before, after)
            return Correction(key_of(text), text, names, by.id, moment(now), task_id)

        await self._finder.saved()  # so that the task's own example is there to be withdrawn
        return await self._store.db.write(commit)

    async def uncorrect(self, correction_id: str, *, by: Principal = OPERATOR) -> Correction:
        """Remove a correction. Its author may, and an admin."""
        examples = self._finder.examples

        def commit(tx: Transaction) -> Correction:
            found = examples.correction(tx, correction_id)
            if found is None or not _sees(by, found):
                raise NotFound(phrase("routing.no_correction", id=correction_id[:60]))
            if found.by != by.id:
                access.require_role(by, ADMIN, phrase("purpose.remove_correction"))
            examples.remove_correction(tx, found.id)
            source = {"task_id": found.task_id} if found.task_id else {"request": found.request}
            before = {"tools": found.tools, **source}
            history.write(
                tx, self._app.settings.app, by, self._store.clock(), "uncorrect", found.tools[0], before, None
            )
            return found

        return await self._store.db.write(commit)

    async def corrections(self, *, principal: Principal = OPERATOR) -> list[Correction]:
        """Newest first: the principal's own, or all for an auditor."""
        every = await self._store.db.scan(self._finder.examples.corrections)
        return [it for it in every if _sees(principal, it)]

    def _usable_name(self, name: str, principal: Principal) -> str:
        tool = self._registry.get(name)
        if tool is None or tool.name not in self._registry.usable(principal):
            raise NotFound(self._registry.no_such_tool(name, principal))
        return tool.name

    async def _request_of(self, request: str | None, task_id: str | None, by: Principal) -> str:
        if bool(task_id) == bool(request and request.strip()):
            raise ReachError(phrase("routing.text_or_task"))
        if task_id:
            state = await tasks.load_to_control(self._app, task_id, by, "correct")
            if state.started.plan is not None:
                raise ReachError(phrase("routing.not_routed"))
            request = state.started.request
        else:
            access.require_role(by, ADMIN, phrase("purpose.correct_routing"))
        if len(request or "") > MAX_REQUEST_CHARACTERS:
            raise ReachError(phrase("routing.too_long", limit=MAX_REQUEST_CHARACTERS))
        return str(to_storable_json(request, self._app.scrubber))


def _sees(principal: Principal, correction: Correction) -> bool:
    return principal.holds(AUDITOR) or correction.by == principal.id

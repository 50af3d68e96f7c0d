"""Pricing a turn, and stopping for a person before a turn that a budget does not cover."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from agentreach.agent.budget_settings import BudgetSettings
from agentreach.core.events import ModelReplied, TaskStarted, WaitOpened
from agentreach.core.messages import Usage
from agentreach.core.money import EXACT, Cost, amounts_in, total, written
from agentreach.core.state import TaskState
from agentreach.core.views import cost_of_task, takeover
from agentreach.core.zones import local_time
from agentreach.i18n import phrase
from agentreach.models.base import Model
from agentreach.models.prices import Price, cost_of, sellers_of
from agentreach.store import spending
from agentreach.store.store import Store

MAX_COST = "max_cost"
BUDGET = "budget"
UNKNOWN_PRICE = "unknown_price"


class _Shared(NamedTuple):
    """A budget that covers many tasks."""

    payer: spending.Payer
    name: str
    period: str
    limit: str


@dataclass(frozen=True, slots=True)
class Budgets:
    _store: Store
    _prices: Mapping[str, Price]
    _settings: BudgetSettings
    _zone: str | None

    def charge(self, turn: ModelReplied, model: Model, started: TaskStarted) -> ModelReplied:
        turn.cost = self._cost(model, turn.reply.model or model.name, turn.reply.usage)
        turn.day = self._today()
        turn.budgeted = any(self._shared(started))
        return turn

    async def stop_before_turn(self, state: TaskState, model: Model) -> WaitOpened | None:
        """An agent's task is measured together with the rest of its tree."""
        shared = list(self._shared(state.started))
        if not (shared or state.started.limits.max_cost):
            return None
        root = await self._store.load(state.root) if state.started.depth else state
        tree = await self._store.with_descendants(root)
        spent = total(map(cost_of_task, tree))
        continued = [stop for task in tree for stop in _continued(task)]
        waived = {stop.wait.rule for stop in continued} - {MAX_COST}
        expected = self._cost(model, model.name, Usage(1, 1)) if sellers_of(model) else Cost()
        stops = [stop for budget in shared for stop in await self._shared_stops(state, budget, expected)]
        if limit := state.started.limits.max_cost:
            stops += _task_stops(limit, spent, expected, continued)
        for rule, reason in stops:
            if rule not in waived:
                wait = takeover(state, self._store.clock(), rule, reason)
                # Or anyone could lift their own budget.
                settler = "approver" if shared and rule != MAX_COST else wait.settler
                return WaitOpened(replace(wait, settler=settler), cost=spent)
        return None

    async def _shared_stops(self, state: TaskState, budget: _Shared, expected: Cost) -> list[tuple[str, str]]:
        today = self._today()
        period = today if budget.period == "daily" else today[: len("2027-01")]
        rows = await self._store.db.read(
            lambda tx: spending.by_day(tx, state.started.app, budget.payer, budget.name, period, period)
        )
        spent = total(cost for _, _, cost in rows)
        # What cannot be counted stops tasks for that day only, or one such turn would spoil a whole month.
        of_today = total(cost for _, day, cost in rows if day == today)
        stops = _uncountable(budget.limit, of_today + expected)
        if _reaches(spent.amounts, budget.limit):
            reason = phrase(
                f"budget.spent.{budget.period}", name=budget.name, spent=str(spent), limit=budget.limit
            )
            stops.insert(0, (BUDGET, reason))
        return stops

    def _shared(self, started: TaskStarted) -> Iterator[_Shared]:
        for payer, name in spending.payers(started).items():
            table = self._settings.principals if payer == "principal" else self._settings.triggers
            for period, limit in table.get(name) or table.get("*") or ():
                if limit:
                    yield _Shared(payer, name, period, limit)

    def _cost(self, model: Model, name: str, usage: Usage) -> Cost:
        return cost_of(self._prices, name, sellers_of(model).get(name), usage, self._store.clock())

    def _today(self) -> str:
        return local_time(self._store.clock(), self._zone).date().isoformat()


def _continued(task: TaskState) -> Iterator[WaitOpened]:
    for event in task.events:
        if isinstance(event, WaitOpened) and event.cost is not None:
            settled = task.settled.get(event.wait.id)
            if settled and settled.decision == "continue":
                yield event


def _task_stops(
    limit: str, spent: Cost, expected: Cost, continued: list[WaitOpened]
) -> list[tuple[str, str]]:
    """Each `continue` grants the limit again, on top of what was spent by then."""
    earlier = [stop.cost.amounts for stop in continued if stop.cost and stop.wait.rule == MAX_COST]
    since = {
        currency: EXACT.subtract(amount, max((it.get(currency, 0) for it in earlier), default=0))
        for currency, amount in spent.amounts.items()
    }
    stops = _uncountable(limit, spent + expected)
    if _reaches(since, limit):
        stops.insert(0, (MAX_COST, phrase("budget.task", spent=written(since), limit=limit)))
    return stops


def _reaches(spent: Mapping[str, Decimal], limit: str) -> bool:
    return any(spent.get(currency, 0) >= most for currency, most in amounts_in(limit).items())


def _uncountable(limit: str, cost: Cost) -> list[tuple[str, str]]:
    if cost.unknown_turns:
        return [(UNKNOWN_PRICE, phrase("budget.unknown_price", limit=limit))]
    used = {currency for currency, amount in cost.amounts.items() if amount}
    if currency := min(used - amounts_in(limit).keys(), default=None):
        return [(UNKNOWN_PRICE, phrase("budget.other_currency", limit=limit, currency=currency))]
    return []

"""The `repeat` rule: whether the same write has happened already, or may have."""

from contextlib import suppress

from agentreach.core.events import OPEN
from agentreach.core.state import TaskState
from agentreach.core.stored_json import Damaged
from agentreach.i18n import phrase
from agentreach.policy.proposal import Effect, ProposedCall
from agentreach.store import journal, sessions, undos
from agentreach.store.database import Row, Transaction
from agentreach.store.store import Store

REPEAT_SECONDS = 86400  # how far the rule looks back beyond a session's previous turn


class Repeats:
    def __init__(self, store: Store) -> None:
        self._store = store

    def earlier(self, tx: Transaction, state: TaskState, call: ProposedCall) -> str | None:
        """Why a person must confirm the call, if so. A direct call or a sequence means what it says."""
        checks_successes = _is_a_models(state) and call.tool.confirms_repeats
        for effect in call.effects:
            if checks_successes and (reason := self._made(tx, state, effect)):
                return reason
            if task_id := self._unsettled(tx, state, effect):
                return phrase("repeat.in_doubt", task=task_id)
        return None

    def _made(self, tx: Transaction, state: TaskState, effect: Effect) -> str | None:
        made = sessions.latest_success(tx, state, effect.tool, effect.digest)
        if made is None or _is_switched_back(tx, state, effect, made):
            return None
        if made.root == state.root:
            return phrase("repeat.in_task", call=made.call_id)
        # Each run of a schedule or an event is a request of its own.
        if state.started.origin == "automatic" or not self._is_recent(tx, state, made):
            return None
        with suppress(Damaged):
            undo = undos.calls_in(undos.of_tree(tx, made.root)).get((made.task_id, made.call_id))
            if undo and undo.call.succeeded:
                return None
        return phrase("repeat.in_session", task=made.root)

    def _is_recent(self, tx: Transaction, state: TaskState, made: sessions.Success) -> bool:
        assert state.session_key is not None
        if made.started_at > self._store.clock() - REPEAT_SECONDS:
            return True
        return made.root in sessions.earlier_tasks(tx, state, 1)

    def _unsettled(self, tx: Transaction, state: TaskState, effect: Effect) -> str | None:
        is_planned = not _is_a_models(state)
        # Direct calls that merely overlap are separate calls.
        for row in sessions.unsettled(tx, state, effect.digest, self._store.nodes.own if is_planned else ""):
            if row["status"] not in OPEN and _was_made_since(tx, state, effect, row):
                continue
            if not is_planned or self._is_in_doubt(tx, row):
                task_id: str = row["task_id"]
                return task_id
        if state.started.host:
            rows = sessions.unsettled_in_any_conversation(tx, state, effect.digest, self._store.nodes.own)
            return next((row["task_id"] for row in rows if self._is_in_doubt(tx, row)), None)
        return None

    def _is_in_doubt(self, tx: Transaction, row: Row) -> bool:
        if row["status"] != "running" or not row["owner"]:
            return True
        if self._store.nodes.life(tx, row["owner"]) != "alive":
            return True
        if row["epoch"] == 1:
            return False
        with suppress(Damaged):
            return any(it.in_doubt for it in journal.load(tx, row["task_id"]).calls.values())
        return True


def _is_a_models(state: TaskState) -> bool:
    return state.started.plan is None or state.started.host is not None


def _is_switched_back(tx: Transaction, state: TaskState, effect: Effect, made: sessions.Success) -> bool:
    later = (sessions.latest_success(tx, state, effect.tool, digest) for digest in effect.opposites)
    return any(it and it.started_at > made.started_at for it in later)


def _was_made_since(tx: Transaction, state: TaskState, effect: Effect, unsettled: Row) -> bool:
    """Then a person has confirmed it, and nobody can settle a call of a task that has ended."""
    made = sessions.latest_success(tx, state, effect.tool, effect.digest)
    return made is not None and made.started_at > unsettled["started_at"]

"""Small things kept by name, each kind with a type of its own."""

from enum import StrEnum
from typing import Generic, TypeVar

from sqlalchemy import bindparam, delete, insert, select

from agentreach.core.stored_json import StoredJson
from agentreach.store.database import Query, Transaction
from agentreach.store.schema import documents

T = TypeVar("T")

_of_kind = (documents.c.app == bindparam("app")) & (documents.c.kind == bindparam("kind"))
_of_owner = _of_kind & (documents.c.owner == bindparam("owner"))
_this_one = _of_owner & (documents.c.key == bindparam("key"))

_GET = Query(select(documents.c.body).where(_this_one))
_OF_OWNER = Query(
    select(documents.c.body).where(_of_owner).order_by(documents.c.key).limit(bindparam("most"))
)
_OF_KIND = Query(select(documents.c.body).where(_of_kind).order_by(documents.c.owner, documents.c.key))
_KEYED = Query(select(documents.c.key, documents.c.body).where(_of_owner))
_ADD = Query(insert(documents))
_DROP = Query(delete(documents).where(_this_one))


class Kind(StrEnum):
    """The values are stored, so they never change."""

    API_KEY = "api_key"
    BREAKER = "breaker"
    CONSOLE_FORM = "console_form"
    CHAT = "chat"
    CONSOLE_INVITATION = "console_invitation"
    CONSOLE_SESSION = "console_session"
    FOLDED_REQUEST = "folded request"
    GATEWAY_KEY = "gateway_key"
    GATHERING_EVENTS = "gathering events"
    GRANT = "grant"
    HELD_EVENT = "held event"
    MEMORY = "memory"
    OIDC_ROLES = "oidc roles"
    RESTRICTION = "restriction"
    PRINCIPAL_COST = "principal cost"
    RULE = "rule"
    SCHEDULE = "schedule"
    SCHEDULES_REVISION = "schedules revision"
    SCHEDULE_HOLD = "schedule hold"
    SCHEDULE_PROGRESS = "schedule progress"
    SEARCH_PROGRESS = "search progress"
    SEEN_EVENT = "seen event"
    SEQUENCE = "sequence"
    SERVICE_TOKEN = "service token"
    SIGNING_KEY = "signing key"
    SOURCE_MARK = "source mark"
    STORE = "store"
    TOOL_CONTRACT = "tool_contract"
    TOOL_EXAMPLE = "tool_example"
    TOOL_EXAMPLE_HEAD = "tool_example_head"
    TOOL_FINGERPRINT = "tool_fingerprint"
    TOOL_RECORD = "tool_record"
    TOOL_REVISION = "tool_revision"
    TOTAL = "total"
    TOTAL_ENTRY = "total entry"
    TRIGGER_COST = "trigger cost"
    USER_TOKEN = "user token"
    WATCH = "watch"
    WATCHED_TASK = "watched task"
    WEBHOOK = "webhook"


class Documents(Generic[T]):
    """An app's documents of one kind. `owner` groups them, such as a principal's memories."""

    def __init__(self, app: str, kind: Kind, type_: type[T]) -> None:
        self._where = {"app": app, "kind": str(kind)}
        self._json = StoredJson[T](type_)
        self._decode = self._json.read

    def get(self, tx: Transaction, key: str, owner: str = "") -> T | None:
        body = tx.scalar(_GET, **self._where, owner=owner, key=key)
        return None if body is None else self._decode(body)

    def of(self, tx: Transaction, owner: str, most: int = 2**31 - 1) -> list[T]:
        """In the order of their keys."""
        return [self._decode(row[0]) for row in tx.all(_OF_OWNER, **self._where, owner=owner, most=most)]

    def all(self, tx: Transaction) -> list[T]:
        return [self._decode(row[0]) for row in tx.all(_OF_KIND, **self._where)]

    def by_key(self, tx: Transaction) -> dict[str, T]:
        return {key: self._decode(body) for key, body in tx.all(_KEYED, **self._where, owner="")}

    def put(self, tx: Transaction, key: str, document: T, owner: str = "") -> None:
        _, body = self._json.storable(document)
        tx.run(_DROP, **self._where, owner=owner, key=key)
        tx.run(_ADD, **self._where, owner=owner, key=key, body=body.decode())

    def setdefault(self, tx: Transaction, key: str, document: T) -> T:
        """The stored document, which is this one if there was none."""
        if (stored := self.get(tx, key)) is not None:
            return stored
        self.put(tx, key, document)
        return document

    def delete(self, tx: Transaction, key: str, owner: str = "") -> bool:
        if found := tx.first(_GET, **self._where, owner=owner, key=key) is not None:
            tx.run(_DROP, **self._where, owner=owner, key=key)
        return found

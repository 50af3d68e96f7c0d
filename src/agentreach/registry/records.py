"""What the store holds about an app's tools. Each function is part of the caller's transaction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any

from msgspec import Struct, structs

from agentreach.core import codec
from agentreach.core.errors import ConfigError
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.toolkit.tools import HOOKS, Tool

_CODE = ("handler", "arguments_model", *HOOKS)
_DEFAULTS: dict[str, Any] = {
    field.name: None if field.default is MISSING else field.default
    for field in fields(Tool)
    if field.name not in _CODE
} | {"bounds": {}}


class Rollout(Struct, frozen=True, omit_defaults=True):
    """Which versions the tasks get that begin at `since` or later."""

    stable: str
    since: float = 0
    candidate: str | None = None
    percent: float = 0
    earlier: tuple[str, ...] = ()  # the stable versions before this one, to roll back to


class Edit(Struct, frozen=True):
    description: str
    replaces: str  # the edit holds while the original is still this


class Rewording(Struct, frozen=True):
    """A version that differs from another in its description alone, and so shares its contract."""

    of: str
    number: int
    description: str
    replaces: str  # it holds while the original is still this

    @property
    def version(self) -> str:
        return f"{self.of}-edit{self.number}"


class ToolRecord(Struct, frozen=True, omit_defaults=True):
    """What was decided about one name. Most tools have none."""

    name: str
    disabled: bool = False
    rollouts: tuple[Rollout, ...] = ()  # oldest first
    edits: dict[str, Edit] = {}  # by version
    declared: dict[str, dict[str, Any]] = {}  # the definitions of an HTTP tool, by version
    rewordings: tuple[Rewording, ...] = ()  # oldest first
    deletions: int = 0  # how often a registered tool of this name has been deleted


class StoredContract(Struct, frozen=True):
    name: str
    version: str
    stored_at: float
    contract: dict[str, Any]


def contract_of(tool: Tool) -> dict[str, Any]:
    """The fields that are data, where they differ from the defaults."""
    contract = {key: value for key, usual in _DEFAULTS.items() if (value := getattr(tool, key)) != usual}
    return contract | {"bounds": tool.checked_bounds} if tool.bounds else contract


def fingerprint(code: Mapping[str, Mapping[str, Tool]]) -> str:
    return codec.digest([_encoded(tool).decode() for versions in code.values() for tool in versions.values()])


def _encoded(tool: Tool) -> bytes:
    try:
        return codec.encode(contract_of(tool))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f'Tool "{tool.name}": its contract cannot be stored as JSON: {error}') from None


class StoredRule(Struct, frozen=True):
    """A rule that an admin made at run time. Policy reads its keys."""

    id: str
    keys: dict[str, Any]
    created_by: str
    created_at: float


class RegistryStore:
    def __init__(self, app: str) -> None:
        self.records = Documents(app, Kind.TOOL_RECORD, ToolRecord)
        self.contracts = Documents(app, Kind.TOOL_CONTRACT, StoredContract)
        self.rules = Documents(app, Kind.RULE, StoredRule)
        self._revision = Documents(app, Kind.TOOL_REVISION, int)
        self._fingerprint = Documents(app, Kind.TOOL_FINGERPRINT, str)

    def revision(self, tx: Transaction) -> int:
        """Counts the changes of records and rules. Each intent checks it, so they hold on all nodes."""
        return self._revision.get(tx, "") or 0

    def fingerprint(self, tx: Transaction) -> str | None:
        """Of the code whose contracts were last stored."""
        return self._fingerprint.get(tx, "")

    def put_record(self, tx: Transaction, record: ToolRecord) -> None:
        self.records.put(tx, record.name, record)
        self._count_change(tx)

    def put_rule(self, tx: Transaction, rule: StoredRule) -> None:
        self.rules.put(tx, rule.id, rule)
        self._count_change(tx)

    def drop_rule(self, tx: Transaction, rule: StoredRule) -> None:
        self.rules.delete(tx, rule.id)
        self._count_change(tx)

    def _count_change(self, tx: Transaction) -> None:
        self._revision.put(tx, "", self.revision(tx) + 1)

    def put_contract(self, tx: Transaction, tool: Tool, now: float) -> None:
        stored = StoredContract(tool.name, tool.version, now, contract_of(tool))
        self.contracts.put(tx, tool.version, stored, tool.name)

    def drop_contracts(self, tx: Transaction, name: str, versions: Iterable[str]) -> None:
        for version in versions:
            self.contracts.delete(tx, version, name)

    def put_code(
        self, tx: Transaction, code: Mapping[str, Mapping[str, Tool]], mark: str, now: float
    ) -> None:
        for name, versions in code.items():
            known = {stored.version: stored for stored in self.contracts.of(tx, name)}
            if len(versions) > 1:
                self._keep_serving(
                    tx, name, [known[it] for it in versions if it in known], next(iter(versions))
                )
            for version, tool in versions.items():
                if version not in known or known[version].contract != codec.decode(_encoded(tool)):
                    self.put_contract(tx, tool, now)
        self._fingerprint.put(tx, "", mark)

    def _keep_serving(self, tx: Transaction, name: str, known: Sequence[StoredContract], first: str) -> None:
        """A version that code adds beside another takes no traffic until someone releases it."""
        record = self.records.get(tx, name) or ToolRecord(name)
        if not record.rollouts:
            stable = max(known, key=lambda stored: stored.stored_at).version if known else first
            self.put_record(tx, structs.replace(record, rollouts=(Rollout(stable),)))

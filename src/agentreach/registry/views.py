"""A tool as those who manage it see it."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from agentreach.core.grants import Grant
from agentreach.core.views import moment
from agentreach.i18n import joined, phrase
from agentreach.registry.changes import takes_over_edit
from agentreach.registry.records import StoredContract, contract_of
from agentreach.registry.versions import ToolVersions


class ToolLine(Struct, frozen=True):
    """Of the stable version."""

    name: str
    version: str
    risk: str
    enabled: bool
    source: Literal["code", "http"]
    candidate: str | None
    percent: float
    edited: bool
    description: str
    parameters: dict[str, Any]


class VersionView(Struct, frozen=True):
    version: str
    state: Literal["stable", "candidate", "idle", "gone"]
    stored_at: datetime | None
    contract: dict[str, Any]  # as it is in force
    original_description: str | None  # if an edit is in force
    unused_edit: str | None
    definition: dict[str, Any] | None  # of an HTTP tool
    rewords: str | None  # the version from which it differs in its description alone
    is_off_in_code: bool


class ToolView(ToolLine, frozen=True):
    versions: list[VersionView]
    warnings: list[str]
    revision: str  # give it as `seen`, and a change is refused if another came first
    rollback_to: str | None
    is_deletable: bool
    is_off_in_code: bool


def line_of(managed: ToolVersions) -> ToolLine:
    tool = managed.stable
    return ToolLine(
        **{key: getattr(tool, key) for key in ("name", "risk", "enabled", "description", "parameters")},
        version=managed.rollout.stable,
        source="code" if managed.in_code else "http",
        candidate=managed.rollout.candidate,
        percent=managed.rollout.percent,
        edited=tool.description != managed.original(None).description,
    )


def view_of(managed: ToolVersions, stored: Iterable[StoredContract], grants: Sequence[Grant]) -> ToolView:
    """`grants` are those of the tool that have neither expired nor been revoked."""
    warnings = [joined(conflict) for conflict in managed.conflicts()]
    warnings += _ended_grants(managed, grants)
    warnings += _edit_at_risk(managed)
    return ToolView(
        **asdict(line_of(managed)),
        versions=list(_versions(managed, stored)),
        warnings=warnings,
        revision=managed.revision,
        rollback_to=managed.rollback_to,
        is_deletable=bool(managed.record.declared),
        is_off_in_code=not managed.original(None).enabled,
    )


def _edit_at_risk(managed: ToolVersions) -> Iterator[str]:
    stable = managed.stable
    if (candidate := managed.rollout.candidate) and stable.description != managed.original(None).description:
        tool = managed.version(candidate)
        is_other = tool.version != stable.version and tool.description != stable.description
        if is_other and not takes_over_edit(managed, candidate):
            yield phrase("registry.edit_at_risk", version=candidate)


def _ended_grants(managed: ToolVersions, grants: Sequence[Grant]) -> Iterator[str]:
    """Those that do not cover a version which takes calls, and have not been given again."""
    stable = managed.stable
    rollout = managed.rollout
    renewed = {(it.trigger, it.principal) for it in grants if it.contract == stable.contract_hash}
    for grant in grants:
        holder = grant.trigger or grant.principal
        if (grant.trigger, grant.principal) not in renewed:
            yield phrase("grant.ended_by_version", id=grant.id, holder=holder, version=stable.version)
        elif grant.contract == stable.contract_hash != managed.version(rollout.candidate).contract_hash:
            share = f"{rollout.percent:g}"
            yield phrase(
                "grant.ended_by_release", id=grant.id, holder=holder, version=rollout.candidate, percent=share
            )


def _versions(managed: ToolVersions, stored: Iterable[StoredContract]) -> Iterator[VersionView]:
    known = {each.version: each for each in sorted(stored, key=lambda each: each.stored_at)}
    states: dict[str | None, Any] = {managed.rollout.stable: "stable", managed.rollout.candidate: "candidate"}
    overtaken = {it.of: it for it in managed.rewordings.values() if it.version not in managed.versions}
    for version in {**known, **managed.versions}:
        tool = managed.versions.get(version)
        rewording = managed.rewordings.get(version)
        edit = rewording or managed.record.edits.get(version) or overtaken.get(version)
        in_force = tool and edit and tool.description == edit.description
        yield VersionView(
            version=version,
            state=states.get(version, "idle") if tool else "gone",
            stored_at=moment(known[version].stored_at) if version in known else None,
            contract=contract_of(tool) | {"risk": tool.risk} if tool else known[version].contract,
            original_description=managed.original(version).description if in_force else None,
            unused_edit=edit.description if edit and not in_force else None,
            definition=None if managed.in_code else managed.record.declared.get(version),
            rewords=rewording.of if rewording else None,
            is_off_in_code=bool(tool) and not managed.original(version).enabled,
        )

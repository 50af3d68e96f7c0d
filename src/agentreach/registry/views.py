"""A tool as those who manage it see it."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from agentreach.core.grants import Grant
from agentreach.core.views import moment
from agentreach.i18n import phrase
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


class ToolView(ToolLine, frozen=True):
    versions: list[VersionView]
    warnings: list[str]


def line_of(managed: ToolVersions) -> ToolLine:
    tool = managed.stable
    return ToolLine(
        **{key: getattr(tool, key) for key in ToolLine.__struct_fields__ if hasattr(tool, key)},
        source="code" if managed.in_code else "http",
        candidate=managed.rollout.candidate,
        percent=managed.rollout.percent,
        edited=tool.description != managed.original(None).description,
    )


def view_of(managed: ToolVersions, stored: Iterable[StoredContract], grants: Sequence[Grant]) -> ToolView:
    """`grants` are those of the tool that have neither expired nor been revoked."""
    warnings = [f"{problem} {fix}" for problem, fix in managed.conflicts()]
    warnings += _ended_grants(managed, grants)
    return ToolView(**asdict(line_of(managed)), versions=list(_versions(managed, stored)), warnings=warnings)


def _ended_grants(managed: ToolVersions, grants: Sequence[Grant]) -> Iterator[str]:
    """Those that do not cover a version which takes calls, and have not been given again."""
    stable = managed.stable
    rollout = managed.rollout
    renewed = {(it.trigger, it.principal) for it in grants if it.contract == stable.contract_hash}
    for grant in grants:
        holder = grant.trigger or grant.principal
        if (grant.trigger, grant.principal) not in renewed:
            yield phrase("grant.ended_by_version", id=grant.id, holder=holder, version=stable.version)
        elif rollout.candidate and grant.contract == stable.contract_hash:
            share = f"{rollout.percent:g}"
            yield phrase(
                "grant.ended_by_release", id=grant.id, holder=holder, version=rollout.candidate, percent=share
            )


def _versions(managed: ToolVersions, stored: Iterable[StoredContract]) -> Iterator[VersionView]:
    known = {each.version: each for each in sorted(stored, key=lambda each: each.stored_at)}
    states: dict[str | None, Any] = {managed.rollout.stable: "stable", managed.rollout.candidate: "candidate"}
    for version in {**known, **managed.versions}:
        tool = managed.versions.get(version)
        edit = managed.record.edits.get(version)
        in_force = tool and edit and tool.description == edit.description
        yield VersionView(
            version=version,
            state=states.get(version, "idle") if tool else "gone",
            stored_at=moment(known[version].stored_at) if version in known else None,
            contract=contract_of(tool) | {"risk": tool.risk} if tool else known[version].contract,
            original_description=managed.originals[version].description if in_force else None,
            unused_edit=edit.description if edit and not in_force else None,
            definition=None if managed.in_code else managed.record.declared.get(version),
        )

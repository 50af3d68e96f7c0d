"""A tool as those who manage it see it."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from agentreach.core.views import moment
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


def line_of(family: ToolVersions) -> ToolLine:
    return ToolLine(**_line(family))


def view_of(family: ToolVersions, stored: Iterable[StoredContract]) -> ToolView:
    warnings = [f"{problem} {fix}" for problem, fix in family.conflicts()]
    return ToolView(**_line(family), versions=list(_versions(family, stored)), warnings=warnings)


def _line(family: ToolVersions) -> dict[str, Any]:
    tool = family.stable
    return {key: getattr(tool, key) for key in ToolLine.__struct_fields__ if hasattr(tool, key)} | {
        "source": "code" if family.in_code else "http",
        "candidate": family.rollout.candidate,
        "percent": family.rollout.percent,
        "edited": tool.description != family.original(None).description,
    }


def _versions(family: ToolVersions, stored: Iterable[StoredContract]) -> Iterator[VersionView]:
    known = {each.version: each for each in sorted(stored, key=lambda each: each.stored_at)}
    states: dict[str | None, Any] = {family.rollout.stable: "stable", family.rollout.candidate: "candidate"}
    for version in {**known, **family.versions}:
        tool, edit = family.versions.get(version), family.record.edits.get(version)
        in_force = tool and edit and tool.description == edit.description
        yield VersionView(
            version=version,
            state=states.get(version, "idle") if tool else "gone",
            stored_at=moment(known[version].stored_at) if version in known else None,
            contract=contract_of(tool) | {"risk": tool.risk} if tool else known[version].contract,
            original_description=family.originals[version].description if in_force else None,
            unused_edit=edit.description if edit and not in_force else None,
            definition=None if family.in_code else family.record.declared.get(version),
        )

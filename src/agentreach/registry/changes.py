"""The changes that an admin can make. Each gives the next record, and what to tell the audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from agentreach.core.errors import Conflict, ReachError
from agentreach.i18n import phrase
from agentreach.registry.links import check_links
from agentreach.registry.names import wire_name
from agentreach.registry.records import Edit, Rollout, ToolRecord
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import TaskTool
from agentreach.registry.versions import ToolVersions
from agentreach.toolkit.tools import Tool


@dataclass(frozen=True)
class Proposal:
    """If `before` and `after` are equal, there is nothing to do."""

    record: ToolRecord
    before: Any
    after: Any
    added: Tool | None = None


def register(registry: Registry, tool: Tool, definition: Mapping[str, Any]) -> Proposal:
    name = tool.name
    managed = registry.managed.get(tool.name)
    for taken in filter(None, map(registry.get, (name, wire_name(name)))):
        if managed is None or managed.in_code or taken.name != name:
            is_built_in = isinstance(taken, TaskTool)
            holder = "a built-in tool" if is_built_in else phrase("registry.the_tool", tool=taken.name)
            raise Conflict(phrase("registry.name_taken", name=name, holder=holder))
    # Whatever was decided about an earlier tool of this name, which has left the code, is dropped.
    record = managed.record if managed else ToolRecord(name, rollouts=(Rollout(tool.version),))
    earlier = record.declared.get(tool.version)
    if earlier not in (None, definition):  # an approval that waits is bound to what the version does
        raise Conflict(phrase("registry.version_exists", tool=name, version=tool.version))
    versions = {**(managed.versions if managed else {}), tool.version: tool}
    check_links([tool], {**registry.versions(), name: versions})
    declared = record.declared | {tool.version: dict(definition)}
    return Proposal(replace(record, declared=declared), earlier, definition, tool)


def switch(managed: ToolVersions, enabled: bool) -> Proposal:
    if enabled:
        _require_on(managed.original(None))
    record = managed.record
    return Proposal(
        replace(record, disabled=not enabled), {"enabled": not record.disabled}, {"enabled": enabled}
    )


def describe(managed: ToolVersions, version: str | None, description: str | None) -> Proposal:
    """With no description, back to the original."""
    original = managed.original(version)
    record = managed.record
    edits = {key: edit for key, edit in record.edits.items() if key in managed.versions}
    edits.pop(original.version, None)
    if description is not None and description != original.description:
        edits[original.version] = Edit(description, original.description)
    before = {"version": original.version, "description": managed.versions[original.version].description}
    after = before | {"description": description or original.description}
    if before == after and edits != record.edits:
        before["unused_edit"] = next(it.description for key, it in record.edits.items() if key not in edits)
    return Proposal(replace(record, edits=edits), before, after)


def release(managed: ToolVersions, version: str, percent: float, now: float) -> Proposal:
    if not 0 < percent <= 100:
        raise ReachError(phrase("registry.share"))
    _require_on(managed.original(version))
    if version == managed.rollout.stable:
        raise Conflict(phrase("registry.is_stable", version=version, tool=managed.name))
    return _roll(managed, replace(managed.rollout, candidate=version, percent=percent), now)


def promote(managed: ToolVersions, version: str | None, now: float) -> Proposal:
    current = managed.rollout
    version = version or current.candidate
    if version is None:
        raise Conflict(phrase("registry.no_release", tool=managed.name))
    _require_on(managed.original(version))
    if version == current.stable:
        return _roll(managed, current, now)
    return _roll(managed, Rollout(version, earlier=(*current.earlier, current.stable)), now)


def roll_back(managed: ToolVersions, now: float) -> Proposal:
    current = managed.rollout
    if current.candidate:
        return _roll(managed, replace(current, candidate=None, percent=0), now)
    if not current.earlier:
        raise Conflict(phrase("registry.no_rollback", tool=managed.name))
    return _roll(managed, Rollout(current.earlier[-1], earlier=current.earlier[:-1]), now)


def _roll(managed: ToolVersions, rollout: Rollout, now: float) -> Proposal:
    earlier = managed.record.rollouts or (managed.rollout,)
    record = replace(managed.record, rollouts=(*earlier, replace(rollout, since=now)))
    return Proposal(record, _traffic(earlier[-1]), _traffic(rollout))


def _traffic(rollout: Rollout) -> dict[str, Any]:
    return {"stable": rollout.stable, "candidate": rollout.candidate, "percent": rollout.percent}


def _require_on(original: Tool) -> None:
    if not original.enabled:
        raise Conflict(phrase("registry.off_in_code", tool=original.name))

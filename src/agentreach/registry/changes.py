"""The changes that an admin can make. Each gives the next record, and what to tell the audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from agentreach.core.errors import Conflict, ReachError
from agentreach.i18n import phrase
from agentreach.registry.links import check_links, links_of
from agentreach.registry.names import has_an_address, wire_name
from agentreach.registry.records import Edit, Rewording, Rollout, ToolRecord
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import TaskTool
from agentreach.registry.versions import ToolVersions
from agentreach.toolkit.tools import Tool

MAX_REWORDINGS = 20  # of one tool; the oldest that takes no tasks makes room


@dataclass(frozen=True)
class Proposal:
    """If `before` and `after` are equal, there is nothing to do."""

    record: ToolRecord
    before: Any
    after: Any
    added: Tool | None = None
    dropped: tuple[str, ...] = ()  # versions


def register(registry: Registry, tool: Tool, definition: Mapping[str, Any]) -> Proposal:
    name = tool.name
    if not has_an_address(name):
        raise ReachError(phrase("registry.bad_name", name=name))
    managed = registry.managed.get(tool.name)
    for taken in filter(None, map(registry.get, (name, wire_name(name)))):
        if managed is None or managed.in_code or taken.name != name:
            is_built_in = isinstance(taken, TaskTool)
            holder = (
                phrase("registry.a_built_in") if is_built_in else phrase("registry.the_tool", tool=taken.name)
            )
            raise Conflict(phrase("registry.name_taken", name=name, holder=holder))
    # Whatever was decided about an earlier tool of this name, which has left the code, is dropped.
    fresh = ToolRecord(name, rollouts=(Rollout(tool.version),), deletions=registry.deletions.get(name, 0))
    record = managed.record if managed else fresh
    earlier = record.declared.get(tool.version)
    # An approval that waits is bound to what the version does.
    if earlier not in (None, definition) or (managed and tool.version in managed.rewordings):
        raise Conflict(phrase("registry.version_exists", tool=name, version=tool.version))
    versions = {**(managed.versions if managed else {}), tool.version: tool}
    check_links([tool], {**registry.versions(), name: versions})
    declared = record.declared | {tool.version: dict(definition)}
    return Proposal(replace(record, declared=declared), earlier, definition, tool)


def delete(registry: Registry, managed: ToolVersions) -> Proposal:
    """Of a registered tool that code hides, it takes only the definitions."""
    name = managed.name
    record = managed.record
    if not record.declared:
        raise Conflict(phrase("registry.in_code", tool=name))
    if managed.in_code:
        return Proposal(replace(record, declared={}, deletions=record.deletions + 1), record.declared, None)
    for link in links_of(tool for versions in registry.versions().values() for tool in versions.values()):
        if link.target == name:
            raise Conflict(phrase("registry.still_needed", tool=name, other=link.tool))
    if ruling := [rule.keys["name"] for rule in registry.rules if rule.keys["tool"] == name]:
        raise Conflict(
            phrase("registry.still_ruled", tool=name, rule=ruling[0])
        )  # it would pass to a namesake
    emptied = ToolRecord(name, deletions=record.deletions + 1)
    return Proposal(emptied, record.declared, None, dropped=tuple(record.declared))


def switch(managed: ToolVersions, enabled: bool) -> Proposal:
    if enabled:
        _require_on(managed.original(None))
    record = managed.record
    return Proposal(
        replace(record, disabled=not enabled), {"enabled": not record.disabled}, {"enabled": enabled}
    )


def draft(managed: ToolVersions, version: str | None, description: str) -> Proposal:
    """A version with this description, which takes no tasks."""
    record, reworded = _reworded(managed, version, description)
    after = {"version": reworded, "description": description, "draft": True}
    return Proposal(record, after if record == managed.record else _described(managed, version), after)


def describe(managed: ToolVersions, version: str | None, description: str | None, now: float) -> Proposal:
    """In force at once, for the tasks that get this version. With no description, back to the original."""
    original = managed.original(version)
    current = managed.rollout
    is_stable = version in (None, current.stable, managed.stable.version)
    before = _described(managed, None if is_stable else version)
    if description is None or description == original.description:
        edits = {key: it for key, it in managed.record.edits.items() if key in managed.originals}
        edits.pop(original.version, None)
        record, reworded = replace(managed.record, edits=edits), original.version
    elif version in managed.originals and not is_stable:
        # Whoever releases that version by its name expects this description.
        edits = managed.record.edits | {original.version: Edit(description, original.description)}
        record, reworded = replace(managed.record, edits=edits), original.version
    else:
        record, reworded = _reworded(managed, version, description)
    if is_stable:
        record = _rolled(managed, record, _made_stable(managed, reworded, original.version), now)
    elif version == current.candidate:
        record = _rolled(managed, record, replace(current, candidate=reworded), now)
    after = {"version": reworded, "description": description or original.description}
    if before == after and record != managed.record:  # it only drops an edit that code has overtaken
        unused = [it.description for key, it in managed.record.edits.items() if key not in record.edits]
        before["unused_edit"] = next(iter(unused or [it.description for it in record.rewordings[-1:]]), None)
    return Proposal(record, before, after)


def release(managed: ToolVersions, version: str, percent: float, now: float) -> Proposal:
    if not 0 < percent <= 100:
        raise ReachError(phrase("registry.share"))
    _require_on(managed.original(version))
    if version == managed.rollout.stable:
        raise Conflict(phrase("registry.is_stable", version=version, tool=managed.name))
    return _roll(managed, managed.record, replace(managed.rollout, candidate=version, percent=percent), now)


def promote(managed: ToolVersions, version: str | None, now: float) -> Proposal:
    version = version or managed.rollout.candidate
    if version is None:
        raise Conflict(phrase("registry.no_release", tool=managed.name))
    original = managed.original(version)
    _require_on(original)
    record = managed.record
    if takes_over_edit(managed, version):
        record, version = _reworded(managed, version, managed.stable.description)
    return _roll(managed, record, _made_stable(managed, version, original.version), now)


def takes_over_edit(managed: ToolVersions, version: str) -> bool:
    """An edit carries over to another version that still has the description which it replaced."""
    tool = managed.version(version)
    return tool.version != managed.stable.version and tool.description == managed.original(None).description


def roll_back(managed: ToolVersions, to: str | None, now: float) -> Proposal:
    current = managed.rollout
    to = to or managed.rollback_to
    if to is None:
        raise Conflict(phrase("registry.no_rollback", tool=managed.name))
    if to == current.stable and not current.candidate:
        raise Conflict(phrase("registry.rolled_back_before", tool=managed.name, version=to))
    served = (*current.earlier, current.stable)
    if to not in served:
        raise Conflict(phrase("registry.never_stable", tool=managed.name, version=to[:60]))
    last = max(at for at, version in enumerate(served) if version == to)
    return _roll(managed, managed.record, Rollout(to, earlier=served[:last]), now)


def _described(managed: ToolVersions, version: str | None) -> dict[str, Any]:
    return {"version": version or managed.rollout.stable, "description": managed.version(version).description}


def _reworded(managed: ToolVersions, version: str | None, description: str) -> tuple[ToolRecord, str]:
    """The record with a version that has this description, and that version. It may have one already."""
    original = managed.original(version)
    record = managed.record
    for name, tool in managed.versions.items():
        if (tool.version, tool.description) == (original.version, description):
            return record, name
    number = max((it.number for it in record.rewordings), default=0) + 1
    new = Rewording(original.version, number, description, original.description)
    serving = (managed.rollout.stable, managed.rollout.candidate)
    idle = [it for it in record.rewordings if it.version not in serving]
    oldest = idle[0] if len(record.rewordings) >= MAX_REWORDINGS else None
    staying = (it for it in record.rewordings if it is not oldest)
    return replace(record, rewordings=(*staying, new)), new.version


def _made_stable(managed: ToolVersions, version: str, original: str) -> Rollout:
    """A change of the description alone lets the release of another contract go on."""
    current = managed.rollout
    if version == current.stable:
        return current
    rollout = Rollout(version, earlier=(*current.earlier, current.stable))
    if original == managed.stable.version != managed.version(current.candidate).version:
        return replace(rollout, candidate=current.candidate, percent=current.percent)
    return rollout


def _roll(managed: ToolVersions, record: ToolRecord, rollout: Rollout, now: float) -> Proposal:
    before = (record.rollouts or (managed.rollout,))[-1]
    return Proposal(_rolled(managed, record, rollout, now), _traffic(before), _traffic(rollout))


def _rolled(managed: ToolVersions, record: ToolRecord, rollout: Rollout, now: float) -> ToolRecord:
    earlier = record.rollouts or (managed.rollout,)
    if _traffic(earlier[-1]) == _traffic(rollout):
        return record
    return replace(record, rollouts=(*earlier, replace(rollout, since=now)))


def _traffic(rollout: Rollout) -> dict[str, Any]:
    return {"stable": rollout.stable, "candidate": rollout.candidate, "percent": rollout.percent}


def _require_on(original: Tool) -> None:
    if not original.enabled:
        raise Conflict(phrase("registry.off_in_code", tool=original.name))

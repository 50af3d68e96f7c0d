"""The versions of one name, with what was decided about them. There is no I/O here."""

import dataclasses
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from agentreach.core.clock import JUMP_SECONDS
from agentreach.core.codec import digest
from agentreach.core.errors import NotFound, did_you_mean
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.registry.records import Rollout, ToolRecord
from agentreach.toolkit.tools import Tool


class ToolVersions:
    def __init__(self, record: ToolRecord, originals: Mapping[str, Tool], *, in_code: bool) -> None:
        self.name = record.name
        self.record = record
        self.originals = originals
        self.in_code = in_code
        self.versions = {version: self._edited(tool) for version, tool in originals.items()}
        self.rollout = self._possible(record.rollouts[-1] if record.rollouts else Rollout(""))
        self.stable = self.versions[self.rollout.stable]

    def for_task(self, state: TaskState, now: float) -> Tool:
        """The same for the whole life of a task, in any process."""
        if len(self.versions) == 1:
            return self.stable
        # A call may have been written in the instant before a rollout reached its process.
        first = next((call.call.contract for call in state.calls.values() if call.call.tool == self.name), "")
        for tool in self.versions.values():
            if tool.contract_hash == first:
                return tool
        # One that seems to lie ahead was made before the clock was set back.
        begun = (
            it
            for it in reversed(self.record.rollouts)
            if not state.started.at < it.since < now + JUMP_SECONDS
        )
        rollout = next(begun, self.rollout)
        # A task keeps its place in the order, so a wider release only adds tasks.
        place = int(digest([state.id, self.name, rollout.candidate])[:8], 16) / 16**8 * 100
        version = rollout.candidate if rollout.candidate and place < rollout.percent else rollout.stable
        return self.versions.get(version, self.stable)

    def original(self, version: str | None) -> Tool:
        """As code or its definition gives it. The default is the stable version."""
        version = version or self.rollout.stable
        if version not in self.originals:
            known = did_you_mean(version, self.originals)
            raise NotFound(phrase("registry.no_version", tool=self.name, version=version[:60], hint=known))
        return self.originals[version]

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Where code has overtaken a stored decision: what happened, and the fix."""
        name = self.name
        record = self.record
        if self.in_code and record.declared:
            yield phrase("lint.shadowed"), phrase("lint.shadowed.fix")
        for version, edit in record.edits.items():
            if version in self.originals:
                overtaken = self.originals[version].description not in (edit.replaces, edit.description)
            else:
                overtaken = len(self.versions) == 1 and self.stable.description != edit.description
            if overtaken:
                yield phrase("lint.stale_edit"), phrase("lint.stale_edit.fix", tool=name)
        if record.rollouts and record.rollouts[-1].stable not in self.versions and len(self.versions) > 1:
            yield (
                phrase("lint.stable_gone", stable=record.rollouts[-1].stable, serving=self.stable.version),
                phrase("lint.stable_gone.fix", tool=name),
            )

    def _edited(self, tool: Tool) -> Tool:
        edit = self.record.edits.get(tool.version)
        if edit and edit.replaces == tool.description:
            tool = dataclasses.replace(tool, description=edit.description)
        return dataclasses.replace(tool, enabled=False) if self.record.disabled else tool

    def _possible(self, rollout: Rollout) -> Rollout:
        """Without the versions that have left the code."""
        stable = rollout.stable if rollout.stable in self.versions else next(iter(self.versions))
        if rollout.candidate not in self.versions or rollout.candidate == stable:
            rollout = replace(rollout, candidate=None, percent=0)
        earlier = tuple(version for version in rollout.earlier if version in self.versions)
        return replace(rollout, stable=stable, earlier=earlier)
